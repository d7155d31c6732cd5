//! The files that a pod's local processes see: its volumes and its kubeconfig.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{ConfigMap, KeyToPath, Pod, Secret, ServiceAccount, Volume};
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::fs;
use tokio::sync::Mutex;

use crate::cluster::Cluster;
use crate::status::Placement;

/// The token is not renewed, so it lasts as long as the lab's certificates. It still dies with its pod.
const TOKEN_SECONDS: u64 = 365 * 24 * 3600;

type Files = BTreeMap<String, Vec<u8>>;

pub struct Sandbox {
    pub cluster: Arc<Cluster>,
    pub pod: Arc<Pod>,
    pub placement: Placement,
    /// What has been written below `volumes()`, by volume.
    written: Mutex<BTreeMap<String, Files>>,
}

/// A pod's own folder. Its logs stay there after it has gone.
pub fn folder(cluster: &Cluster, pod: &Pod) -> PathBuf {
    let (namespace, uid) = (pod.namespace().unwrap_or_default(), pod.uid().unwrap_or_default());
    cluster.pods_folder.join(format!("{namespace}_{:.100}_{uid}", pod.name_any()))
}

impl Sandbox {
    pub fn new(cluster: Arc<Cluster>, pod: Arc<Pod>, placement: Placement) -> Self {
        Self { cluster, pod, placement, written: Mutex::default() }
    }

    pub fn volumes(&self) -> PathBuf {
        folder(&self.cluster, &self.pod).join("volumes")
    }

    fn namespace(&self) -> &str {
        self.pod.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Writes a kubeconfig with a token of the pod's own ServiceAccount, and returns its path.
    pub async fn write_kubeconfig(&self) -> Result<PathBuf> {
        let account = self.pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref()).unwrap_or("default");
        let request: TokenRequest = serde_json::from_value(json!({"spec": {
            "audiences": [],
            "expirationSeconds": TOKEN_SECONDS,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": self.pod.name_any(), "uid": self.pod.uid()},
        }}))?;
        let answer = Api::<ServiceAccount>::namespaced(self.cluster.client.clone(), self.namespace())
            .create_token_request(account, &PostParams::default(), &request)
            .await
            .with_context(|| format!("requesting a token of the ServiceAccount {account}"))?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": self.cluster.server, "certificate-authority": self.cluster.ca}}],
            "users": [{"name": account, "user": {"token": answer.status.context("no token was issued")?.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": account, "namespace": self.namespace()}}],
            "current-context": "lab",
        });
        // No volume can have this name.
        let path = self.volumes().join(".kubeconfig");
        let _one_writer = self.written.lock().await;
        replace_file(&path, kubeconfig.to_string().as_bytes()).await?;
        Ok(path)
    }

    /// Brings the volumes' folders up to date with their ConfigMaps and Secrets.
    pub async fn write_volumes(&self) -> Result<()> {
        let mut written = self.written.lock().await;
        for volume in self.pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()) {
            let files = self.files_of(volume).await.with_context(|| format!("volume {}", volume.name))?;
            let folder = self.volumes().join(&volume.name);
            fs::create_dir_all(&folder).await?;
            let old = written.entry(volume.name.clone()).or_default();
            for (path, content) in files.iter().filter(|(path, content)| old.get(*path) != Some(content)) {
                replace_file(&folder.join(path), content).await?;
            }
            for path in old.keys().filter(|path| !files.contains_key(*path)) {
                fs::remove_file(folder.join(path)).await.ok();
            }
            *old = files;
        }
        Ok(())
    }

    pub async fn remove_volumes(&self) {
        if !self.written.lock().await.is_empty() {
            fs::remove_dir_all(self.volumes()).await.ok();
        }
    }

    async fn files_of(&self, volume: &Volume) -> Result<Files> {
        let client = self.cluster.client.clone();
        if let Some(source) = &volume.config_map {
            let found = Api::<ConfigMap>::namespaced(client, self.namespace()).get_opt(&source.name).await?;
            let data = found.map(|map| {
                let text = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
                text.chain(map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0))).collect()
            });
            project(data, source.items.as_deref(), source.optional)
                .with_context(|| format!("ConfigMap {}", source.name))
        } else if let Some(source) = &volume.secret {
            let name = source.secret_name.as_deref().unwrap_or_default();
            let found = Api::<Secret>::namespaced(client, self.namespace()).get_opt(name).await?;
            let data =
                found.map(|secret| secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect());
            project(data, source.items.as_deref(), source.optional).with_context(|| format!("Secret {name}"))
        } else if volume.empty_dir.is_some() || volume.name.starts_with("kube-api-access-") {
            // The kubeconfig stands in for the token volume that the API server adds.
            Ok(Files::new())
        } else {
            bail!("the simulator supports only configMap, secret and emptyDir volumes")
        }
    }
}

/// The files of a volume, given its object's data, if that object exists.
fn project(data: Option<Files>, items: Option<&[KeyToPath]>, optional: Option<bool>) -> Result<Files> {
    let optional = optional == Some(true);
    let data = data.or(optional.then(Files::new)).context("not found")?;
    let Some(items) = items else { return Ok(data) };
    let mut files = Files::new();
    for item in items {
        match data.get(&item.key) {
            Some(content) => drop(files.insert(item.path.clone(), content.clone())),
            None if optional => {}
            None => bail!("no key {}", item.key),
        }
    }
    Ok(files)
}

/// A reader sees the old content or the new, never half of it.
async fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let folder = path.parent().context("a file needs a folder")?;
    // Keys may not start with two dots.
    let draft = folder.join("..draft");
    fs::create_dir_all(folder).await?;
    fs::write(&draft, content).await?;
    Ok(fs::rename(draft, path).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(key: &str, path: &str) -> KeyToPath {
        KeyToPath { key: key.into(), path: path.into(), mode: None }
    }

    #[test]
    fn items_choose_and_rename_keys() {
        let data = Files::from([("a".into(), vec![1]), ("b".into(), vec![2])]);
        assert_eq!(project(Some(data.clone()), None, None).unwrap(), data);
        assert_eq!(project(Some(data), Some(&[item("b", "x/y")]), None).unwrap(), [("x/y".into(), vec![2])].into());
    }

    #[test]
    fn only_an_optional_volume_may_lack_its_object_or_key() {
        let items = [item("a", "a")];
        assert!(project(None, None, None).is_err());
        assert!(project(Some(Files::new()), Some(&items), Some(false)).is_err());
        assert!(project(None, Some(&items), Some(true)).unwrap().is_empty());
    }
}
