//! Caches of the namespaces that somebody holds.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kubeocean_runtime::cache::NamespacedCaches;

use crate::prelude::*;

type Caches = NamespacedCaches<&'static str, String, String>;

/// Each of 40 namespaces, named by their numbers, has one ConfigMap.
fn start() -> (FakeApi, Arc<Caches>) {
    let server = server_with(&[]);
    for number in 0..40 {
        server.create(MAPS, json!({ "metadata": { "namespace": number.to_string(), "name": "map" } }));
    }
    let caches = Arc::new(Caches::new(Objects::of::<ConfigMap>(&server.client()), |objects| {
        Cache::new(objects, |object| object.metadata.namespace).indexed_by(|namespace| vec![namespace.clone()])
    }));
    let watched = caches.clone();
    tokio::spawn(async move { watched.watch().await });
    (server, caches)
}

async fn hold(caches: &Caches, holder: &'static str, namespaces: std::ops::Range<u8>) {
    caches.hold(&holder, &BTreeSet::from_iter(namespaces.map(|number| number.to_string())));
    moment().await;
}

fn objects_in(caches: &Caches, namespace: &str) -> Option<usize> {
    caches.of(namespace).map(|cache| cache.find(&namespace.to_owned()).len())
}

#[tokio::test(start_paused = true)]
async fn a_namespace_is_watched_once_and_for_as_long_as_anybody_holds_it() {
    let (server, caches) = start();
    hold(&caches, "a", 0..2).await;
    hold(&caches, "b", 1..3).await;
    assert_eq!(server.calls("watch", MAPS).len(), 3);
    hold(&caches, "a", 0..0).await;
    assert_eq!(["0", "1", "2", "3"].map(|namespace| objects_in(&caches, namespace)), [None, Some(1), Some(1), None]);
    assert_eq!((caches.holders(Some("1")), caches.parts().len()), (vec!["b"], 2));
}

#[tokio::test(start_paused = true)]
async fn many_namespaces_share_one_watch_and_none_is_unreadable_meanwhile() {
    let (server, caches) = start();
    hold(&caches, "a", 0..32).await;
    assert_eq!(caches.parts().len(), 32);

    let slow = server.inject("list", MAPS, Fault::Hold);
    hold(&caches, "b", 32..40).await;
    assert_eq!(["0", "39"].map(|namespace| objects_in(&caches, namespace)), [Some(1), None]);
    slow.lift();
    moment().await;
    assert_eq!((caches.parts().len(), objects_in(&caches, "39")), (1, Some(1)));

    hold(&caches, "a", 0..0).await;
    hold(&caches, "b", 0..0).await;
    assert_eq!(caches.parts().len(), 0);
}
