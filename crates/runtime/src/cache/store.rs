//! The contents of a [`Cache`](crate::Cache), and the rules for which version of an object wins.

use std::{collections::HashMap, sync::Arc};

/// The other keys under which a value can be found.
pub(crate) type IndexKeys<T> = Box<dyn Fn(&T) -> Vec<String> + Send + Sync>;

/// The value before and after.
pub(crate) type Change<T> = (Option<Arc<T>>, Option<Arc<T>>);

pub(crate) struct Store<T> {
    entries: HashMap<Box<str>, Entry<T>>,
    /// Removing a value scans a list of pointers, which even for every pod of a cluster takes microseconds.
    index: HashMap<Box<str>, Vec<Arc<T>>>,
    index_keys: IndexKeys<T>,
    /// The newest resource version that the watch has delivered.
    watched_up_to: u64,
    /// Counts the starts and ends of lists.
    epoch: u64,
}

struct Entry<T> {
    value: Arc<T>,
    version: u64,
    epoch: u64,
}

impl<T: PartialEq> Store<T> {
    pub fn new(index_keys: IndexKeys<T>) -> Self {
        Self { entries: HashMap::new(), index: HashMap::new(), index_keys, watched_up_to: 0, epoch: 0 }
    }

    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.entries.get(key).map(|entry| entry.value.clone())
    }

    /// The value, if it is of that very version.
    pub fn get_version(&self, key: &str, version: u64) -> Option<Arc<T>> {
        self.entries.get(key).filter(|entry| version != 0 && entry.version == version).map(|entry| entry.value.clone())
    }

    pub fn find(&self, index_key: &str) -> Vec<Arc<T>> {
        self.index.get(index_key).cloned().unwrap_or_default()
    }

    pub fn any(&self, index_key: &str, test: impl Fn(&T) -> bool) -> bool {
        self.index.get(index_key).into_iter().flatten().any(|value| test(value))
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.entries.values().map(|entry| entry.value.clone()).collect()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn start_list(&mut self) {
        self.epoch += 1;
        self.watched_up_to = 0;
    }

    /// A list always wins: after a restore from backup, versions go backwards.
    pub fn listed(&mut self, key: &str, version: u64, value: Option<Arc<T>>) -> Option<Change<T>> {
        self.watched_up_to = self.watched_up_to.max(version);
        self.put(key, version, value)
    }

    /// Removes what vanished while no watch was open.
    pub fn finish_list(&mut self) -> Vec<Change<T>> {
        let unseen = self.entries.iter().filter(|(_, entry)| entry.epoch != self.epoch);
        let unseen: Vec<_> = unseen.map(|(key, _)| key.clone()).collect();
        self.epoch += 1;
        unseen.iter().filter_map(|key| self.put(key, 0, None)).collect()
    }

    pub fn watched(&mut self, key: &str, version: u64, value: Option<Arc<T>>) -> Option<Change<T>> {
        self.watched_up_to = version;
        if self.holds_newer(key, version) { None } else { self.put(key, version, value) }
    }

    /// The answer to a call that began in `epoch`. Once the watch has passed it, it could only revive what is gone.
    pub fn answered(&mut self, epoch: u64, key: &str, version: u64, value: Option<Arc<T>>) -> Option<Change<T>> {
        let is_news = epoch == self.epoch && version > self.watched_up_to && !self.holds_newer(key, version);
        if is_news { self.put(key, version, value) } else { None }
    }

    pub fn forget(&mut self, key: &str) -> Option<Change<T>> {
        self.put(key, 0, None)
    }

    fn holds_newer(&self, key: &str, version: u64) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.version > version)
    }

    fn put(&mut self, key: &str, version: u64, new: Option<Arc<T>>) -> Option<Change<T>> {
        if let Some(entry) = self.entries.get_mut(key).filter(|entry| Some(&entry.value) == new.as_ref()) {
            (entry.version, entry.epoch) = (version, self.epoch);
            return None;
        }
        let old = self.entries.remove(key).map(|entry| entry.value);
        old.iter().for_each(|old| self.remove_from_index(old));
        if let Some(value) = new.clone() {
            for index_key in self.distinct_index_keys(&value) {
                self.index.entry(index_key.into()).or_insert_with(|| Vec::with_capacity(1)).push(value.clone());
            }
            self.entries.insert(key.into(), Entry { value, version, epoch: self.epoch });
        }
        (old.is_some() || new.is_some()).then_some((old, new))
    }

    fn remove_from_index(&mut self, value: &Arc<T>) {
        for index_key in self.distinct_index_keys(value) {
            let Some(values) = self.index.get_mut(index_key.as_str()) else { continue };
            values.iter().rposition(|listed| Arc::ptr_eq(listed, value)).map(|position| values.swap_remove(position));
            if values.is_empty() {
                self.index.remove(index_key.as_str());
            }
        }
    }

    fn distinct_index_keys(&self, value: &T) -> Vec<String> {
        let mut keys = (self.index_keys)(value);
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value is a pod, given as the name of its node and indexed by that, twice over.
    fn store(pods: &[(&str, u64, &'static str)]) -> Store<&'static str> {
        let mut store = Store::new(Box::new(|node: &&str| vec![(*node).to_owned(); 2]));
        store.start_list();
        for (key, version, node) in pods {
            store.listed(key, *version, Some((*node).into()));
        }
        store.finish_list();
        store
    }

    #[test]
    fn reports_only_real_changes_and_keeps_the_index_in_step() {
        let mut store = store(&[("a", 1, "n1"), ("b", 2, "n1")]);
        assert_eq!(store.watched("a", 3, Some("n1".into())), None);
        assert_eq!(store.watched("ignored", 4, None), None);
        assert_eq!(store.watched("a", 5, Some("n2".into())), Some((Some("n1".into()), Some("n2".into()))));
        assert_eq!((store.find("n1").len(), store.find("n2").len()), (1, 1));
        store.watched("b", 6, None);
        assert_eq!(store.index.keys().map(|key| &**key).collect::<Vec<_>>(), ["n2"]);
    }

    #[test]
    fn a_second_list_reports_what_vanished_and_wins_with_older_versions() {
        let mut store = store(&[("a", 8, "n1"), ("b", 9, "n2")]);
        store.start_list();
        store.listed("a", 1, Some("restored".into()));
        assert_eq!(store.finish_list(), [(Some("n2".into()), None)]);
        assert_eq!(store.all(), ["restored".into()]);
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_own_write() {
        let mut store = store(&[("a", 1, "old")]);
        store.answered(store.epoch(), "a", 5, Some("recreated".into()));
        assert_eq!(store.watched("a", 4, None), None);
        assert_eq!(store.get("a"), Some("recreated".into()));
    }

    #[test]
    fn a_late_answer_does_not_revive_a_deleted_object() {
        let mut store = store(&[]);
        let epoch = store.epoch();
        store.watched("a", 5, Some("n1".into()));
        store.watched("a", 6, None);
        assert_eq!(store.answered(epoch, "a", 5, Some("n1".into())), None);
        store.start_list();
        store.finish_list();
        assert_eq!(store.answered(epoch, "a", 5, Some("n1".into())), None);
    }
}
