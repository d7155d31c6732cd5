//! Reads an image's checksum as people write it.

use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub enum Checksum {
    /// The URL of a checksum file.
    Url(String),
    /// The algorithm is `md5`, `sha256` or `sha512`, and the digest is in lower-case hexadecimal.
    Digest { algorithm: &'static str, digest: String },
}

impl Checksum {
    pub fn parse(written: &str) -> Result<Self> {
        let written = written.trim();
        if written.starts_with("http://") || written.starts_with("https://") {
            return Ok(Self::Url(written.to_owned()));
        }
        let lower = written.to_ascii_lowercase();
        let (named, rest) =
            lower.split_once(':').map_or((None, lower.as_str()), |(name, rest)| (Some(name.replace('-', "")), rest));
        // `sha256sum` prints the file's name after the digest.
        let digest = rest.split_whitespace().next().unwrap_or_default().to_owned();
        let algorithm = match hex::decode(&digest).map(|bytes| bytes.len()) {
            Ok(16) => Some("md5"),
            Ok(32) => Some("sha256"),
            Ok(64) => Some("sha512"),
            _ => None,
        };
        match algorithm.filter(|algorithm| named.is_none_or(|named| named == *algorithm)) {
            Some(algorithm) => Ok(Self::Digest { algorithm, digest }),
            None => {
                let why = format!("{written:?} is not a SHA-256, SHA-512 or MD5 in hexadecimal, nor a URL");
                Err(Error::invalid_spec("template.image.checksum", why))
            }
        }
    }
}
