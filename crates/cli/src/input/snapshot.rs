//! Reading the output of `kubectl get -o json` or `-o yaml` as a stream, so that memory follows what is kept.

use std::{
    cell::Cell,
    io::{self, BufReader, Cursor, Read},
    path::Path,
};

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    display_name, is_json,
    listing::{BYTES_IN_OBJECT, Item, Listing, MAX_OBJECTS},
    open,
    value::MAX_NODES,
    yaml_failure,
};

/// More than twice the indented JSON of 150,000 pods of 25 KB each.
const MAX_BYTES: u64 = 8 << 30;
/// An API server stores objects of up to 1.5 MiB, and indentation multiplies that.
const MAX_OBJECT_BYTES: usize = 16 << 20;
/// How much of a file decides whether it is JSON or YAML.
const SAMPLE_BYTES: u64 = 64 << 10;

/// The objects of one kind in a file, or for the path `-` in standard input.
pub fn read<T: Item>(path: &Path) -> anyhow::Result<Vec<T>> {
    let name = display_name(path);
    let size = std::fs::metadata(path).map_or(0, |metadata| metadata.len());
    ensure!(size <= MAX_BYTES, "{name} is larger than 8 GiB");
    parse(&name, open(path).with_context(|| format!("cannot read {name}"))?)
}

fn parse<T: Item>(name: &str, source: impl Read) -> anyhow::Result<Vec<T>> {
    BYTES_IN_OBJECT.set(0);
    let bytes_read = Cell::new(0);
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut text = LimitedReader { inner: text, bytes_read: &bytes_read };
    let mut sample = Vec::new();
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample).with_context(|| format!("cannot read {name}"))?;
    let is_json = is_json(&sample);
    let mut text = Cursor::new(sample).chain(text);

    let mut all = Listing::default();
    let mut append = |document: Listing<T>| {
        all.append(document);
        ensure!(!all.is_too_long(), "{name} has more than {MAX_OBJECTS} objects");
        // The parser limits the aliases of each document, and this those of all documents together.
        let is_in_proportion = all.nodes.saturating_sub(MAX_NODES) as u64 <= bytes_read.get();
        ensure!(is_in_proportion, "{name} {}", kubeocean_runtime::yaml::YamlError::TooManyAliases);
        Ok(())
    };
    if is_json {
        for document in serde_json::Deserializer::from_reader(BufReader::new(text)).into_iter() {
            append(document.with_context(|| name.to_owned())?)?;
        }
    } else {
        for document in serde_saphyr::read_with_options(&mut text, yaml_options()) {
            append(document.map_err(|error| yaml_failure(name, &error))?)?;
        }
    }
    all.finish(name)
}

/// A stream's size is unknown, so it cannot bound what aliases add. kubectl writes none, so a few are enough.
fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_aliases: 1_000, max_recorded_anchor_bytes: 16 << 10, max_recorded_anchor_events: 10_000,
            enforce_alias_anchor_ratio: false,
            // `LimitedReader` and `Listing` enforce these limits for each object.
            max_reader_input_bytes: None, max_events: usize::MAX, max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX, max_total_comment_bytes: usize::MAX,
        },
    }
}

/// Fails when the stream or the current object is too large, before a parser has buffered it.
struct LimitedReader<'a, R> {
    inner: R,
    bytes_read: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.bytes_read.set(self.bytes_read.get() + count as u64);
        BYTES_IN_OBJECT.set(BYTES_IN_OBJECT.get() + count);
        if self.bytes_read.get() > MAX_BYTES {
            return Err(io::Error::other("it is larger than 8 GiB"));
        }
        if BYTES_IN_OBJECT.get() > MAX_OBJECT_BYTES {
            return Err(io::Error::other("one object is larger than 16 MiB"));
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    thread_local! {
        static POSITION: Cell<usize> = const { Cell::new(0) };
    }

    /// How far the file had been read when this pod was handed over.
    #[derive(Debug)]
    struct ReadUpTo(usize);

    impl Item for ReadUpTo {
        const KIND: &str = "Pod";

        fn from_object(_: Value) -> Self {
            Self(POSITION.get())
        }
    }

    struct Tracked<'a>(&'a [u8]);

    impl Read for Tracked<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(buffer).inspect(|count| POSITION.set(POSITION.get() + count))
        }
    }

    #[test]
    fn each_pod_is_handed_over_before_the_rest_is_read() {
        let pod = format!(r#"{{"kind": "Pod", "padding": "{}"}}"#, "x".repeat(1000));
        for (case, text) in [
            ("JSON", format!(r#"{{"items": [{}], "kind": "List"}}"#, vec![pod.as_str(); 500].join(","))),
            ("YAML", format!("items:\n{}kind: List\n", format!("- {pod}\n").repeat(500))),
            ("YAML documents", format!("---\n{pod}\n").repeat(500)),
        ] {
            POSITION.set(0);
            let pods = parse::<ReadUpTo>("f", Tracked(text.as_bytes())).unwrap();
            assert_eq!(pods.len(), 500, "{case}");
            for (index, ReadUpTo(position)) in pods.into_iter().enumerate() {
                assert!(position < index * (pod.len() + 5) + 100_000, "{case}: pod {index} at byte {position}");
            }
        }
    }

    #[test]
    fn an_endless_object_is_refused() {
        let endless = br#"{"items": [{"kind": ""#.chain(io::repeat(b'x'));
        let error = parse::<ReadUpTo>("f", endless).unwrap_err();
        assert!(format!("{error:#}").starts_with("f: one object is larger than 16 MiB"), "{error:#}");
    }
}
