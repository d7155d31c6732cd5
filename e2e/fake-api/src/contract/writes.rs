//! Writes that work alike for every resource, and the subresources of accounts and certificate requests.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{APPLY, Api, JSON, MERGE, STRATEGIC, each, labelled, version};

const OTHER_UID: &str = "11111111-1111-4111-8111-111111111111";

pub async fn versions_and_uids_guard_writes(api: &Api) {
    let (path, object) = ("configmaps/guarded", json!({ "metadata": { "name": "guarded", "annotations": null } }));
    let first = api.create("configmaps", object.clone()).await;
    assert_eq!(first["metadata"].get("annotations"), None);
    assert_eq!(first["metadata"].get("generation"), None);
    let (code, refusal) = api.call("POST", "configmaps", JSON, object.clone()).await;
    assert_eq!((code, &refusal["message"]), (409, &json!("configmaps \"guarded\" already exists")));

    let second = api.merge(path, json!({ "data": { "a": "1", "b": "2" } })).await;
    assert!(version(&second) > version(&first));
    assert_eq!(version(&api.merge(path, json!({ "data": { "a": "1" } })).await), version(&second), "no change");
    assert_eq!(api.merge(path, json!({ "data": { "a": null } })).await["data"], json!({ "b": "2" }));

    let outdated = json!({ "metadata": { "resourceVersion": first["metadata"]["resourceVersion"] } });
    assert_eq!(api.refusal("PATCH", path, MERGE, outdated).await, "409 Conflict");
    assert_eq!(api.refusal("PUT", path, JSON, first.clone()).await, "409 Conflict");
    let another = json!({ "metadata": { "name": "guarded", "uid": OTHER_UID } });
    assert_eq!(api.refusal("PATCH", path, STRATEGIC, another.clone()).await, "422 Invalid");
    assert_eq!(api.refusal("PUT", path, JSON, another).await, "409 Conflict");
    let (code, refusal) = api.call("DELETE", path, JSON, json!({ "preconditions": { "uid": OTHER_UID } })).await;
    assert!(code == 409 && refusal["message"].as_str().unwrap().contains("UID"), "{refusal}");

    api.merge(path, json!({ "metadata": { "labels": { "a": "1" } } })).await;
    let replaced = api.succeed("PUT", path, JSON, object.clone()).await;
    assert_eq!((replaced.get("data"), replaced["metadata"].get("labels")), (None, None));

    let answer = api.delete(path, json!({ "preconditions": { "uid": first["metadata"]["uid"] } })).await;
    assert_eq!((&answer["kind"], &answer["metadata"]), (&json!("Status"), &json!({})));
    for (method, content_type, body) in
        [("PATCH", MERGE, json!({})), ("PUT", JSON, object.clone()), ("DELETE", JSON, json!({}))]
    {
        assert_eq!(api.refusal(method, path, content_type, body).await, "404 NotFound", "{method}");
    }
    assert_ne!(api.create("configmaps", object).await["metadata"]["uid"], first["metadata"]["uid"]);
}

