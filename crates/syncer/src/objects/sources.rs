//! What we know of the originals of our copies, so that each is read once per change and none is kept.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use kubeocean_translate::pod::references::{Kind, Reference};
use parking_lot::Mutex;
use tokio::sync::MutexGuard;

const TURNS: usize = 32;

#[derive(Default)]
pub struct Sources {
    known: Mutex<HashMap<Reference, Knowledge>>,
    turns: [tokio::sync::Mutex<()>; TURNS],
    hasher: RandomState,
}

#[derive(Clone, PartialEq)]
enum Knowledge {
    BeingRead,
    /// The fingerprint that its copy should have, or none when it does not exist.
    Read(Option<String>),
}

impl Sources {
    /// Keeps the many pods that share an object from all copying it at once.
    pub async fn turn(&self, source: &Reference) -> MutexGuard<'_, ()> {
        self.turns[self.hasher.hash_one(source) as usize % TURNS].lock().await
    }

    /// Whether a copy with this fingerprint, or the lack of one, is known to be right.
    pub fn agrees(&self, source: &Reference, copy: Option<&str>) -> bool {
        matches!(self.known.lock().get(source), Some(Knowledge::Read(read)) if read.as_deref() == copy)
    }

    pub fn begin_reading(&self, source: &Reference) {
        self.known.lock().insert(source.clone(), Knowledge::BeingRead);
    }

    /// Has no effect if the source was forgotten since reading began: what was read may be old already.
    pub fn finish_reading(&self, source: &Reference, fingerprint: Option<String>) {
        if let Some(knowledge) = self.known.lock().get_mut(source) {
            *knowledge = Knowledge::Read(fingerprint);
        }
    }

    pub fn forget(&self, source: &Reference) {
        self.known.lock().remove(source);
    }

    pub fn forget_all(&self, kind: Kind) {
        self.known.lock().retain(|source, _| source.kind != kind);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_during_a_read_makes_it_count_for_nothing() {
        let (sources, secret) = (Sources::default(), Reference::new(Kind::Secret, "team", "s"));
        for (changes, expected) in [(true, false), (false, true)] {
            sources.begin_reading(&secret);
            if changes {
                sources.forget(&secret);
            }
            sources.finish_reading(&secret, Some("v1".to_owned()));
            assert_eq!(
                [Some("v1"), Some("v2"), None].map(|copy| sources.agrees(&secret, copy)),
                [expected, false, false]
            );
        }
    }
}
