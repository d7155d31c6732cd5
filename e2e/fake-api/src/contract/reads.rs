//! Lists and watches.

use serde_json::{Value, json};

use super::{Api, JSON, each, labelled, version};

fn names(list: &Value) -> String {
    each(&list["items"], "/metadata/name")
}

pub async fn pages_show_one_moment(api: &Api) {
    for name in ["page-c", "page-a", "page-b"] {
        api.create("configmaps", labelled(name, json!({ "case": "pages" }))).await;
    }
    let path = "configmaps?labelSelector=case%3Dpages&limit=2";
    let first = api.get(path).await;
    assert_eq!(names(&first), "page-a page-b");
    api.delete("configmaps/page-c", json!({})).await;
    api.create("configmaps", labelled("page-d", json!({ "case": "pages" }))).await;
    let second = api.get(&format!("{path}&continue={}", first["metadata"]["continue"].as_str().unwrap())).await;
    assert_eq!((names(&second).as_str(), version(&second)), ("page-c", version(&first)));
    assert_eq!(second["metadata"].get("continue"), None);

    let accept = ("accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    let bare: Value = serde_json::from_str(&api.text("GET", path, accept, &Value::Null).await.1).unwrap();
    assert_eq!((names(&bare).as_str(), bare["items"][0].get("data")), ("page-a page-b", None));
}

pub async fn selectors_choose_objects(api: &Api) {
    for (name, tier) in [("gold", json!("1")), ("silver", json!("2")), ("plain", Value::Null)] {
        api.create("configmaps", labelled(name, json!({ "case": "selectors" }))).await;
        api.merge(&format!("configmaps/{name}"), json!({ "metadata": { "labels": { "example.com/tier": tier } } }))
            .await;
    }
    for (labels, fields, expected) in [
        ("example.com/tier", "", "gold silver"),
        ("!example.com/tier", "", "plain"),
        ("example.com/tier==1", "", "gold"),
        ("example.com/tier!=1", "", "plain silver"),
        ("example.com/tier in (1, 2)", "", "gold silver"),
        ("example.com/tier notin (2,3)", "", "gold plain"),
        ("case", "metadata.name=gold", "gold"),
        ("case", "metadata.name!=gold,metadata.name!=plain", "silver"),
    ] {
        let labels = format!("{labels},case=selectors");
        let pairs = [("labelSelector", labels.as_str()), ("fieldSelector", fields)];
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        assert_eq!(names(&api.get(&format!("configmaps?{query}")).await), expected, "{labels} {fields}");
    }
}

pub async fn a_watch_goes_on_from_a_version(api: &Api) {
    let (path, case) =
        ("configmaps?labelSelector=case%3Dwatch", |case| json!({ "metadata": { "labels": { "case": case } } }));
    api.create("configmaps", labelled("earlier", json!({ "case": "watch" }))).await;
    let from = &api.get(path).await["metadata"]["resourceVersion"];
    api.create("configmaps", labelled("later", json!({ "case": "other" }))).await;
    api.merge("configmaps/later", case("watch")).await;
    api.merge("configmaps/later", json!({ "data": { "key": "new" } })).await;
    let left = api.merge("configmaps/later", case("other")).await;
    api.delete("configmaps/earlier", json!({})).await;

    let events = api.watch(path, from, JSON).await;
    assert_eq!(each(&json!(events), "/type"), "ADDED MODIFIED DELETED DELETED");
    assert_eq!(each(&json!(events), "/object/metadata/name"), "later later later earlier");
    assert!(events.is_sorted_by(|a, b| version(&a["object"]) < version(&b["object"])));
    // An object that has left the selection is sent as it last matched, with the version at which it left.
    let last = &events[2]["object"];
    assert_eq!((&last["metadata"]["labels"]["case"], version(last)), (&json!("watch"), version(&left)));

    let accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    let rest = api.watch(path, &events[1]["object"]["metadata"]["resourceVersion"], accept).await;
    assert_eq!((each(&json!(rest), "/type").as_str(), rest[0]["object"].get("data")), ("DELETED DELETED", None));
}