pub async fn finalizers_hold_an_object(api: &Api) {
    let (path, finalizers) = ("configmaps/held", |names: Value| json!({ "metadata": { "finalizers": names } }));
    api.create("configmaps", json!({ "metadata": { "name": "held", "finalizers": ["example.com/a"] } })).await;
    let added = api.succeed("PATCH", path, STRATEGIC, finalizers(json!(["example.com/b"]))).await;
    assert_eq!(added["metadata"]["finalizers"].as_array().unwrap().len(), 2);

    let held = api.delete(path, json!({})).await;
    assert!(held["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(version(&api.delete(path, json!({})).await), version(&held));
    assert_eq!(api.refusal("PATCH", path, STRATEGIC, finalizers(json!(["example.com/c"]))).await, "422 Invalid");
    assert_eq!(api.merge(path, json!({ "data": { "a": "1" } })).await["data"]["a"], "1");

    let removal = json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": ["example.com/a"] } });
    assert_eq!(
        api.succeed("PATCH", path, STRATEGIC, removal).await["metadata"]["finalizers"],
        json!(["example.com/b"])
    );
    let before = api.get(path).await;
    assert_eq!(version(&api.merge(path, finalizers(json!([]))).await), version(&before));
    assert!(api.is_gone(path).await);
}

pub async fn immutable_fields_are_refused(api: &Api) {
    let secret = json!({ "metadata": { "name": "fixed" }, "stringData": { "key": "value" } });
    let created = api.create("secrets", secret).await;
    assert_eq!((&created["type"], &created["data"]), (&json!("Opaque"), &json!({ "key": "dmFsdWU=" })));
    assert_eq!(api.refusal("PATCH", "secrets/fixed", MERGE, json!({ "type": "example.com/a" })).await, "422 Invalid");
    api.merge("secrets/fixed", json!({ "immutable": true })).await;
    for patch in [json!({ "data": { "key": "YQ==" } }), json!({ "immutable": false })] {
        assert_eq!(api.refusal("PATCH", "secrets/fixed", MERGE, patch).await, "422 Invalid");
    }
    api.merge("secrets/fixed", json!({ "metadata": { "labels": { "a": "1" } } })).await;
}

pub async fn an_apply_changes_only_its_own_fields(api: &Api) {
    let apply = async |labels: Value| {
        let mut object = labelled("applied", labels);
        (object["apiVersion"], object["kind"]) = (json!("v1"), json!("ConfigMap"));
        api.call("PATCH", "configmaps/applied?fieldManager=contract&force=true", APPLY, object).await
    };
    assert_eq!(apply(json!({ "kept": "1", "dropped": "1" })).await.0, 201);
    let foreign = json!({ "metadata": { "labels": { "foreign": "1" }, "finalizers": ["example.com/a"] } });
    api.merge("configmaps/applied", foreign).await;
    let (code, applied) = apply(json!({ "kept": "2" })).await;
    assert_eq!((code, &applied["metadata"]["labels"]), (200, &json!({ "kept": "2", "foreign": "1" })));
    assert_eq!(applied["metadata"]["finalizers"], json!(["example.com/a"]));
    assert_eq!(version(&apply(json!({ "kept": "2" })).await.1), version(&applied));
    api.merge("configmaps/applied", json!({ "metadata": { "finalizers": null } })).await;
}

pub async fn a_custom_resource_keeps_status_and_spec_apart(api: &Api) {
    let policies = "/apis/cloud.tencent.com/v1beta1/resourceleasingpolicies";
    let (path, status) = (format!("{policies}/{}", api.namespace), format!("{policies}/{}/status", api.namespace));
    let state =
        |object: Value| json!([object["metadata"]["generation"], object["spec"]["cluster"], object["status"]["phase"]]);
    let both = |cluster: &str, phase: &str| {
        json!({
            "apiVersion": "cloud.tencent.com/v1beta1", "kind": "ResourceLeasingPolicy",
            "metadata": { "name": api.namespace }, "spec": { "cluster": cluster }, "status": { "phase": phase },
        })
    };
    assert_eq!(state(api.create(policies, both("a", "Active")).await), json!([1, "a", null]));
    assert_eq!(state(api.merge(&status, both("b", "Active")).await), json!([1, "a", "Active"]));
    assert_eq!(state(api.merge(&path, both("c", "Failed")).await), json!([2, "c", "Active"]));
    let marks = json!({ "metadata": { "finalizers": ["example.com/a"] } });
    assert_eq!(api.merge(&status, marks.clone()).await["metadata"].get("finalizers"), None);
    assert_eq!(state(api.merge(&path, marks).await), json!([2, "c", "Active"]));
    assert_eq!(api.refusal("PATCH", &path, STRATEGIC, json!({})).await, "415 UnsupportedMediaType");
    assert_eq!(state(api.delete(&path, json!({})).await), json!([3, "c", "Active"]));
    api.merge(&path, json!({ "metadata": { "finalizers": null } })).await;
    assert!(api.is_gone(&path).await);
}

pub async fn tokens_need_their_account(api: &Api) {
    let (path, request) = ("serviceaccounts/holder/token", json!({ "spec": { "expirationSeconds": 7200 } }));
    assert_eq!(api.refusal("POST", path, JSON, request.clone()).await, "404 NotFound");
    let account = api.create("serviceaccounts", json!({ "metadata": { "name": "holder" } })).await;
    let answer = api.create(path, request).await;
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let lifetime = time(&answer["status"]["expirationTimestamp"]) - time(&account["metadata"]["creationTimestamp"]);
    assert!((7200..7260).contains(&lifetime) && answer["status"]["token"].is_string(), "{lifetime} s");
}

pub async fn approval_changes_only_conditions(api: &Api) {
    let requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    let path = format!("{requests}/{}", api.namespace);
    let pem = BASE64_STANDARD.encode(include_str!("request.pem"));
    let spec = json!({ "signerName": "example.com/contract", "usages": ["client auth"], "request": pem });
    api.create(requests, json!({ "metadata": { "name": api.namespace }, "spec": spec })).await;
    let patch = json!({ "status": { "certificate": pem, "conditions": [{ "type": "Approved", "status": "True" }] } });
    let approved = api.succeed("PATCH", &format!("{path}/approval"), STRATEGIC, patch).await;
    assert_eq!(each(&approved["status"]["conditions"], "/type"), "Approved");
    assert_eq!(approved["status"].get("certificate"), None);
    api.delete(&path, json!({})).await;
}
