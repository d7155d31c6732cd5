//! A release's values: those that the user gives, and those that `bind` itself reads or sets.

use std::{fmt, path::PathBuf, str::FromStr};

use anyhow::{bail, ensure};
use kubeocean_api::names::MOUNT_NAMESPACE;
use kubeocean_translate::{json, names::is_object_name};
use serde_json::{Value, json};

use super::{
    chart::{Chart, VERSION},
    consent,
};
use crate::{dns_service::DnsService, input::File};

/// A release record holds the values, and is a Secret, which can be no larger.
const MAX_FILE_BYTES: usize = 1 << 20;
/// The charts' images: the common one, then each component's own.
const IMAGE_PATHS: [&str; 5] = ["/image", "/manager/image", "/syncer/image", "/proxier/image", "/guard/image"];
const DNS_SERVICE: &str = "dnsService";

/// What the command line changes in one chart's values.
#[derive(Default)]
pub struct Overrides {
    pub files: Vec<File>,
    /// Arguments for Helm's `--set`.
    pub settings: Vec<String>,
}

impl Overrides {
    pub fn read(paths: &[PathBuf], settings: &[String]) -> anyhow::Result<Self> {
        let files = paths.iter().map(|path| File::read(path)).collect::<anyhow::Result<Vec<_>>>()?;
        files.iter().try_for_each(check_file)?;
        Ok(Self { files, settings: settings.to_vec() })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.settings.is_empty()
    }
}

/// The values that `bind` sets by itself.
#[derive(Default)]
pub struct Wishes {
    pub image: Option<Image>,
    /// The one that was detected. It is set only if the values name none.
    pub dns_service: Option<DnsService>,
    /// For the release of a further borrower, its binding's name.
    pub borrower: Option<String>,
}

/// What sets the release of a further borrower apart. The release is named after the namespace.
#[derive(Debug, PartialEq)]
pub struct Further {
    pub namespace: String,
    pub borrower: String,
}

impl Further {
    pub fn set_in(&self, values: &mut Value) {
        values["namespace"]["name"] = self.namespace.as_str().into();
        values["borrower"] = self.borrower.as_str().into();
    }

    /// The names are written into YAML, where one like `123` or `no` would need quotes.
    fn as_only_values(values: &Value, release: &str) -> Option<Self> {
        let (namespace, borrower) =
            (values["namespace"]["name"].as_str()?.to_owned(), values["borrower"].as_str()?.to_owned());
        let (further, mut alone) = (Self { namespace, borrower }, consent::values());
        further.set_in(&mut alone);
        let is_plain =
            further.namespace == release && release.starts_with(MOUNT_NAMESPACE) && is_object_name(&further.borrower);
        (alone == *values && is_plain).then_some(further)
    }
}

/// The values that can be rendered without Helm.
#[derive(Debug, Default, PartialEq)]
pub struct SimpleValues {
    pub image: Image,
    pub dns_service: DnsService,
    /// These two are for the worker chart, which has neither of the others.
    pub has_consent: bool,
    pub further: Option<Further>,
}

impl SimpleValues {
    /// `None` if the values set anything else.
    pub fn read(chart: Chart, release: &str, values: &Value) -> Option<Self> {
        let mut rest = values.as_object()?.clone();
        if chart == Chart::Worker {
            if release != chart.name() {
                return Some(Self { further: Some(Further::as_only_values(values, release)?), ..Self::default() });
            }
            let has_consent = *values == consent::values();
            return (has_consent || rest.is_empty()).then(|| Self { has_consent, ..Self::default() });
        }
        let dns_service = match rest.remove(DNS_SERVICE) {
            Some(service) => service.as_str()?.parse().ok()?,
            None => DnsService::default(),
        };
        Some(Self { image: Image::as_only_value(&rest.into())?, dns_service, ..Self::default() })
    }
}

/// Records a detected DNS Service, unless it is the default or the values name one.
pub fn set_dns_service(values: &mut Value, detected: &DnsService) {
    if values[DNS_SERVICE].is_null() && *detected != DnsService::default() {
        json::set(values, DNS_SERVICE, detected.to_string());
    }
}

pub fn dns_service(values: &Value) -> DnsService {
    json::text(&values[DNS_SERVICE]).parse().unwrap_or_default()
}

