//! A trimmed, indexed copy of one kind of object, kept current by a watch.

use std::{
    fmt::Debug,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Resource,
    api::{ObjectMeta, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::{
    ApiError, Object, Objects,
    objects::describe,
    store::{Change, Store},
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Short, since a reclaim may be waiting behind a watch that is down.
const LAST_RETRY: Duration = Duration::from_secs(8);

type Listener<T> = Box<dyn Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync>;

pub struct Cache<T> {
    objects: Objects,
    selection: watcher::Config,
    trim: Box<dyn Fn(Object) -> Option<T> + Send + Sync>,
    store: RwLock<Store<T>>,
    listener: OnceLock<Listener<T>>,
    /// How many complete lists it has seen.
    lists: watch::Sender<u64>,
    restart: Notify,
    last_refusal: Mutex<Option<Instant>>,
}

/// An object's key in a cache: `namespace/name`, or the name alone.
pub fn key(metadata: &ObjectMeta) -> String {
    let name = metadata.name.as_deref().unwrap_or_default();
    metadata.namespace.as_ref().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
}

impl<T: PartialEq> Cache<T> {
    /// `trim` keeps what is needed of an object, or drops it by returning `None`.
    pub fn new(objects: Objects, trim: impl Fn(Object) -> Option<T> + Send + Sync + 'static) -> Self {
        Self {
            objects,
            selection: watcher::Config::default(),
            trim: Box::new(trim),
            store: RwLock::new(Store::new(Box::new(|_| Vec::new()))),
            listener: OnceLock::new(),
            lists: watch::Sender::new(0),
            restart: Notify::new(),
            last_refusal: Mutex::new(None),
        }
    }

    /// Sets the keys under which [`Cache::find`] finds each value.
    pub fn indexed_by(self, index_keys: impl Fn(&T) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self { store: RwLock::new(Store::new(Box::new(index_keys))), ..self }
    }

    pub fn with_labels(self, selector: &str) -> Self {
        Self { selection: self.selection.labels(selector), ..self }
    }

    pub fn with_fields(self, selector: &str) -> Self {
        Self { selection: self.selection.fields(selector), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    /// Sets the one function that hears of each change to a trimmed value, with the value before and after.
    pub fn on_change(&self, listener: impl Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.store.read().get(key)
    }

    pub fn find(&self, index_key: &str) -> Vec<Arc<T>> {
        self.store.read().find(index_key)
    }

    pub fn any(&self, index_key: &str, test: impl Fn(&T) -> bool) -> bool {
        self.store.read().any(index_key, test)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.store.read().all()
    }

    /// The object of a cache that was narrowed to one name.
    pub fn only(&self) -> Option<Arc<T>> {
        self.all().pop()
    }

    pub fn count(&self) -> usize {
        self.store.read().len()
    }

    pub fn is_synced(&self) -> bool {
        *self.lists.borrow() > 0
    }

    /// Waits for the first complete list.
    pub async fn synced(&self) {
        self.listed_more_than(0).await;
    }

    /// Lists again and waits for the result. After an outage that is the only way to know that the cache is current.
    pub async fn refresh(&self) {
        let lists = *self.lists.borrow();
        self.restart.notify_one();
        self.listed_more_than(lists).await;
    }

    async fn listed_more_than(&self, count: u64) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.lists.subscribe().wait_for(|lists| *lists > count).await;
    }

    /// Whether the server is turning the watch away, so that the cache is going stale.
    pub fn is_refused(&self) -> bool {
        self.last_refusal.lock().is_some_and(|refusal| refusal.elapsed() < LAST_RETRY + FIRST_RETRY * 4)
    }

    /// Makes a call and takes its answer in at once, so that the next reconcile doesn't repeat a write.
    pub async fn absorb<A: Into<Option<Object>>>(
        &self,
        call: impl Future<Output = Result<A, ApiError>>,
    ) -> Result<Option<Arc<T>>, ApiError> {
        let epoch = self.store.read().epoch();
        let Some(object) = call.await?.into() else { return Ok(None) };
        let (key, version) = identify(&object.metadata);
        // Trimmed twice, since the store may find the answer outdated while the caller still needs it.
        let (stored, returned) = ((self.trim)(object.clone()), (self.trim)(object));
        let change = self.store.write().answered(epoch, &key, version, stored);
        self.announce(change);
        Ok(returned.map(Arc::new))
    }

    /// Keeps the cache current. Never returns.
    pub async fn follow(&self) {
        let refused = || *self.last_refusal.lock() = Some(Instant::now());
        loop {
            tokio::select! {
                biased;
                () = self.restart.notified() => {}
                () = follow(self.objects.api(), self.objects.plural(), self.selection.clone(), |event| self.take(event), refused) => {}
            }
        }
    }

    fn take(&self, event: Event<Object>) {
        let trimmed = |object: Object| (identify(&object.metadata), (self.trim)(object));
        let change = match event {
            Event::Init => return self.store.write().start_list(),
            Event::InitApply(object) => {
                let ((key, version), value) = trimmed(object);
                self.store.write().listed(&key, version, value)
            }
            Event::InitDone => {
                let vanished = self.store.write().finish_list();
                vanished.into_iter().for_each(|change| self.announce(Some(change)));
                self.lists.send_modify(|lists| *lists += 1);
                None
            }
            Event::Apply(object) => {
                let ((key, version), value) = trimmed(object);
                self.store.write().watched(&key, version, value)
            }
            Event::Delete(object) => {
                let (key, version) = identify(&object.metadata);
                self.store.write().watched(&key, version, None)
            }
        };
        self.announce(change);
    }

    fn announce(&self, change: Option<Change<T>>) {
        if let (Some((old, new)), Some(listener)) = (change, self.listener.get()) {
            listener(old.as_ref(), new.as_ref());
        }
    }
}

/// Reports the metadata of each object that changes, and keeps nothing. `None` means that any may have. Never returns.
pub async fn follow_metadata(objects: &Objects, changed: impl Fn(Option<&ObjectMeta>)) {
    let api = objects.api::<PartialObjectMeta<Object>>();
    let take = |event: Event<PartialObjectMeta<Object>>| match event {
        Event::Apply(object) | Event::Delete(object) => changed(Some(&object.metadata)),
        Event::InitDone => changed(None),
        Event::Init | Event::InitApply(_) => {}
    };
    follow(api, objects.plural(), watcher::Config::default(), take, || ()).await;
}

/// Reports each object that is written from now on, and keeps nothing. Never returns.
pub async fn follow_writes(objects: &Objects, written: impl Fn(Object)) {
    let take = |event| {
        if let Event::Apply(object) = event {
            written(object);
        }
    };
    follow(objects.api(), objects.plural(), watcher::Config::default(), take, || ()).await;
}

async fn follow<K>(api: Api<K>, resource: &str, selection: watcher::Config, take: impl Fn(Event<K>), refused: impl Fn())
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    // Boxed: a server joins dozens of these, and would overflow its stack moving them.
    let mut events = Box::pin(watcher::watcher(api, selection));
    let (mut delay, mut last_failure) = (FIRST_RETRY, Instant::now());
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => take(event),
            Err(error) => {
                let error = match error {
                    watcher::Error::InitialListFailed(cause)
                    | watcher::Error::WatchStartFailed(cause)
                    | watcher::Error::WatchFailed(cause) => {
                        if matches!(&cause, kube::Error::Api(status) if matches!(status.code, 401 | 403 | 404)) {
                            refused();
                        }
                        describe(&cause)
                    }
                    other => other.to_string(),
                };
                tracing::warn!(resource, error, "watch failed, retrying");
                delay = if last_failure.elapsed() > LAST_RETRY * 4 { FIRST_RETRY } else { LAST_RETRY.min(delay * 2) };
                last_failure = Instant::now();
                tokio::time::sleep(delay).await;
            }
        }
    }
}

/// A version that is no number counts as 0, which leaves the watch as the only source.
fn identify(metadata: &ObjectMeta) -> (String, u64) {
    (key(metadata), metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0))
}
