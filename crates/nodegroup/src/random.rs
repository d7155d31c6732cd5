//! Random text for bootstrap tokens and machine names.

use crate::error::{Error, ErrorKind, Result};

/// Each character holds five bits. `a` is the only vowel, so that a machine's name is unlikely to spell a word.
pub fn string(length: usize) -> Result<String> {
    const ALPHABET: &[u8; 32] = b"0123456789abcdfghjklmnpqrstvwxyz";
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(|error| Error::new(ErrorKind::NoRandomness, error))?;
    Ok(bytes.into_iter().map(|byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()])).collect())
}