/// Refuses what Helm would misread without a word.
fn check_file(file: &File) -> anyhow::Result<()> {
    let name = &file.name;
    ensure!(file.text.len() <= MAX_FILE_BYTES, "{name} is larger than 1 MiB");
    let mut documents = file.documents()?;
    documents.retain(|document| !document.is_null());
    // Helm 3 reads only the first.
    ensure!(documents.len() <= 1, "{name} has {} YAML documents: put each in a file of its own", documents.len());
    let Some(values) = documents.first() else { return Ok(()) };
    ensure!(values.is_object(), "{name} must hold chart values, as lines such as `key: value`");
    for path in IMAGE_PATHS {
        if values.pointer(path).is_some_and(|image| image["tag"].is_f64()) {
            let key = path[1..].replace('/', ".");
            bail!("{name}: put {key}.tag in quotes, because YAML reads a tag such as 1.10 as the number 1.1");
        }
    }
    Ok(())
}

/// Turns numeric image tags into text. Helm reads stored numbers as floats, and would print 20270101 as 2.0270101e+07.
pub fn quote_image_tags(values: &mut Value) {
    for path in IMAGE_PATHS {
        if let Some(tag) = values.pointer_mut(&format!("{path}/tag")).filter(|tag| tag.is_number()) {
            *tag = tag.to_string().into();
        }
    }
}

/// The names that a chart's values decide, and that `bind` must know.
#[derive(Clone, Debug, PartialEq)]
pub struct Names {
    /// The servers' namespace in the computing cluster, or the mount namespace in the worker.
    pub namespace: String,
    /// The worker's ServiceAccount for the borrower, and its token Secret.
    pub service_account: String,
}

impl Names {
    pub fn of(chart: Chart, values: &Value) -> Self {
        let default_namespace = match chart {
            Chart::Computing => "kubeocean-system",
            Chart::Worker => MOUNT_NAMESPACE,
        };
        Self {
            namespace: values["namespace"]["name"].as_str().unwrap_or(default_namespace).to_owned(),
            service_account: values["serviceAccount"]["name"].as_str().unwrap_or("kubeocean-syncer").to_owned(),
        }
    }
}

/// An image reference, split as the chart's value `image` is.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    registry: String,
    repository: String,
    tag: String,
}

impl Image {
    /// The image of values that set nothing else.
    fn as_only_value(values: &Value) -> Option<Self> {
        if values.as_object()?.is_empty() {
            return Some(Self::default());
        }
        let part = |key: &str| values["image"][key].as_str();
        let (registry, repository, tag) = (part("registry")?, part("repository")?, part("tag")?);
        let image: Self = format!("{registry}/{repository}:{tag}").trim_start_matches('/').parse().ok()?;
        let mut alone = json!({});
        image.set_in(&mut alone);
        (alone == *values).then_some(image)
    }

    /// Whether these values have a say in any server's image.
    pub fn is_chosen_by(values: &Value) -> bool {
        let names_image = |image: &Value| ["registry", "repository", "tag"].iter().any(|key| !image[key].is_null());
        !values["global"]["imageRegistry"].is_null()
            || IMAGE_PATHS.iter().filter_map(|path| values.pointer(path)).any(names_image)
    }

    /// The image of a Deployment's first container.
    pub fn of_deployment(deployment: &Value) -> Option<Self> {
        deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str()?.parse().ok()
    }

    pub fn set_in(&self, values: &mut Value) {
        let mut image = json::fields(&values["image"]);
        for (key, part) in [("registry", &self.registry), ("repository", &self.repository), ("tag", &self.tag)] {
            image.insert(key.to_owned(), part.as_str().into());
        }
        json::set(values, "image", image);
    }
}

impl Default for Image {
    fn default() -> Self {
        Self { registry: "localhost".to_owned(), repository: "kubeocean".to_owned(), tag: VERSION.to_owned() }
    }
}

impl FromStr for Image {
    type Err = anyhow::Error;

