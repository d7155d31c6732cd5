//! Building a JSON value of bounded size. A map takes hundreds of bytes, so a limit on the text alone is not enough.

use std::{cell::Cell, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// The most keys and values in a file that is read whole, or in one object of a snapshot.
pub const MAX_NODES: usize = 2_000_000;

/// A value, and the number of keys and values in it.
pub struct CountedValue {
    pub value: Value,
    pub nodes: usize,
}

impl<'de> Deserialize<'de> for CountedValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let nodes = Cell::new(0);
        let value = Counter(&nodes).deserialize(deserializer)?;
        Ok(Self { value, nodes: nodes.get() })
    }
}

/// Builds values, and fails once it has counted more than [`MAX_NODES`].
#[derive(Clone, Copy)]
pub struct Counter<'a>(pub &'a Cell<usize>);

impl Counter<'_> {
    pub fn count<E: de::Error>(self) -> Result<(), E> {
        self.0.set(self.0.get() + 1);
        if self.0.get() > MAX_NODES {
            return Err(E::custom(format!("an object has more than {MAX_NODES} keys and values")));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.count()?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => { $(fn $method<E>(self, value: $type) -> Result<Value, E> { Ok(value.into()) })* };
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_string(String));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| elements.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = fields.next_key()? {
            self.count()?;
            map.insert(key, fields.next_value_seed(self)?);
        }
        Ok(map.into())
    }
}
