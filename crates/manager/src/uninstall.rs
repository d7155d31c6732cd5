//! The chart's check before `helm uninstall`.

use anyhow::ensure;
use kube::{ResourceExt, api::ListParams};
use kubeocean_api::ClusterBinding;
use kubeocean_runtime::{Objects, client};

/// Fails while bindings exist. Without kubeocean's servers, nothing would ever stop their leased pods.
pub async fn check() -> anyhow::Result<()> {
    let bindings =
        match Objects::of::<ClusterBinding>(&client::home(None, None).await?).list(&ListParams::default()).await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
    let names = bindings.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(" ");
    ensure!(
        names.is_empty(),
        "kubeocean cannot be uninstalled while ClusterBindings exist. First run: kubectl delete clusterbinding {names}"
    );
    Ok(())
}