    /// The reference is written into YAML, so it may hold nothing that YAML would interpret. The chart joins repository
    /// and tag with a colon, so a digest's hex digits can stand as the tag.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (registry, name) = text.split_once('/').unwrap_or(("", text));
        let (repository, tag) = name.rsplit_once(':').unwrap_or((name, "latest"));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "./:@_-".contains(c);
        ensure!(
            text.chars().all(is_allowed) && !text.starts_with('/') && !repository.is_empty() && !tag.is_empty(),
            "expected a name such as registry.example/kubeocean:{VERSION}"
        );
        Ok(Self { registry: registry.to_owned(), repository: repository.to_owned(), tag: tag.to_owned() })
    }
}

impl fmt::Display for Image {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let slash = if self.registry.is_empty() { "" } else { "/" };
        write!(out, "{}{slash}{}:{}", self.registry, self.repository, self.tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_survives_being_split_into_values() {
        for (given, expected) in [
            ("registry.example:5000/team/kubeocean:1.10", "registry.example:5000/team/kubeocean:1.10"),
            ("registry.example:5000/kubeocean", "registry.example:5000/kubeocean:latest"),
            ("kubeocean:dev", "kubeocean:dev"),
            ("a.example/b:1@sha256:0abc", "a.example/b:1@sha256:0abc"),
        ] {
            let mut values = json!({});
            given.parse::<Image>().unwrap().set_in(&mut values);
            assert_eq!(Image::as_only_value(&values).unwrap().to_string(), expected);
        }
        for bad in ["", "a b", "a\"", "a/", "a:", "/a"] {
            assert!(bad.parse::<Image>().is_err(), "{bad}");
        }
    }

    #[test]
    fn any_other_value_needs_helm() {
        assert_eq!(Image::as_only_value(&json!({})), Some(Image::default()));
        for values in [
            json!({ "image": { "registry": "a.example" } }),
            json!({ "image": { "registry": "a", "repository": "b", "tag": "c", "pullPolicy": "Never" } }),
            json!({ "image": { "registry": "a", "repository": "b", "tag": "c" }, "clusterDomain": "x" }),
        ] {
            assert_eq!(Image::as_only_value(&values), None, "{values}");
        }
    }

    #[test]
    fn a_detected_dns_service_is_set_unless_one_is_named_and_needs_no_helm() {
        for (mut values, detected, expected) in [
            (json!({}), "kube-system/kube-dns", json!({})),
            (json!({}), "a/b", json!({ "dnsService": "a/b" })),
            (json!({ "dnsService": "c/d" }), "a/b", json!({ "dnsService": "c/d" })),
        ] {
            set_dns_service(&mut values, &detected.parse().unwrap());
            assert_eq!(values, expected);
            assert_eq!(
                SimpleValues::read(Chart::Computing, "kubeocean", &values).unwrap().dns_service,
                dns_service(&values)
            );
        }
        assert_eq!(SimpleValues::read(Chart::Computing, "kubeocean", &json!({ "dnsService": "a" })), None);
        assert_eq!(SimpleValues::read(Chart::Worker, "kubeocean-worker", &json!({ "dnsService": "a/b" })), None);
    }

    #[test]
    fn a_file_that_helm_would_misread_is_refused_by_name() {
        for (text, expected) in [
            ("", ""),
            ("# nothing yet\n", ""),
            ("---\r\nimage: {tag: '1.10'}\r\n---\r\n", ""),
            ("a: 1\n---\nb: 2\n", "v.yaml has 2 YAML documents"),
            ("logging.level=debug\n", "v.yaml must hold chart values"),
            ("syncer: {image: {tag: 1.10}}\n", "v.yaml: put syncer.image.tag in quotes"),
            ("quota: {pods: 1}\nquota: {cpu: 2}\n", "duplicate"),
            (&"#".repeat(MAX_FILE_BYTES + 1), "v.yaml is larger than 1 MiB"),
        ] {
            match check_file(&File { name: "v.yaml".into(), text: text.into() }) {
                Ok(()) => assert_eq!(expected, ""),
                Err(error) => assert!(!expected.is_empty() && error.to_string().contains(expected), "{error}"),
            }
        }
    }

    #[test]
    fn numeric_tags_become_text() {
        let mut values =
            json!({ "image": { "tag": 20_270_101 }, "syncer": { "image": { "tag": "a" }, "replicas": 1 } });
        quote_image_tags(&mut values);
        assert_eq!(
            values,
            json!({ "image": { "tag": "20270101" }, "syncer": { "image": { "tag": "a" }, "replicas": 1 } })
        );
    }
}
