//! One value that a controller writes to, and that reports changes as a [`Cache`](crate::Cache) does.

use parking_lot::RwLock;

type Subscriber<T> = Box<dyn Fn(&T, &T) + Send + Sync>;

#[derive(Default)]
pub struct Signal<T> {
    value: RwLock<T>,
    subscribers: RwLock<Vec<Subscriber<T>>>,
}

impl<T: Clone + PartialEq> Signal<T> {
    pub fn new(value: T) -> Self {
        Self { value: RwLock::new(value), subscribers: RwLock::default() }
    }

    /// Calls `subscriber` at each change, with the value before and after.
    pub fn subscribe(&self, subscriber: impl Fn(&T, &T) + Send + Sync + 'static) {
        self.subscribers.write().push(Box::new(subscriber));
    }

    pub fn get(&self) -> T {
        self.value.read().clone()
    }

    pub fn set(&self, new: T) {
        let old = std::mem::replace(&mut *self.value.write(), new.clone());
        if old != new {
            self.subscribers.read().iter().for_each(|subscriber| subscriber(&old, &new));
        }
    }
}
