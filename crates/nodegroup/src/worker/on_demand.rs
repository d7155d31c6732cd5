//! Caches that are watched only while a group needs them. A cluster without autoscaling pays nothing for them, and needs
//! no permission for them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub struct OnDemand<T>(Mutex<Option<(Arc<T>, AbortOnDropHandle<()>)>>);

impl<T> Default for OnDemand<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> OnDemand<T> {
    /// Returns the caches. Unless they are being watched, it first makes them and starts `watch`.
    pub fn start<F>(&self, new: impl FnOnce() -> T, watch: impl FnOnce(Arc<T>) -> F) -> Arc<T>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let start = || {
            let caches = Arc::new(new());
            (caches.clone(), AbortOnDropHandle::new(tokio::spawn(watch(caches))))
        };
        self.0.lock().get_or_insert_with(start).0.clone()
    }

    pub fn stop(&self) {
        self.0.lock().take();
    }
}
