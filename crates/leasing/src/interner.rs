//! One copy of each distinct value. Most of what is kept of a pod is the same for its replicas or its node's other pods.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use parking_lot::Mutex;

#[derive(Default)]
pub struct Interner<T>(Mutex<HashSet<Arc<T>>>);

impl<T: Eq + Hash> Interner<T> {
    pub fn share(&self, value: T) -> Arc<T> {
        let mut known = self.0.lock();
        if let Some(shared) = known.get(&value) {
            return shared.clone();
        }
        if known.len() == known.capacity() {
            known.retain(|shared| Arc::strong_count(shared) > 1);
            // Room for as many again, so that these sweeps stay rare.
            let in_use = known.len();
            known.reserve(in_use);
        }
        let shared = Arc::new(value);
        known.insert(shared.clone());
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_kept_once_and_unused_ones_do_not_pile_up() {
        let pool = Interner::default();
        let kept = pool.share(0);
        (1..1000).for_each(|value| assert_eq!(*pool.share(value), value));
        assert!(Arc::ptr_eq(&kept, &pool.share(0)));
        assert!(pool.0.lock().len() < 10);
    }
}
