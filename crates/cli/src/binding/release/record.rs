//! Helm's release records: one Secret of type `helm.sh/release.v1` for each revision, the same in Helm 3 and 4.

use std::io::{Read, Write};

use anyhow::{Context, ensure};
use base64::prelude::*;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::ByteString;
use kube::ResourceExt;
use kubeocean_runtime::Object;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{RELEASE_NAMESPACE, chart::Chart, manifest::Manifest};
use crate::{binding::MADE_BY_BIND, cluster::Target};

/// Far above a real record, which has about 200 kB.
const MAX_RECORD_BYTES: u64 = 32 << 20;
/// Shown by `helm history`. It also tells a revision that `bind` left unfinished from one that Helm is working on.
const DESCRIPTION: &str = "Applied by kubeocean bind";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Deployed,
    Failed,
    Superseded,
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Uninstalling,
    Uninstalled,
    #[serde(other)]
    Unknown,
}

impl Status {
    pub fn is_pending(self) -> bool {
        matches!(self, Self::PendingInstall | Self::PendingUpgrade | Self::PendingRollback)
    }
}

/// One revision of a release. Fields that are not named here are written back as they were read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    #[serde(rename = "version")]
    pub revision: u32,
    pub info: Info,
    chart: Value,
    /// The values that users gave, without the chart's defaults.
    #[serde(default, rename = "config")]
    pub values: Option<Map<String, Value>>,
    #[serde(default)]
    manifest: String,
    #[serde(default)]
    hooks: Value,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Info {
    pub status: Status,
    #[serde(default)]
    description: String,
    #[serde(default)]
    first_deployed: Value,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Record {
    /// The pending revision that follows `latest`.
    pub fn new(
        (chart, release): (Chart, &str),
        values: &Value,
        manifest: &Manifest,
        latest: Option<&Self>,
        now: jiff::Timestamp,
    ) -> anyhow::Result<Self> {
        let now = json!(now);
        let info = Info {
            status: if latest.is_some() { Status::PendingUpgrade } else { Status::PendingInstall },
            description: DESCRIPTION.to_owned(),
            first_deployed: latest.map_or_else(|| now.clone(), |latest| latest.info.first_deployed.clone()),
            other: Map::from_iter([("last_deployed".to_owned(), now)]),
        };
        // With `apply_method`, Helm 4 goes on using server-side apply for this release.
        let other = [("namespace", RELEASE_NAMESPACE), ("apply_method", "ssa")];
        Ok(Self {
            name: release.to_owned(),
            revision: latest.map_or(1, |latest| latest.revision.saturating_add(1)),
            info,
            chart: chart.to_record()?,
            values: values.as_object().cloned(),
            manifest: manifest.text(),
            hooks: manifest.hook_records(),
            other: other.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect(),
        })
    }

    pub fn from_secret(secret: &Object) -> anyhow::Result<Self> {
        let decode = || {
            let ByteString(text) = ByteString::deserialize(&secret.data["data"]["release"])?;
            let mut json = Vec::new();
            GzDecoder::new(&*BASE64_STANDARD.decode(text)?).take(MAX_RECORD_BYTES).read_to_end(&mut json)?;
            ensure!((json.len() as u64) < MAX_RECORD_BYTES, "it is larger than 32 MiB");
            Ok(serde_json::from_slice(&json)?)
        };
        decode().with_context(|| format!("cannot read Helm's record {RELEASE_NAMESPACE}/{}", secret.name_any()))
    }

    pub fn namespace(&self) -> &str {
        self.other.get("namespace").and_then(Value::as_str).unwrap_or(RELEASE_NAMESPACE)
    }

    /// What names this release on Helm's command line, quoted for a shell.
    pub fn helm_arguments(&self, cluster: &Target) -> String {
        let flags = cluster.helm_flags();
        let words = [&self.name, "--namespace", self.namespace()].into_iter().chain(flags.iter().map(String::as_str));
        shlex::try_join(words).unwrap_or_else(|_| "RELEASE".to_owned())
    }

    pub fn secret_name(&self) -> String {
        format!("sh.helm.release.v1.{}.v{}", self.name, self.revision)
    }

    /// Helm copies labels that it does not know to each later revision, so [`MADE_BY_BIND`] outlives `helm upgrade`.
    pub fn to_secret(&self) -> anyhow::Result<Value> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&serde_json::to_vec(self)?)?;
        let release = ByteString(BASE64_STANDARD.encode(gzip.finish()?).into_bytes());
        let labels = json!({
            "owner": "helm", "name": self.name, "version": self.revision.to_string(), "status": self.info.status,
            MADE_BY_BIND: "true",
        });
        Ok(json!({
            "metadata": { "name": self.secret_name(), "labels": labels },
            "type": "helm.sh/release.v1",
            "data": { "release": release },
        }))
    }

    pub fn with_status(&self, status: Status) -> Self {
        Self { info: Info { status, ..self.info.clone() }, ..self.clone() }
    }

    pub fn is_written_by_bind(&self) -> bool {
        self.info.description == DESCRIPTION
    }

    pub fn chart_version(&self) -> &str {
        self.chart["metadata"]["version"].as_str().unwrap_or_default()
    }

    pub fn values(&self) -> Value {
        self.values.clone().unwrap_or_default().into()
    }

    pub fn manifest(&self) -> anyhow::Result<Manifest> {
        Manifest::from_record(&self.manifest, &self.hooks)
    }

    /// Whether both revisions install the same thing.
    pub fn is_equivalent(&self, other: &Self) -> anyhow::Result<bool> {
        Ok(self.chart_version() == other.chart_version()
            && self.values() == other.values()
            && self.manifest()?.is_equivalent(&other.manifest()?))
    }
}

#[cfg(test)]
impl Record {
    pub fn example(revision: u32, status: Status, chart_version: &str, by_bind: bool) -> Self {
        let info = json!({ "status": status, "description": if by_bind { DESCRIPTION } else { "" }, "notes": "kept" });
        let chart = json!({ "metadata": { "version": chart_version } });
        Self::deserialize(json!({ "name": "kubeocean", "version": revision, "info": info, "chart": chart })).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_status_keeps_the_fields_that_helm_wrote() {
        let secret = Record::example(3, Status::Deployed, "0.2.0", false).with_status(Status::Superseded).to_secret();
        let secret: Object = serde_json::from_value(secret.unwrap()).unwrap();
        assert_eq!(
            (&*secret.name_any(), &*secret.labels()["status"]),
            ("sh.helm.release.v1.kubeocean.v3", "superseded")
        );
        let info = json!(Record::from_secret(&secret).unwrap().info);
        assert_eq!([&info["status"], &info["notes"]], ["superseded", "kept"]);
    }

    #[test]
    fn a_damaged_record_is_named() {
        let secret = serde_json::from_value(json!({ "metadata": { "name": "r" }, "data": { "release": "YQ==" } }));
        let error = Record::from_secret(&secret.unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "cannot read Helm's record default/r");
    }
}
