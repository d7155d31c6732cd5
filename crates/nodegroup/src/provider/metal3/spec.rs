//! Turns a group's pool and template into a label selector and a BareMetalHost's fields. No I/O.

use kubeocean_api::{
    nodegroup::{
        group::{Image, Template},
        provider::Metal3Pool,
    },
    selector::Requirement,
};
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    provider::checksum::Checksum,
};

pub const SELECTOR_FIELD: &str = "provider.metal3.hostSelector";
/// The operator also knows `live-iso`, to which it gives no user data.
const FORMATS: [&str; 4] = ["raw", "qcow2", "vdi", "vmdk"];

/// Returns the fields of a host's spec that say what to deploy. Those that are unset are null, for a merge patch.
pub fn deploy(pool: &Metal3Pool, template: &Template) -> Result<Value> {
    if template.image.is_none() && pool.custom_deploy_method.is_none() {
        return Err(Error::invalid_spec("template.image", "metal3 needs an image, or a customDeployMethod"));
    }
    Ok(json!({
        "image": template.image.as_ref().map(image).transpose()?,
        "customDeploy": pool.custom_deploy_method.as_ref().map(|method| json!({ "method": method })),
    }))
}

fn image(image: &Image) -> Result<Value> {
    if image.url.starts_with("oci:") {
        return Err(Error::invalid_spec("template.image.url", "metal3 cannot check the checksum of an oci:// image"));
    }
    let format = image.format.as_ref().map(|format| format.trim().to_ascii_lowercase());
    if let Some(format) = format.as_ref().filter(|format| !FORMATS.contains(&format.as_str())) {
        return Err(Error::invalid_spec("template.image.format", format!("{format:?} is not one of {FORMATS:?}")));
    }
    let (algorithm, checksum) = match Checksum::parse(&image.checksum)? {
        Checksum::Url(url) => (None, url),
        Checksum::Digest { algorithm, digest } => (Some(algorithm), digest),
    };
    Ok(json!({ "url": image.url, "checksum": checksum, "checksumType": algorithm, "format": format }))
}

/// Returns the pool's selector as the API server takes it.
pub fn selector(pool: &Metal3Pool) -> Result<String> {
    let selector = &pool.host_selector;
    let labels = selector.match_labels.iter().map(|(key, value)| Ok(format!("{}={}", word(key)?, word(value)?)));
    let terms: Result<Vec<_>> = labels.chain(selector.match_expressions.iter().map(term)).collect();
    Ok(terms?.join(","))
}

fn term(requirement: &Requirement) -> Result<String> {
    let key = word(&requirement.key)?;
    let values = requirement.values.iter().map(|value| word(value)).collect::<Result<Vec<_>>>()?.join(",");
    match requirement.operator.as_str() {
        _ if key.is_empty() => Err(Error::invalid_spec(SELECTOR_FIELD, "a key is empty")),
        "In" => Ok(format!("{key} in ({values})")),
        "NotIn" => Ok(format!("{key} notin ({values})")),
        "Exists" => Ok(key.to_owned()),
        "DoesNotExist" => Ok(format!("!{key}")),
        "Gt" => Ok(format!("{key}>{values}")),
        "Lt" => Ok(format!("{key}<{values}")),
        other => Err(Error::invalid_spec(SELECTOR_FIELD, format!("{other:?} is not an operator"))),
    }
}

/// Refuses what could change the selector's meaning. The API server checks the rest.
fn word(text: &str) -> Result<&str> {
    let is_plain = text.trim().chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter));
    let invalid = || Error::invalid_spec(SELECTOR_FIELD, format!("{text:?} cannot be a label's key or value"));
    is_plain.then(|| text.trim()).ok_or_else(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(pool: Value) -> Metal3Pool {
        serde_json::from_value(pool).unwrap()
    }

    #[test]
    fn a_selector_keeps_its_meaning() {
        let one = |operator: &str, values: &[&str]| {
            let requirement = json!({ "key": "a.example/b", "operator": operator, "values": values });
            json!({ "matchExpressions": [requirement] })
        };
        for (written, expected) in [
            (json!({}), Some("")),
            (json!({ "matchLabels": { "a": " 1 ", "b": "" } }), Some("a=1,b=")),
            (one("In", &["1", "2"]), Some("a.example/b in (1,2)")),
            (one("NotIn", &["1"]), Some("a.example/b notin (1)")),
            (one("Exists", &[]), Some("a.example/b")),
            (one("DoesNotExist", &[]), Some("!a.example/b")),
            (one("Gt", &["4"]), Some("a.example/b>4")),
            (one("Lt", &["4"]), Some("a.example/b<4")),
            (one("In", &["1,2"]), None),
            (json!({ "matchLabels": { "a!": "1" } }), None),
            (json!({ "matchExpressions": [{ "key": " ", "operator": "Exists" }] }), None),
        ] {
            assert_eq!(selector(&pool(json!({ "hostSelector": written }))).ok().as_deref(), expected);
        }
    }

    #[test]
    fn an_image_is_written_as_the_operator_takes_it() {
        let (url, sum) = ("https://a.example/disk", "ab".repeat(32));
        let deploy = |method: Option<&str>, image: Value| {
            let pool = pool(json!({ "hostSelector": {}, "customDeployMethod": method }));
            deploy(&pool, &serde_json::from_value(json!({ "image": image })).unwrap())
        };
        for (written, expected) in [
            (
                json!({ "url": url, "checksum": format!("SHA256:{sum}"), "format": "QCOW2" }),
                json!({ "url": url, "checksum": sum, "checksumType": "sha256", "format": "qcow2" }),
            ),
            (
                json!({ "url": url, "checksum": url }),
                json!({ "url": url, "checksum": url, "checksumType": null, "format": null }),
            ),
        ] {
            assert_eq!(deploy(None, written), Ok(json!({ "image": expected, "customDeploy": null })));
        }
        assert_eq!(deploy(Some("a"), Value::Null), Ok(json!({ "image": null, "customDeploy": { "method": "a" } })));
        for (written, field) in [
            (Value::Null, "spec.template.image:"),
            (json!({ "url": "oci://a.example/b", "checksum": sum }), "spec.template.image.url:"),
            (json!({ "url": url, "checksum": sum, "format": "live-iso" }), "spec.template.image.format:"),
            (json!({ "url": url, "checksum": "abc" }), "spec.template.image.checksum:"),
        ] {
            assert!(deploy(None, written).unwrap_err().message.starts_with(field), "{field}");
        }
    }
}
