//! JSON as a cache holds it: compressed text, which takes a small part of the memory of a parsed value.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde::{Serialize, de::DeserializeOwned};

/// The LZ4 dictionary: text that most pods and nodes contain. One object is too short to compress well alone.
/// Any text works here, and nothing that is compressed with it outlives the process.
const COMMON_TEXT: &[u8] = include_bytes!("compact.txt");

/// Compressed JSON. Two values are equal exactly when their JSON text is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Compact(Box<[u8]>);

impl Compact {
    pub fn of(value: impl Serialize) -> Self {
        let mut text = Vec::with_capacity(4096);
        // Strings, numbers and JSON always serialize.
        let _ = serde_json::to_writer(&mut text, &value);
        // The bytes are copied, since shrinking the buffer in place would leave holes in the heap.
        Self(compress_prepend_size_with_dict(&text, COMMON_TEXT).as_slice().into())
    }

    pub fn text(&self) -> String {
        let bytes = decompress_size_prepended_with_dict(&self.0, COMMON_TEXT).unwrap_or_default();
        String::from_utf8(bytes).unwrap_or_default()
    }

    pub fn read<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_str(&self.text()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn nothing_reads_as_null_and_a_large_value_survives() {
        assert_eq!(Compact::default().read::<Value>(), Value::Null);
        let large: Value = (0..50_000).map(|index| json!({ "name": index })).collect();
        assert_eq!(Compact::of(&large).read::<Value>(), large);
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn any_text_comes_back(before in ".*", start in 0..COMMON_TEXT.len(), length in 0..200_usize, after in ".*") {
            let common = String::from_utf8_lossy(&COMMON_TEXT[start..COMMON_TEXT.len().min(start + length)]);
            let value = json!({ before: [common, after] });
            prop_assert_eq!(Compact::of(&value).text(), value.to_string());
        }
    }
}
