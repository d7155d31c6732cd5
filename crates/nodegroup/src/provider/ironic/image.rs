//! Turns a template's image into an Ironic node's `instance_info`.

use kubeocean_api::nodegroup::group::Template;
use serde_json::{Value, json};

use crate::error::{Error, Result};

/// Returns a JSON patch that sets single fields, so that the fields that the allocation has set are kept.
pub fn patch(template: &Template) -> Result<Value> {
    let image =
        template.image.as_ref().ok_or_else(|| Error::invalid_spec("template.image", "Ironic needs an image"))?;
    let mut fields = checksum_fields(image.checksum.trim())?;
    fields.push(("image_source", image.url.clone()));
    fields.extend(image.format.as_ref().map(|format| ("image_disk_format", format.trim().to_ascii_lowercase())));
    let add = |(field, value)| json!({ "op": "add", "path": format!("/instance_info/{field}"), "value": value });
    Ok(fields.into_iter().map(add).collect())
}

fn checksum_fields(written: &str) -> Result<Vec<(&'static str, String)>> {
    if written.starts_with("http://") || written.starts_with("https://") {
        return Ok(vec![("image_checksum", written.to_owned())]);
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
        Some("md5") => Ok(vec![("image_checksum", digest)]),
        Some(algorithm) => Ok(vec![("image_os_hash_algo", algorithm.to_owned()), ("image_os_hash_value", digest)]),
        None => {
            let why = format!("{written:?} is not a SHA-256, SHA-512 or MD5 in hexadecimal, nor a URL");
            Err(Error::invalid_spec("template.image.checksum", why))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_known_by_its_length() {
        let [md5, sha256, sha512] = [16, 32, 64].map(|bytes| "ab".repeat(bytes));
        let hashed = |algorithm: &str, digest: &str| vec![algorithm.to_owned(), digest.to_owned()];
        for (written, expected) in [
            (sha256.to_uppercase(), Some(hashed("sha256", &sha256))),
            (format!("SHA-256: {sha256}"), Some(hashed("sha256", &sha256))),
            (format!("{sha512}  disk.raw"), Some(hashed("sha512", &sha512))),
            (format!("md5:{md5}"), Some(vec![md5.clone()])),
            ("https://a.example/SUMS".to_owned(), Some(vec!["https://a.example/SUMS".to_owned()])),
            (format!("sha512:{sha256}"), None),
            (sha256[1..].to_owned(), None),
        ] {
            let values =
                checksum_fields(&written).ok().map(|fields| fields.into_iter().map(|(_, value)| value).collect());
            assert_eq!(values, expected, "{written}");
        }
    }
}
