//! Caches of only those namespaces that somebody needs, so that the cost does not grow with the cluster.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
};

use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{Cache, Freshness};
use crate::Objects;

/// Each watch takes a connection. Beyond this many namespaces, one watch of the whole cluster is cheaper.
const MOST_WATCHES: usize = 32;
/// Stands for the whole cluster among the caches' keys.
const ALL: &str = "";

type Part<T, I> = Arc<Cache<T, str, I>>;
type Maker<T, I> = Box<dyn Fn(Objects) -> Cache<T, str, I> + Send + Sync>;
type Changed<T> = Arc<dyn Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync>;
type Listed = Arc<dyn Fn(Option<&str>) + Send + Sync>;

/// `H` is the type of those who hold namespaces, and `I` of each cache's index.
pub struct NamespacedCaches<H, T, I> {
    objects: Objects,
    make: Maker<T, I>,
    holds: Mutex<Holds<H>>,
    parts: RwLock<HashMap<String, Part<T, I>>>,
    subscribers: RwLock<Vec<(Changed<T>, Listed)>>,
    outdated: Arc<Notify>,
}

struct Holds<H> {
    by_holder: HashMap<H, BTreeSet<String>>,
    by_namespace: HashMap<String, BTreeSet<H>>,
}

impl<H: Clone + Ord + Hash, T: PartialEq + 'static, I: Ord + Hash> NamespacedCaches<H, T, I> {
    /// `make` builds the cache of some of these `objects`.
    pub fn new(objects: Objects, make: impl Fn(Objects) -> Cache<T, str, I> + Send + Sync + 'static) -> Self {
        let holds = Mutex::new(Holds { by_holder: HashMap::new(), by_namespace: HashMap::new() });
        let (parts, subscribers, outdated) = Default::default();
        Self { objects, make: Box::new(make), holds, parts, subscribers, outdated }
    }

    /// Calls `changed` as [`Cache::subscribe`] does, and `listed` when a namespace, or with `None` all, can be read.
    pub fn subscribe(
        &self,
        changed: impl Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync + 'static,
        listed: impl Fn(Option<&str>) + Send + Sync + 'static,
    ) {
        self.subscribers.write().push((Arc::new(changed), Arc::new(listed)));
    }

    /// Replaces the namespaces that a holder needs.
    pub fn hold(&self, holder: &H, namespaces: &BTreeSet<String>) {
        let Holds { by_holder, by_namespace } = &mut *self.holds.lock();
        if by_holder.get(holder).map_or(namespaces.is_empty(), |held| held == namespaces) {
            return;
        }
        for namespace in by_holder.remove(holder).into_iter().flatten() {
            if by_namespace.get_mut(&namespace).is_some_and(|holders| holders.remove(holder) && holders.is_empty()) {
                by_namespace.remove(&namespace);
            }
        }
        for namespace in namespaces {
            by_namespace.entry(namespace.clone()).or_default().insert(holder.clone());
        }
        by_holder.extend((!namespaces.is_empty()).then(|| (holder.clone(), namespaces.clone())));
        self.outdated.notify_one();
    }

    pub fn is_holder(&self, holder: &H) -> bool {
        self.holds.lock().by_holder.contains_key(holder)
    }

    /// Those who hold a namespace, or with `None` any.
    pub fn holders(&self, namespace: Option<&str>) -> Vec<H> {
        let holds = self.holds.lock();
        match namespace {
            Some(namespace) => holds.by_namespace.get(namespace).into_iter().flatten().cloned().collect(),
            None => holds.by_holder.keys().cloned().collect(),
        }
    }

    /// A cache that has all of a namespace's objects, and perhaps others. There is none until that has been listed.
    pub fn of(&self, namespace: &str) -> Option<Part<T, I>> {
        let parts = self.parts.read();
        [ALL, namespace].iter().filter_map(|key| parts.get(*key)).find(|part| part.health().is_listed()).cloned()
    }

    pub fn parts(&self) -> Vec<Part<T, I>> {
        self.parts.read().values().cloned().collect()
    }

    /// Starts and ends watches as namespaces are held and released. Never returns.
    pub async fn watch(&self) {
        let (mut watches, mut handles) = (FuturesUnordered::new(), HashMap::<String, AbortHandle>::new());
        loop {
            let wanted = self.wanted();
            for (key, handle) in handles.extract_if(|key, _| !wanted.contains(key)) {
                handle.abort();
                self.parts.write().remove(&key);
            }
            for key in wanted {
                handles.entry(key).or_insert_with_key(|key| {
                    let part = self.add_part(key);
                    let (watch, handle) = abortable(async move { part.watch().await });
                    watches.push(watch);
                    handle
                });
            }
            tokio::select! {
                () = self.outdated.notified() => {}
                Some(_) = watches.next() => {}
            }
        }
    }

    /// Once the whole cluster is watched, it stays so until nothing is held. The narrower caches serve until it is listed.
    fn wanted(&self) -> BTreeSet<String> {
        let (holds, parts) = (self.holds.lock(), self.parts.read());
        let held = holds.by_namespace.keys().cloned();
        match parts.get(ALL) {
            _ if held.len() == 0 => BTreeSet::new(),
            None if held.len() <= MOST_WATCHES => held.collect(),
            Some(all) if all.is_synced() => [ALL.to_owned()].into(),
            _ => held.filter(|key| parts.contains_key(key)).chain([ALL.to_owned()]).collect(),
        }
    }

    fn add_part(&self, key: &str) -> Part<T, I> {
        let namespace = (key != ALL).then(|| key.to_owned());
        let part =
            Arc::new((self.make)(namespace.as_ref().map_or(self.objects.clone(), |name| self.objects.within(name))));
        let outdated = self.outdated.clone();
        part.health().subscribe(move |_| outdated.notify_one());
        for (changed, listed) in self.subscribers.read().iter().cloned() {
            let namespace = namespace.clone();
            part.subscribe(move |old, new| changed(old, new));
            part.health().subscribe(move |freshness| {
                if freshness == Freshness::Current {
                    listed(namespace.as_deref());
                }
            });
        }
        self.parts.write().insert(key.to_owned(), part.clone());
        part
    }
}
