//! Turns a template's image into an Ironic node's `instance_info`.

use kubeocean_api::nodegroup::group::Template;
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    provider::checksum::Checksum,
};

/// Returns a JSON patch that sets single fields, so that the fields that the allocation has set are kept.
pub fn patch(template: &Template) -> Result<Value> {
    let image =
        template.image.as_ref().ok_or_else(|| Error::invalid_spec("template.image", "Ironic needs an image"))?;
    let mut fields = checksum_fields(&image.checksum)?;
    fields.push(("image_source", image.url.clone()));
    fields.extend(image.format.as_ref().map(|format| ("image_disk_format", format.trim().to_ascii_lowercase())));
    let add = |(field, value)| json!({ "op": "add", "path": format!("/instance_info/{field}"), "value": value });
    Ok(fields.into_iter().map(add).collect())
}

fn checksum_fields(written: &str) -> Result<Vec<(&'static str, String)>> {
    Ok(match Checksum::parse(written)? {
        Checksum::Url(value) | Checksum::Digest { algorithm: "md5", digest: value } => vec![("image_checksum", value)],
        Checksum::Digest { algorithm, digest } => {
            vec![("image_os_hash_algo", algorithm.to_owned()), ("image_os_hash_value", digest)]
        }
    })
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
