//! A trimmed, indexed copy of one kind of object, kept current by a watch.

mod store;
mod watch;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use kube::api::ObjectMeta;
use memchr::memmem::Finder;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, watch::Sender},
    time::Instant,
};

use self::{
    store::{Change, Store},
    watch::{Event, LAST_RETRY, SILENCE, Selection, follow},
};
use crate::{ApiError, Object, Objects};

type Listener<T> = Box<dyn Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync>;

pub struct Cache<T> {
    objects: Objects,
    selection: Selection,
    trim: Box<dyn Fn(Object) -> Option<T> + Send + Sync>,
    store: RwLock<Store<T>>,
    listener: OnceLock<Listener<T>>,
    /// How many complete lists it has seen.
    lists: Sender<u64>,
    restart: Notify,
    last_refusal: Mutex<Option<Instant>>,
    /// When a list or a watch last showed that it works.
    last_heard: Mutex<Instant>,
    is_listing: AtomicBool,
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
            selection: Selection::default(),
            trim: Box::new(trim),
            store: RwLock::new(Store::new(Box::new(|_| Vec::new()))),
            listener: OnceLock::new(),
            lists: Sender::new(0),
            restart: Notify::new(),
            last_refusal: Mutex::new(None),
            last_heard: Mutex::new(Instant::now()),
            is_listing: AtomicBool::new(false),
        }
    }

    /// Sets the keys under which [`Cache::find`] finds each value.
    pub fn indexed_by(self, index_keys: impl Fn(&T) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self { store: RwLock::new(Store::new(Box::new(index_keys))), ..self }
    }

    pub fn with_labels(self, selector: &str) -> Self {
        Self { selection: Selection { labels: selector.to_owned(), ..self.selection }, ..self }
    }

    pub fn with_fields(self, selector: &str) -> Self {
        Self { selection: Selection { fields: selector.to_owned(), ..self.selection }, ..self }
    }

    /// Drops each object whose JSON lacks this text, without decoding it. For what no selector can express.
    pub fn mentioning(self, text: &str) -> Self {
        Self { selection: Selection { mention: Some(Finder::new(text).into_owned()), ..self.selection }, ..self }
    }

    pub fn named(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    /// Sets the one function that hears of each change to a trimmed value, with the value before and after.
    pub fn subscribe(&self, listener: impl Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync + 'static) {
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

    /// Whether the server is turning the watch away.
    pub fn is_refused(&self) -> bool {
        self.last_refusal.lock().is_some_and(|refusal| refusal.elapsed() < LAST_RETRY.mul_f32(1.2))
    }

    /// Whether that is so, or the watch has not worked for too long. Only [`Cache::refresh`] ends it promptly.
    pub fn is_stale(&self) -> bool {
        self.is_refused() || self.last_heard.lock().elapsed() > SILENCE.mul_f32(1.5)
    }

    /// Meanwhile it holds both what has vanished and what has come since.
    pub fn is_listing(&self) -> bool {
        self.is_listing.load(Ordering::Relaxed)
    }

    /// Makes a call and takes its answer in at once, so that the next reconcile doesn't repeat a write.
    pub async fn write_through<A: Into<Option<Object>>>(
        &self,
        call: impl Future<Output = Result<A, ApiError>>,
    ) -> Result<Option<Arc<T>>, ApiError> {
        let epoch = self.store.read().epoch();
        let Some(object) = call.await?.into() else { return Ok(None) };
        let (key, version) = identify(&object.metadata);
        // The store may find the answer outdated while the caller still needs it.
        let value = self.trimmed(&key, version, object);
        let change = self.store.write().answered(epoch, &key, version, value.clone());
        self.announce(change);
        Ok(value)
    }

    /// Drops a value whose object we have just deleted, unless it has been replaced meanwhile.
    ///
    /// The answer to such a delete has no version to absorb. Until the watch caught up, the delete would be repeated.
    pub fn forget(&self, key: &str, is_deleted: impl FnOnce(&T) -> bool) {
        if self.get(key).is_some_and(|present| is_deleted(&present)) {
            let change = self.store.write().forget(key);
            self.announce(change);
        }
    }

    /// Keeps the cache current. Never returns.
    pub async fn watch(&self) {
        let is_known = |metadata: &ObjectMeta| {
            let (key, version) = identify(metadata);
            self.store.read().get_version(&key, version).is_some()
        };
        loop {
            // Boxed: a server joins dozens of these, and would overflow its stack moving them.
            let following = Box::pin(follow(&self.objects, &self.selection, is_known, |event| self.take(event)));
            tokio::select! {
                biased;
                () = self.restart.notified() => {}
                () = following => {}
            }
        }
    }

    fn take(&self, event: Event) {
        let is_listed = matches!(event, Event::Listed(_));
        let change = match event {
            Event::Refused => return *self.last_refusal.lock() = Some(Instant::now()),
            Event::Quiet => None,
            Event::ListStarted => {
                self.is_listing.store(true, Ordering::Relaxed);
                return self.store.write().start_list();
            }
            Event::ListFinished => {
                self.is_listing.store(false, Ordering::Relaxed);
                *self.last_refusal.lock() = None;
                let vanished = self.store.write().finish_list();
                vanished.into_iter().for_each(|change| self.announce(Some(change)));
                self.lists.send_modify(|lists| *lists += 1);
                None
            }
            Event::Listed(object) | Event::Written(object) => {
                let (key, version) = identify(&object.metadata);
                let value = self.trimmed(&key, version, object);
                let store = &mut *self.store.write();
                if is_listed { store.listed(&key, version, value) } else { store.watched(&key, version, value) }
            }
            Event::Deleted(object) => {
                let (key, version) = identify(&object.metadata);
                self.store.write().watched(&key, version, None)
            }
        };
        if !is_listed {
            *self.last_heard.lock() = Instant::now();
        }
        self.announce(change);
    }

    fn trimmed(&self, key: &str, version: u64, object: Object) -> Option<Arc<T>> {
        // The echo of our own write, or an object that a second list finds unchanged.
        let known = self.store.read().get_version(key, version);
        known.or_else(|| if object.data.is_null() { None } else { (self.trim)(object).map(Arc::new) })
    }

    fn announce(&self, change: Option<Change<T>>) {
        if let (Some((old, new)), Some(listener)) = (change, self.listener.get()) {
            listener(old.as_ref(), new.as_ref());
        }
    }
}

/// Reports the metadata of each object that changes, and keeps nothing. `None` means that any may have. Never returns.
pub async fn watch_metadata(objects: &Objects, changed: impl Fn(Option<&ObjectMeta>)) {
    let selection = Selection { only_metadata: true, only_changes: true, ..Selection::default() };
    let take = |event| match event {
        Event::Written(object) | Event::Deleted(object) => changed(Some(&object.metadata)),
        Event::ListFinished => changed(None),
        _ => {}
    };
    Box::pin(follow(objects, &selection, |_| false, take)).await;
}

/// Reports each object with those fields that is written from now on, and keeps nothing. Never returns.
pub async fn watch_writes(objects: &Objects, fields: &str, written: impl Fn(Object)) {
    let selection = Selection { fields: fields.to_owned(), only_changes: true, ..Selection::default() };
    let take = |event| {
        if let Event::Written(object) = event {
            written(object);
        }
    };
    Box::pin(follow(objects, &selection, |_| false, take)).await;
}

/// A version that is no number counts as 0, which leaves the watch as the only source.
fn identify(metadata: &ObjectMeta) -> (String, u64) {
    (key(metadata), metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0))
}
