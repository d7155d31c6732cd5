//! Running `helm template`, which needs no cluster and so gets no credential.

use std::{fs, io, path::Path};

use base64::prelude::*;
use kubeocean_translate::json;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::{RELEASE_NAMESPACE, chart::Chart, manifest::Manifest, values::Overrides};

/// The name of the values file that Helm reads first.
const BASE_VALUES: &str = "base-values.json";

#[derive(Debug, thiserror::Error)]
pub enum HelmError {
    #[error("chart values other than --image need Helm 3 or 4, and there is no helm on PATH")]
    NotInstalled,
    #[error("{0}")]
    Refused(String),
    #[error("cannot run helm")]
    Io(#[from] io::Error),
    #[error("cannot read what helm printed: {0:#}")]
    Unreadable(anyhow::Error),
}

/// `base` with the overrides merged in. Helm does the merging, so `--set` and `--values` mean just what they do there.
pub async fn merge_values(base: &Value, overrides: &Overrides) -> Result<Value, HelmError> {
    let folder = prepare(base)?;
    // This chart has no defaults, so it prints only the values that it is given.
    fs::create_dir_all(folder.path().join("chart/templates"))?;
    fs::write(folder.path().join("chart/Chart.yaml"), "apiVersion: v2\nname: values\nversion: 0.0.0\n")?;
    fs::write(folder.path().join("chart/templates/values.yaml"), "values: '{{ toJson .Values | b64enc }}'\n")?;

    // Helm gets copies, because it cannot read UTF-16, splits a path at commas, and fetches one that looks like a URL.
    let copy_name = |index: usize| format!("values-{index}.yaml");
    let mut arguments = Vec::new();
    for (index, file) in overrides.files.iter().enumerate() {
        fs::write(folder.path().join(copy_name(index)), &file.text)?;
        arguments.push(format!("--values={}", copy_name(index)));
    }
    arguments.extend(overrides.settings.iter().map(|setting| format!("--set={setting}")));

    let printed = match template(folder.path(), "values", &arguments).await {
        Err(HelmError::Refused(message)) => {
            let rename = |message: String, (index, file): (usize, &crate::input::File)| {
                message.replace(&copy_name(index), &file.name)
            };
            return Err(HelmError::Refused(overrides.files.iter().enumerate().fold(message, rename)));
        }
        printed => printed?,
    };
    let read = || {
        let document: Value = serde_saphyr::from_str(&printed)?;
        anyhow::Ok(serde_json::from_slice(&BASE64_STANDARD.decode(json::text(&document["values"]))?)?)
    };
    read().map_err(HelmError::Unreadable)
}

/// Renders a chart, which also checks the values against its schema.
pub async fn render(
    chart: Chart,
    release: &str,
    values: &Value,
    kubernetes_version: &str,
) -> Result<Manifest, HelmError> {
    let folder = prepare(values)?;
    chart.extract(&folder.path().join("chart"))?;
    // The chart has its uninstall hook only for a cluster that is known to serve Jobs.
    let arguments = [format!("--kube-version={kubernetes_version}"), "--api-versions=batch/v1/Job".to_owned()];
    let printed = template(folder.path(), release, &arguments).await?;
    Manifest::parse(&printed).map_err(HelmError::Unreadable)
}

/// A folder with the values in it. Only this user can read it, since values can hold secrets.
fn prepare(values: &Value) -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix("kubeocean-").tempdir()?;
    fs::write(folder.path().join(BASE_VALUES), values.to_string())?;
    Ok(folder)
}

async fn template(folder: &Path, release: &str, arguments: &[String]) -> Result<String, HelmError> {
    let mut helm = Command::new("helm");
    helm.current_dir(folder).args(["template", release, "./chart", "--namespace", RELEASE_NAMESPACE]);
    let output = match helm.args(["--values", BASE_VALUES]).args(arguments).output().await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(HelmError::NotInstalled),
        output => output?,
    };
    if !output.status.success() {
        let printed = String::from_utf8_lossy(&output.stderr);
        let message = printed.split_once("Error: ").map_or(&*printed, |(_warnings, error)| error);
        // Helm's closing advice names a flag that bind does not have.
        let message = message.split("\n\nUse --debug").next().unwrap_or_default().trim();
        return Err(HelmError::Refused(format!("helm ended with {}: {message}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
