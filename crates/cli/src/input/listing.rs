//! Picking the objects of one kind out of a document, which is an object, a List or an array.
//!
//! Each item is reduced to what the caller keeps before the next one is parsed.

use std::{cell::Cell, collections::BTreeSet, fmt};

use anyhow::{bail, ensure};
use kubeocean_translate::json;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::value::{CountedValue, Counter};

/// The most objects of the wanted kind in one file. Kubernetes supports 150,000 pods in a cluster.
pub const MAX_OBJECTS: usize = 1_000_000;
/// How many other kinds an error names.
const MAX_OTHER_KINDS: usize = 10;

thread_local! {
    /// The bytes that a snapshot's reader has delivered since the last object ended. It is not passed as an argument
    /// because the parsers' iterators over documents accept no state.
    pub static BYTES_IN_OBJECT: Cell<usize> = const { Cell::new(0) };
}

/// What a command keeps of each object of one kind.
pub trait Item {
    const KIND: &str;

    fn from_object(object: Value) -> Self;
}

pub struct Listing<T> {
    /// Each item, and whether its kind is known yet. The items of a typed list such as a PodList name no kind, and
    /// kubectl prints the list's own kind after them.
    items: Vec<(T, bool)>,
    other_kinds: BTreeSet<String>,
    /// The first kind that is misspelt or missing. Its object may be a wanted one, so it cannot be skipped.
    unclear_kind: Option<String>,
    /// How many keys and values were parsed.
    pub nodes: usize,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { items: Vec::new(), other_kinds: BTreeSet::new(), unclear_kind: None, nodes: 0 }
    }
}

impl<T: Item> Listing<T> {
    pub fn append(&mut self, other: Self) {
        self.items.extend(other.items);
        other.other_kinds.iter().for_each(|kind| self.skip(kind));
        self.unclear_kind = self.unclear_kind.take().or(other.unclear_kind);
        self.nodes += other.nodes;
    }

    pub fn is_too_long(&self) -> bool {
        self.items.len() > MAX_OBJECTS
    }

    pub fn finish(mut self, file: &str) -> anyhow::Result<Vec<T>> {
        // A failed export leaves an empty file. For no objects, kubectl writes an empty List.
        ensure!(self.nodes > 0, "{file} is empty");
        self.assume_kind("");
        let others = Vec::from_iter(self.other_kinds).join(", ");
        ensure!(!self.items.is_empty() || others.is_empty(), "{file} has no {}, only: {others}", T::KIND);
        if let Some(kind) = self.unclear_kind {
            bail!("{file} has an object whose kind is {kind:?}: write a kind as Kubernetes does, such as {}", T::KIND);
        }
        Ok(self.items.into_iter().map(|(item, _)| item).collect())
    }

    fn add(&mut self, object: Value) {
        BYTES_IN_OBJECT.set(0);
        match object["kind"].as_str().map(|kind| (kind == T::KIND, kind)) {
            Some((false, kind)) => self.skip_object(kind),
            Some((true, _)) => self.items.push((T::from_object(object), true)),
            None => self.items.push((T::from_object(object), false)),
        }
    }

    fn skip_object(&mut self, kind: &str) {
        let is_well_formed =
            kind.starts_with(|c: char| c.is_ascii_uppercase()) && kind.chars().all(|c| c.is_ascii_alphanumeric());
        if !is_well_formed || kind.eq_ignore_ascii_case(T::KIND) {
            self.unclear_kind.get_or_insert_with(|| format!("{kind:.63}"));
        }
        self.skip(kind);
    }

    fn skip(&mut self, kind: &str) {
        if self.other_kinds.len() < MAX_OTHER_KINDS {
            self.other_kinds.insert(format!("{:.63}", if kind.is_empty() { "text without a kind" } else { kind }));
        }
    }

