//! DNS and host aliases.

use super::on_both;
use crate::prelude::*;

#[test]
fn a_headless_service_leads_to_its_pods() {
    let seen = on_both(|team, node| {
        team.create("Service", "peers", yaml("spec: {clusterIP: None, selector: {role: server}}"));
        let serve = "echo hello > /tmp/index.html; exec httpd -f -p 8000 -h /tmp";
        let spec = json!({
            "hostname": "first", "subdomain": "peers", "terminationGracePeriodSeconds": 1,
            "containers": [{ "command": ["sh", "-c", serve] }],
        });
        team.create(
            "Pod",
            "server",
            template(node, json!({ "metadata": { "labels": { "role": "server" } }, "spec": spec })),
        );
        let fetch = "until wget -qO /tmp/a http://first.peers:8000 2>/dev/null; do sleep 0.3; done; cat /tmp/a";
        team.pod("client", node, script(fetch));
        team.finished("client");
        json!(team.log("client", ""))
    });
    assert_eq!(seen, "hello\n");
}

#[test]
fn the_pods_own_dns_settings_and_aliases_are_honoured() {
    let seen = on_both(|team, node| {
        // The cluster's own server has another address in the worker.
        let show =
            "sed 's/^nameserver .*\\.20[01]\\..*/nameserver <cluster>/' /etc/resolv.conf; grep partner /etc/hosts";
        let own = yaml(
            "{dnsConfig: {nameservers: [192.0.2.1], searches: [corp.example], options: [{name: ndots, value: '2'}]},
              hostAliases: [{ip: 192.0.2.9, hostnames: [partner]}]}",
        );
        team.pod("plain", node, script(show));
        team.pod("added", node, merged(script(show), own.clone()));
        team.pod("replaced", node, merged(merged(script(show), own), yaml("dnsPolicy: None")));
        json!(["plain", "added", "replaced"].map(|name| {
            team.finished(name);
            team.log(name, "")
        }))
    });
    let searches = "search <namespace>.svc.cluster.local svc.cluster.local cluster.local";
    assert_contains(seen[0].text(), &format!("{searches}\nnameserver <cluster>\n"));
    assert_contains(seen[1].text(), &format!("{searches} corp.example\nnameserver <cluster>\nnameserver 192.0.2.1\n"));
    assert_contains(seen[2].text(), "search corp.example\nnameserver 192.0.2.1\noptions ndots:2\n192.0.2.9\tpartner");
}

#[test]
#[ignore = "long"]
fn the_cluster_domain_is_a_setting() {
    let _turn = turns::own_all();
    install::computing_chart("--set clusterDomain=corp.example.");
    let is_new = |pod: &Value| pod["spec"]["containers"][0]["args"].to_string().contains("corp.example");
    eventually_eq!(SECOND.servers("syncer").iter().map(is_new).collect::<Vec<_>>(), [true, true]);
    SECOND.until_ready();
    SECOND.until_open();
    let team = Namespace::new();
    team.run("app", VNODE3, json!({}));
    assert_contains(&team.exec("app", "cat /etc/resolv.conf"), " svc.corp.example corp.example\n");
}
