//! Amounts by resource name.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use serde_json::Value;

use crate::{Quantity, interner::Interner};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
pub const HUGEPAGES: &str = "hugepages-";

type Amount = (Cow<'static, str>, Quantity);

/// A `ResourceList`, sorted by name. One is kept for every pod of a worker, so clones share it until one is changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Option<Arc<Vec<Amount>>>);

impl Resources {
    /// Reads a `ResourceList`. What cannot be read counts as `unreadable`, which callers choose in the owner's favour.
    pub fn from_json(list: &Value, unreadable: Quantity) -> Self {
        let read = |amount: &Value| match amount {
            Value::String(text) => text.parse().unwrap_or(unreadable),
            // An API server always writes text, but people write `cpu: 4`.
            other => other.to_string().parse().unwrap_or(unreadable),
        };
        list.as_object().into_iter().flatten().map(|(name, amount)| (name.clone(), read(amount))).collect()
    }

    /// Zero for a resource that is not listed.
    pub fn get(&self, name: &str) -> Quantity {
        self.position(name).map(|index| self.amounts()[index].1).unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, amount: Quantity) {
        let position = self.position(name);
        let amounts = Arc::make_mut(self.0.get_or_insert_default());
        match position {
            Ok(index) => amounts[index].1 = amount,
            Err(index) => {
                let common = [CPU, MEMORY, PODS, EPHEMERAL_STORAGE].into_iter().find(|common| *common == name);
                amounts.insert(index, (common.map_or_else(|| name.to_owned().into(), Cow::Borrowed), amount));
            }
        }
    }

    /// The same, in the memory of an equal list if one is in use.
    pub(crate) fn shared(self) -> Self {
        static LISTS: LazyLock<Interner<Vec<Amount>>> = LazyLock::new(Interner::default);
        Self(self.0.map(|amounts| LISTS.share(Arc::unwrap_or_clone(amounts))))
    }

    fn amounts(&self) -> &[Amount] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.amounts().binary_search_by(|(listed, _)| listed.as_ref().cmp(name))
    }

    pub fn is_zero(&self) -> bool {
        self.iter().all(|(_, amount)| amount == Quantity::ZERO)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.amounts().iter().map(|(name, amount)| (name.as_ref(), *amount))
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, |own, other| own + other);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, |own, other| own - other);
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, Quantity::max);
    }

    pub fn lower_to(&mut self, other: &Self) {
        self.combine(other, Quantity::min);
    }

    /// Whether no amount is larger than the other's.
    pub fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|(name, amount)| amount <= other.get(name))
    }

    fn combine(&mut self, other: &Self, operation: fn(Quantity, Quantity) -> Quantity) {
        for (name, amount) in other.iter() {
            self.set(name, operation(self.get(name), amount));
        }
    }

    /// Each amount in its resource's usual notation.
    pub fn to_text(&self) -> BTreeMap<String, String> {
        self.iter().map(|(name, amount)| (name.to_owned(), text(name, amount))).collect()
    }
}

impl FromIterator<(String, Quantity)> for Resources {
    fn from_iter<I: IntoIterator<Item = (String, Quantity)>>(pairs: I) -> Self {
        let mut resources = Self::default();
        pairs.into_iter().for_each(|(name, amount)| resources.set(&name, amount));
        resources
    }
}

/// An amount in the usual notation of its resource.
pub fn text(name: &str, amount: Quantity) -> String {
    let is_bytes = name == MEMORY || name == EPHEMERAL_STORAGE || name.starts_with(HUGEPAGES);
    if is_bytes { amount.binary() } else { amount.decimal() }
}

/// The least of a resource that can be handed out: a millicore, a huge page, or one whole.
pub fn unit(name: &str) -> Quantity {
    match name.strip_prefix(HUGEPAGES) {
        Some(page) => page.parse().unwrap_or(Quantity::ONE),
        None if name == CPU => Quantity::MILLI,
        None => Quantity::ONE,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::requests;

    #[test]
    fn replicas_share_their_requests_and_a_change_reaches_only_one() {
        let spec = json!({ "containers": [{ "resources": { "requests": { "cpu": "1" } } }] });
        let [mut first, second] = [(); 2].map(|()| requests::of_pod(&spec, &Value::Null));
        assert!(std::ptr::eq(first.amounts(), second.amounts()));
        first.add(&second);
        let third = requests::of_pod(&spec, &Value::Null);
        assert_eq!([first, second, third].map(|list| list.to_text()[CPU].clone()), ["2", "1", "1"]);
    }
}
