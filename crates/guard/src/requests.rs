//! One copy of each distinct set of requests. They are a third of what is kept of a pod, and replicas have the same.

use std::{collections::HashSet, sync::Arc};

use kubeocean_leasing::Resources;
use parking_lot::Mutex;

#[derive(Default)]
pub struct SharedRequests(Mutex<HashSet<Arc<Resources>>>);

impl SharedRequests {
    pub fn share(&self, requests: Resources) -> Arc<Resources> {
        let mut known = self.0.lock();
        if let Some(shared) = known.get(&requests) {
            return shared.clone();
        }
        if known.len() == known.capacity() {
            known.retain(|shared| Arc::strong_count(shared) > 1);
            // Room for as many again, so that these sweeps stay rare.
            let in_use = known.len();
            known.reserve(in_use);
        }
        let shared = Arc::new(requests);
        known.insert(shared.clone());
        shared
    }
}

#[cfg(test)]
mod tests {
    use kubeocean_leasing::Quantity;
    use serde_json::json;

    use super::*;

    #[test]
    fn equal_requests_are_kept_once_and_unused_ones_do_not_pile_up() {
        let (pool, cpu) =
            (SharedRequests::default(), |cpu| Resources::from_json(&json!({ "cpu": cpu }), Quantity::ZERO));
        let kept = pool.share(cpu(0));
        (1..1000).for_each(|amount| assert_eq!(*pool.share(cpu(amount)), cpu(amount)));
        assert!(Arc::ptr_eq(&kept, &pool.share(cpu(0))));
        assert!(pool.0.lock().len() < 10);
    }
}
