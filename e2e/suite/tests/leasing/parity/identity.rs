//! Host names and the downward API.

use super::on_both;
use crate::prelude::*;

#[test]
fn every_kind_of_container_learns_of_the_virtual_pod() {
    let seen = on_both(|team, node| {
        let fields = [
            "metadata.name",
            "metadata.namespace",
            "metadata.uid",
            "metadata.labels['app']",
            "metadata.labels['absent']",
            "metadata.annotations['note']",
            "spec.nodeName",
            "spec.serviceAccountName",
            "status.podIP",
        ];
        let variable = |(index, path)| json!({ "name": format!("FIELD{index}"), "valueFrom": { "fieldRef": { "fieldPath": path } } });
        let env: Value = fields.iter().enumerate().map(variable).collect();
        let report = "echo $(hostname) $(env | grep ^FIELD | sort)";
        let container = |name: &str, then: &str| json!({ "name": name, "image": IMAGE, "env": env, "command": ["sh", "-c", format!("{report}; {then}")] });
        let files = yaml(
            "[{path: labels, fieldRef: {fieldPath: metadata.labels}}, {path: name, fieldRef: {fieldPath: metadata.name}},
              {path: note, fieldRef: {fieldPath: \"metadata.annotations['note']\"}},
              {path: cpu, resourceFieldRef: {containerName: main, resource: requests.cpu, divisor: 1m}}]",
        );
        let main = yaml(
            "{resources: {requests: {cpu: 7m}}, volumeMounts: [{name: plain, mountPath: /plain}, {name: projected, mountPath: /projected}]}",
        );
        team.create("ServiceAccount", "runner", json!({}));
        let changes = json!({
            "metadata": { "labels": { "app": "blue" }, "annotations": { "note": "say \"é\"" } },
            "spec": {
                "serviceAccountName": "runner",
                "initContainers": [container("init", "true"), merged(container("sidecar", IDLE), yaml("restartPolicy: Always"))],
                "containers": [merged(container("main", IDLE), main)],
                "volumes": [
                    { "name": "plain", "downwardAPI": { "items": files } },
                    { "name": "projected", "projected": { "sources": [{ "downwardAPI": { "items": files } }] } },
                ],
            },
        });
        team.create("Pod", "app", template(node, changes));
        let pod = team.ready("app");
        let debugger = json!({ "spec": { "ephemeralContainers": [container("debugger", "true")] } });
        COMPUTING.merge("pods", &team.key("app/ephemeralcontainers"), debugger);

        let said = ["init", "sidecar", "main", "debugger"].map(|container| {
            let log = wait::until(container, || team.log("app", container), |log| log.ends_with('\n'));
            log.replace(pod.uid(), "<uid>").replace(pod["status"]["podIP"].text(), "<address>")
        });
        let namespace = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
        json!({ "said": said, "files": team.exec("app", &format!("grep '' /plain/* /projected/* {namespace}")) })
    });
    let expected = "app FIELD0=app FIELD1=<namespace> FIELD2=<uid> FIELD3=blue FIELD4= FIELD5=say \"é\" FIELD6=<node> \
                    FIELD7=runner FIELD8=<address>\n";
    assert_eq!(seen["said"], json!([expected, expected, expected, expected]));
    assert_contains(seen["files"].text(), "/projected/labels:app=\"blue\"\n/projected/name:app\n");
}

#[test]
fn any_legal_name_gives_the_same_host_name() {
    // About the longest for which a real node can make its log folder.
    let long = format!("{}-{}", "a".repeat(62), "b".repeat(120));
    let cases = [
        (long.as_str(), "{}"),
        ("with.dots.in-it", "{}"),
        ("renamed", "hostname: chosen"),
        ("full", "{hostname: a, subdomain: b, setHostnameAsFQDN: true}"),
    ];
    let seen = on_both(|team, node| {
        for (name, spec) in cases {
            team.pod(name, node, merged(script("hostname"), yaml(spec)));
        }
        let host_name = |(name, _): (&str, &str)| {
            team.finished(name);
            team.log(name, "").trim().to_owned()
        };
        json!(cases.map(host_name))
    });
    assert_eq!(seen, json!(["a".repeat(62), "with.dots.in-it", "chosen", "a.b.<namespace>.svc.cluster.local"]));
}