    /// Gives this kind to the items that named none.
    fn assume_kind(&mut self, kind: &str) {
        if kind == T::KIND {
            self.items.iter_mut().for_each(|(_, has_kind)| *has_kind = true);
        } else if self.items.iter().any(|(_, has_kind)| !has_kind) {
            self.items.retain(|(_, has_kind)| *has_kind);
            self.skip_object(kind);
        }
    }

    fn with_scalar(mut self) -> Self {
        self.nodes += 1;
        self.skip("");
        self
    }
}

impl<'de, T: Item> Deserialize<'de> for Listing<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => { $(fn $method<E>(self, _: $type) -> Result<Self, E> { Ok(self.with_scalar()) })* };
}

impl<'de, T: Item> Visitor<'de> for Listing<T> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object or a list of objects")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Self, A::Error> {
        self.nodes += 1;
        while let Some(CountedValue { value, nodes }) = elements.next_element()? {
            self.nodes += nodes;
            self.add(value);
            if self.is_too_long() {
                return Err(de::Error::custom(format!("there are more than {MAX_OBJECTS} objects")));
            }
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        let (mut object, mut listed, nodes) = (Map::new(), Self::default(), Cell::new(1));
        while let Some(key) = fields.next_key::<String>()? {
            Counter(&nodes).count()?;
            if key == "items" {
                listed = fields.next_value()?;
            } else {
                object.insert(key, fields.next_value_seed(Counter(&nodes))?);
            }
        }
        let object = Value::Object(object);
        self.nodes += nodes.get();
        match json::text(&object["kind"]).strip_suffix("List") {
            Some(item_kind) => {
                listed.assume_kind(item_kind);
                self.append(listed);
            }
            None => {
                self.nodes += listed.nodes;
                self.add(object);
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::File;

    #[derive(Debug)]
    struct PodName(String);

    impl Item for PodName {
        const KIND: &str = "Pod";

        fn from_object(object: Value) -> Self {
            Self(json::text(&object["name"]).to_owned())
        }
    }

    #[test]
    fn an_object_with_a_misspelt_or_missing_kind_is_not_dropped_in_silence() {
        for kind in ["pod", "POD", "Pod.", " Pod ", "Ｐｏｄ", ""] {
            let odd = if kind.is_empty() { "{name: a}".to_owned() } else { format!("{{kind: '{kind}', name: a}}") };
            for text in [format!("{{kind: List, items: [{odd}, {{kind: Pod}}]}}"), format!("{odd}\n---\nkind: Pod")] {
                let error = File { name: "f".to_owned(), text }.objects::<PodName>().unwrap_err().to_string();
                assert!(error.starts_with(&format!("f has an object whose kind is {kind:?}")), "{error}");
            }
        }
    }

    #[test]
    fn finds_the_objects_of_one_kind_in_any_wrapping() {
        for (text, expected) in [
            ("{kind: Pod, name: a}\n---\n---\n{kind: Node}\n---\n{kind: Pod, name: b}", "a b"),
            (r#"{"kind": "Pod", "name": "a"} null [{"kind": "Pod", "name": "b"}]"#, "a b"),
            ("{items: [{kind: Node}, {kind: Pod, name: a}], kind: List}", "a"),
            ("{items: [{name: a}, {kind: Pod, name: b}, {name: c}], kind: PodList}", "a b c"),
            ("{items: [], kind: List}", ""),
            ("{items: null, kind: PodList}", ""),
            ("{items: [{name: a}], kind: NodeList}", "f has no Pod, only: Node"),
            ("{items: [{kind: Pod}], kind: Basket}", "f has no Pod, only: Basket"),
            ("[{name: a}]", "f has no Pod, only: text without a kind"),
            ("NAME READY STATUS", "f has no Pod, only: text without a kind"),
            ("# nothing", "f is empty"),
        ] {
            let found = File { name: "f".to_owned(), text: text.to_owned() }.objects::<PodName>();
            let names = found.map(|pods| pods.into_iter().map(|pod| pod.0).collect::<Vec<_>>().join(" "));
            assert_eq!(names.unwrap_or_else(|error| error.to_string()), expected, "{text}");
        }
    }
}
