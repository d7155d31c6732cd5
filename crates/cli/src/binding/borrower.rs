//! Which release of the worker chart serves a binding: the first, or one for a further borrower.

use anyhow::{bail, ensure};
use kubeocean_api::{ResourceLeasingPolicy, names::MOUNT_NAMESPACE, policy::feature};
use kubeocean_runtime::Binding;
use kubeocean_translate::json;

use super::release::{Chart, Installation, Installer, minor_version};
use crate::{
    cluster::Cluster,
    mounts::{self, Mount},
    output::progress,
};

/// From this version of Kubernetes 1, admission policies keep borrowers apart.
const SHARING_SINCE: u32 = 30;
/// Helm's limit on a release's name.
pub const LONGEST_NAME: usize = 53;

/// The release that has this mount namespace. Without one, it is the first.
pub async fn release_of<'a>(worker: &'a Cluster, namespace: Option<&str>) -> anyhow::Result<Installation<'a>> {
    if let Some(namespace) = namespace.filter(|namespace| *namespace != MOUNT_NAMESPACE) {
        let further = Installation::read_further(worker, namespace).await?;
        if further.installer != Installer::Nobody && further.names().namespace == namespace {
            return Ok(further);
        }
    }
    Installation::read(worker, Chart::Worker).await
}

/// The mount namespace that `bind` gives a further borrower.
pub fn namespace_for(binding_name: &str) -> String {
    let name = format!("{MOUNT_NAMESPACE}-{}", binding_name.replace('.', "-"));
    format!("{name:.LONGEST_NAME$}").trim_end_matches('-').to_owned()
}

/// The release for the binding `name`, which need not exist. `bindings` are all those of its computing cluster.
pub async fn choose<'a>(
    worker: &'a Cluster,
    name: &str,
    asked_namespace: Option<&str>,
    bindings: &[Binding],
) -> anyhow::Result<Installation<'a>> {
    let mounts = mounts::list(worker).await?;
    let bound = bindings.iter().find(|binding| binding.name() == name).map(|binding| binding.0.spec.mount_namespace());
    let reserved = mounts.iter().find(|mount| mount.borrower() == Some(name)).map(|mount| mount.namespace.as_str());
    let settled = bound.or(reserved);
    if let (Some(settled), Some(asked)) = (settled, asked_namespace) {
        ensure!(
            settled == asked,
            "the borrower {name} has the mount namespace {settled} already: for another borrower, choose another --name"
        );
    }
    let first = mounts.iter().find(|mount| !mount.is_further);
    let namespace = match (settled.or(asked_namespace), first) {
        (Some(namespace), _) if mounts.iter().any(|mount| mount.namespace == namespace) => {
            return release_of(worker, Some(namespace)).await;
        }
        // A binding whose release is gone gets it back, and one that a further borrower had is named after its namespace.
        (Some(namespace), _) if asked_namespace.is_none() && !namespace.starts_with(&format!("{MOUNT_NAMESPACE}-")) => {
            None
        }
        (Some(namespace), _) => Some(namespace.to_owned()).filter(|namespace| namespace != MOUNT_NAMESPACE),
        (None, Some(first)) if first.borrower().is_some() => {
            refuse_second_binding(&mounts, name, bindings)?;
            Some(namespace_for(name))
        }
        (None, Some(first)) if first.anchor.is_none() => {
            refuse_stopped_borrowers_release(worker, first, name).await?;
            None
        }
        (None, _) => None,
    };
    let Some(namespace) = namespace else { return Installation::read(worker, Chart::Worker).await };
    check_sharing(worker, &mounts).await?;
    if !mounts.is_empty() {
        progress(&format!(
            "The worker has another borrower, so {name} gets a release of its own, with the mount namespace {namespace}."
        ));
    }
    Installation::read_further(worker, &namespace).await
}

/// Installing it again would undo the owner's stop switch, and hand out a credential that its borrower still holds.
async fn refuse_stopped_borrowers_release(worker: &Cluster, first: &Mount, name: &str) -> anyhow::Result<()> {
    let (policies, namespace) = (worker.list_if_allowed::<ResourceLeasingPolicy>("").await?, &first.namespace);
    let Some(other) = mounts::reported_borrower(&policies, namespace).filter(|other| *other != name) else {
        return Ok(());
    };
    bail!(
        "the owner has stopped lending to {other}, whose credential is for the namespace {namespace}. To add {name} beside it, \
         add --mount-namespace {}. To replace it, add --mount-namespace {namespace}",
        namespace_for(name)
    )
}

/// Without a binding or an anchor, only the policies tell whose the release with this namespace is.
pub async fn refuse_anothers_release(worker: &Cluster, namespace: &str, name: Option<&str>) -> anyhow::Result<()> {
    let policies = worker.list_if_allowed::<ResourceLeasingPolicy>("").await?;
    let Some(other) = mounts::reported_borrower(&policies, namespace).filter(|other| Some(*other) != name) else {
        return Ok(());
    };
    let is_alone = policies.iter().all(|policy| json::text(&policy.data["spec"]["cluster"]).trim() == other);
    ensure!(
        is_alone,
        "nothing was removed: the only release that fits is the borrower {other}'s. To remove that, name it"
    );
    Ok(())
}

/// Binding one worker twice from one cluster is more often a mistyped ID than a wish.
fn refuse_second_binding(mounts: &[Mount], name: &str, bindings: &[Binding]) -> anyhow::Result<()> {
    let serves = |binding: &&Binding| {
        mounts.iter().filter_map(|it| it.anchor.as_ref()).any(|anchor| anchor.serves(binding.uid()))
    };
    let Some(other) = bindings.iter().find(serves) else { return Ok(()) };
    bail!(
        "the worker already serves another ClusterBinding of this cluster, {}. To add a second, add --mount-namespace {}",
        other.name(),
        namespace_for(name)
    )
}

/// An earlier syncer would take the newcomer's share, and overwrite its policy's status.
async fn check_sharing(worker: &Cluster, mounts: &[Mount]) -> anyhow::Result<()> {
    let version = worker.client.apiserver_version().await?.git_version;
    ensure!(
        minor_version(&version).is_some_and(|minor| minor >= SHARING_SINCE),
        "a further borrower needs Kubernetes 1.{SHARING_SINCE} or later in the worker, which has {version}"
    );
    let policies = worker.list::<ResourceLeasingPolicy>("", "").await?;
    for mount in mounts.iter().filter(|mount| mount.anchor.is_some()) {
        let namespace = &mount.namespace;
        ensure!(
            mount.release.has_calendar,
            "before the worker can have a further borrower, upgrade its chart's release for {namespace}"
        );
        let own = policies
            .iter()
            .filter(|policy| Some(json::text(&policy.data["spec"]["cluster"]).trim()) == mount.claimant());
        let mut statuses = own.map(|policy| &policy.data["status"]).filter(|status| status["phase"].is_string());
        ensure!(
            statuses.all(|status| json::items(&status["features"]).any(|declared| declared == feature::SHARING)),
            "before the worker can have a further borrower, the one in {namespace} must upgrade kubeocean"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bindings_name_gives_a_name_for_a_namespace_and_a_release() {
        assert_eq!(namespace_for("team.b"), "kubeocean-worker-team-b");
        assert_eq!(namespace_for(&format!("{}-rest", "a".repeat(35))), format!("kubeocean-worker-{}", "a".repeat(35)));
    }
}
