//! Service account tokens.

use base64::prelude::*;
use jiff::Timestamp;

use super::on_both;
use crate::prelude::*;

const DEFAULT_TOKEN: &str = "cat /var/run/secrets/kubernetes.io/serviceaccount/token";

fn claims(token: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

fn is_valid(cluster: &Cluster, token: &str) -> bool {
    cluster.create(&json!({ "kind": "TokenReview", "spec": { "token": token } }))["status"]["authenticated"] == true
}

#[test]
fn tokens_are_the_computing_clusters_and_bound_to_the_pod() {
    let seen = on_both(|team, node| {
        let spec = yaml(
            "{containers: [{volumeMounts: [{name: tokens, mountPath: /tokens}]}],
              volumes: [{name: tokens, projected: {sources: [
                {serviceAccountToken: {path: vault, audience: vault, expirationSeconds: 600}},
                {serviceAccountToken: {path: cloud, audience: cloud, expirationSeconds: 7200}}]}}]}",
        );
        team.pod("without", node, yaml("automountServiceAccountToken: false"));
        let pod = team.run("app", node, spec);
        let tokens = [DEFAULT_TOKEN, "cat /tokens/vault", "cat /tokens/cloud"].map(|read| team.exec("app", read));
        assert_eq!([is_valid(&COMPUTING, &tokens[0]), is_valid(&WORKER, &tokens[0])], [true, false]);
        team.ready("without");
        team.kubectl(&format!("exec without -- {DEFAULT_TOKEN}")).fails_with("No such file");

        team.kubectl("delete pod app").succeeds();
        eventually!(!is_valid(&COMPUTING, &tokens[0]));
        json!(tokens.map(|token| {
            let claims = claims(&token);
            assert_eq!(claims["kubernetes.io"]["pod"]["uid"], pod.uid());
            let life = claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap();
            json!([claims["sub"], claims["aud"], life, claims["kubernetes.io"]["node"]["name"]])
        }))
    });
    assert_eq!(seen[1], json!(["system:serviceaccount:<namespace>:default", ["vault"], 600, "<node>"]));
}

#[test]
fn a_token_that_fell_due_while_no_syncer_led_is_renewed() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    team.run("app", VNODE3, json!({}));
    let (old, secret) = (team.exec("app", DEFAULT_TOKEN), SECOND.made("secrets").remove(0));

    let lease = format!("{SYSTEM}/{}", SECOND.deployment("syncer"));
    COMPUTING.patch("leases", &lease, yaml("spec: {holderIdentity: nobody, leaseDurationSeconds: 3600}"));
    let has_restarted = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"] != 0;
    eventually!(SECOND.servers("syncer").iter().any(has_restarted));
    let due = json!({ "metadata": { "annotations": { "kubeocean.io/renew-at": Timestamp::now() } } });
    WORKER2.patch("secrets", &secret.key(), due);
    COMPUTING.patch("leases", &lease, yaml("spec: {holderIdentity: ''}"));

    WORKER2.until("secrets", &secret.key(), |now| now["data"] != secret["data"]);
    let new = wait::until("a new token", || team.exec("app", DEFAULT_TOKEN), |token| *token != old);
    assert!(is_valid(&COMPUTING, &new));
}

#[test]
#[ignore = "long"]
fn a_ten_minute_token_is_replaced_before_it_expires() {
    let _turn = turns::share();
    let team = Namespace::new();
    let spec = yaml(
        "{containers: [{volumeMounts: [{name: token, mountPath: /short}]}],
          volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token, expirationSeconds: 600}}]}}]}",
    );
    team.run("app", VNODE1, spec);
    let old = team.exec("app", "cat /short/token");
    let wait_for_change = format!("for i in $(seq 600); do grep -qF '{old}' /short/token || break; sleep 1; done");
    let new = team.exec("app", &format!("{wait_for_change}; cat /short/token"));
    assert!(new != old && is_valid(&COMPUTING, &old) && is_valid(&COMPUTING, &new));
}
