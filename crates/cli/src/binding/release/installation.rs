//! What a cluster has of one chart, and removing it.

use k8s_openapi::api::{
    core::v1::{Secret, ServiceAccount},
    rbac::v1::ClusterRole,
    scheduling::v1::PriorityClass,
};
use kube::ResourceExt;
use kubeocean_api::names::{PRIORITY_CLASS, WORKER_CHART_SELECTOR};
use kubeocean_runtime::{DeleteParams, Object, Objects};
use serde_json::{Value, json};

use super::{
    RELEASE_NAMESPACE,
    chart::Chart,
    manifest::{Manifest, ObjectId, annotation, is_kept},
    object,
    record::{Record, Status},
    values::{Names, SimpleValues},
};
use crate::{binding::MADE_BY_BIND, cluster::Cluster, mounts};

const RELEASE_NAME_ANNOTATION: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE_ANNOTATION: &str = "meta.helm.sh/release-namespace";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Installer {
    /// The chart is not installed.
    Nobody,
    /// `bind` made the release. Helm may have upgraded it since.
    Bind,
    /// An earlier `bind` applied the chart's defaults, and wrote no release record.
    BindWithoutRelease,
    /// Helm or another tool installed the chart, and remains in charge of it.
    Other,
}

pub struct Installation<'a> {
    pub cluster: &'a Cluster,
    pub chart: Chart,
    /// The name that `bind` gives the release.
    pub release: String,
    /// Whether it is the worker chart's release for a further borrower.
    pub is_further: bool,
    pub installer: Installer,
    /// Oldest first. Empty for [`Installer::Other`], whose records are never changed.
    pub(super) history: Vec<Record>,
    /// For [`Installer::Other`], the deployed revision, if Helm installed it and its record can be read.
    foreign: Option<Record>,
    names: Names,
}

impl<'a> Installation<'a> {
    /// The computing chart's release, or the worker chart's first.
    pub async fn read(cluster: &'a Cluster, chart: Chart) -> anyhow::Result<Self> {
        Self::read_release(cluster, chart, None, witness(cluster, chart).await?).await
    }

    /// The release of the further borrower with this mount namespace.
    pub async fn read_further(worker: &'a Cluster, namespace: &str) -> anyhow::Result<Self> {
        let witness = worker.get::<PriorityClass>("", &format!("{PRIORITY_CLASS}-{namespace}")).await?;
        Self::read_release(worker, Chart::Worker, Some(namespace), witness).await
    }

    async fn read_release(
        cluster: &'a Cluster,
        chart: Chart,
        further: Option<&str>,
        witness: Option<Object>,
    ) -> anyhow::Result<Self> {
        let release = further.unwrap_or(chart.name()).to_owned();
        let secrets = cluster.list::<Secret>("", &format!("owner=helm,name={release}")).await?;
        let (installer, is_further) = (installer(&secrets, witness.as_ref()), further.is_some());
        let names = Names::of(chart, &json!({ "namespace": { "name": further } }));
        let mut installation =
            Self { cluster, chart, release, is_further, installer, history: Vec::new(), foreign: None, names };
        if installer == Installer::Other {
            installation.foreign = foreign_record(cluster, secrets, witness.as_ref()).await?;
        } else {
            installation.history = secrets.iter().map(Record::from_secret).collect::<anyhow::Result<_>>()?;
            installation.history.sort_by_key(|record| record.revision);
        }
        if let Some(record) = installation.deployed() {
            installation.names = Names::of(chart, &record.values());
        } else if (installer, chart) == (Installer::Other, Chart::Worker)
            && let Some(names) = borrowers_account(cluster, further).await?
        {
            installation.names = names;
        }
        Ok(installation)
    }

    /// The revisions whose objects may be in the cluster: the last one that was deployed, and any attempts after it.
    pub(super) fn live_revisions(&self) -> &[Record] {
        if self.installer != Installer::Bind {
            return &[];
        }
        live_revisions(&self.history)
    }

    /// The revision whose values an upgrade starts from.
    pub(super) fn current(&self) -> Option<&Record> {
        let revisions = self.live_revisions();
        revisions.first().filter(|first| has_been_deployed(first)).or(revisions.last())
    }

    /// The revision that is in the cluster, whoever installed it.
    pub(super) fn deployed(&self) -> Option<&Record> {
        self.current().or(self.foreign.as_ref())
    }

    pub fn names(&self) -> Names {
        self.names.clone()
    }

    /// The command that removes it, if it is a Helm release.
    pub fn uninstall_command(&self) -> Option<String> {
        self.deployed().map(|record| format!("helm uninstall {}", record.helm_arguments(&self.cluster.target)))
    }

    pub(super) fn records(&self) -> Objects {
        self.cluster.objects::<Secret>(RELEASE_NAMESPACE)
    }

    /// The objects of the live revisions, in the order to install. An object can be there more than once.
    pub(super) fn recorded_objects(&self) -> anyhow::Result<Vec<Value>> {
        let mut objects = Vec::new();
        for record in self.live_revisions() {
            objects.extend(record.manifest()?.objects().cloned());
        }
        Ok(objects)
    }

    /// The object with the label and annotations by which Helm knows that it belongs to this release.
    pub(super) fn with_ownership(&self, object: &Value) -> Value {
        let (name, namespace) = match &self.foreign {
            Some(record) => (record.name.as_str(), record.namespace()),
            None => (self.release.as_str(), RELEASE_NAMESPACE),
        };
        let mut object = object.clone();
        let metadata = &mut object["metadata"];
        metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
        metadata["annotations"][RELEASE_NAME_ANNOTATION] = name.into();
        metadata["annotations"][RELEASE_NAMESPACE_ANNOTATION] = namespace.into();
        object
    }

    pub(super) fn owns(&self, live: &Value) -> bool {
        annotation(live, RELEASE_NAME_ANNOTATION) == self.release
            && annotation(live, RELEASE_NAMESPACE_ANNOTATION) == RELEASE_NAMESPACE
    }

    pub(super) async fn set_status(&self, record: &Record, status: Status) -> anyhow::Result<()> {
        self.records().patch(&record.secret_name(), &record.with_status(status).to_secret()?).await?;
        Ok(())
    }

    pub(super) async fn delete_record(&self, record: &Record) -> anyhow::Result<()> {
        let name = record.secret_name();
        if let Some(uid) = self.records().get(&name).await?.and_then(|secret| secret.uid()) {
            self.records().delete(&name, &uid, DeleteParams::default()).await?;
        }
        Ok(())
    }

    /// Deletes the installation's objects, but for those that Helm keeps and those that `should_stay`. One that
    /// cannot be deleted does not stop the others.
    pub(super) async fn delete_objects(&self, should_stay: impl Fn(&ObjectId) -> bool) -> anyhow::Result<()> {
        let recorded = self.recorded_objects()?;
        // The defaults are what an installation without a release consists of.
        let defaults =
            if self.is_further { Manifest::default() } else { self.chart.render_defaults(&SimpleValues::default())? };
        let (mut seen, mut outcome) = (Vec::new(), Ok(()));
        for candidate in recorded.iter().rev().chain(defaults.objects().rev()) {
            let id = ObjectId::of(candidate);
            if seen.contains(&id) {
                continue;
            }
            seen.push(id.clone());
            if is_kept(candidate) || should_stay(&id) {
                continue;
            }
            outcome = outcome.and(self.delete_if_ours(candidate, recorded.contains(candidate)).await);
        }
        outcome
    }

    async fn delete_if_ours(&self, object: &Value, is_recorded: bool) -> anyhow::Result<()> {
        let Some(live) = object::get(self.cluster, object).await? else { return Ok(()) };
        let is_ours = is_recorded && self.owns(&live) || is_made_by_bind(&live);
        if is_ours && !is_kept(&live) {
            object::delete(self.cluster, &live).await?;
        }
        Ok(())
    }

    /// Does what `helm uninstall --no-hooks` does. The caller has checked what the hook would: that no binding is left.
    pub async fn remove(&self) -> anyhow::Result<()> {
        if let Some(latest) = self.live_revisions().last() {
            self.set_status(latest, Status::Uninstalling).await?;
        }
        self.delete_objects(|_| false).await?;
        // The newest record goes last, so that an interrupted removal can be finished.
        for record in &self.history {
            self.delete_record(record).await?;
        }
        Ok(())
    }
}

pub(super) fn is_made_by_bind(live: &Value) -> bool {
    !annotation(live, MADE_BY_BIND).is_empty()
}

/// Without a record, one object stands for the chart: one that is made early and removed late.
async fn witness(cluster: &Cluster, chart: Chart) -> anyhow::Result<Option<Object>> {
    if chart == Chart::Computing {
        return cluster.get::<ClusterRole>("", "kubeocean-manager").await;
    }
    // The PriorityClass outlives the mount namespace. The Go kubeocean's chart has only the ServiceAccount.
    let classes = cluster.list::<PriorityClass>("", WORKER_CHART_SELECTOR).await?;
    if let Some(class) = classes.into_iter().find(|class| class.name_any() == PRIORITY_CLASS) {
        return Ok(Some(class));
    }
    let defaults = Names::of(chart, &Value::Null);
    cluster.get::<ServiceAccount>(&defaults.namespace, &defaults.service_account).await
}

/// The deployed revision of a release that `bind` did not make. The witness says what that release is called.
async fn foreign_record(
    cluster: &Cluster,
    mut secrets: Vec<Object>,
    witness: Option<&Object>,
) -> anyhow::Result<Option<Record>> {
    let annotated = |key| witness?.annotations().get(key);
    if let (Some(name), Some(namespace)) = (annotated(RELEASE_NAME_ANNOTATION), annotated(RELEASE_NAMESPACE_ANNOTATION))
    {
        secrets = cluster.list::<Secret>(namespace, &format!("owner=helm,name={name}")).await?;
    }
    let records = secrets.iter().filter_map(|secret| Record::from_secret(secret).ok());
    Ok(records.filter(has_been_deployed).max_by_key(|record| record.revision))
}

/// The names that a worker chart was rendered with, as its ClusterRoleBinding shows them.
async fn borrowers_account(worker: &Cluster, further: Option<&str>) -> anyhow::Result<Option<Names>> {
    let account = match further {
        Some(wanted) => mounts::accounts(worker).await?.into_iter().find(|(namespace, _)| namespace == wanted),
        None => {
            let classes = worker.list::<PriorityClass>("", WORKER_CHART_SELECTOR).await?;
            mounts::first_account(worker, &classes.iter().filter_map(mounts::further_namespace).collect()).await?
        }
    };
    Ok(account.map(|(namespace, service_account)| Names { namespace, service_account }))
}

fn installer(records: &[Object], witness: Option<&Object>) -> Installer {
    if records.iter().any(|record| record.namespace().as_deref() != Some(RELEASE_NAMESPACE)) {
        return Installer::Other;
    }
    let label = |record: &Object, key: &str| record.labels().get(key).cloned().unwrap_or_default();
    let latest = records.iter().max_by_key(|record| label(record, "version").parse::<u32>().ok());
    // `helm uninstall --keep-history` leaves records of a release that is gone.
    let latest = latest.filter(|record| json!(Status::Uninstalled) != label(record, "status"));
    match (latest, witness) {
        (Some(record), _) if record.labels().contains_key(MADE_BY_BIND) => Installer::Bind,
        (None, Some(witness)) if witness.annotations().contains_key(MADE_BY_BIND) => Installer::BindWithoutRelease,
        (None, None) => Installer::Nobody,
        _ => Installer::Other,
    }
}

/// A `helm uninstall` that the chart's hook refuses leaves the deployed revision as `uninstalling`.
fn has_been_deployed(record: &Record) -> bool {
    matches!(record.info.status, Status::Deployed | Status::Uninstalling)
}

fn live_revisions(history: &[Record]) -> &[Record] {
    let after = history.iter().rposition(|record| record.info.status == Status::Uninstalled);
    let installed = &history[after.map_or(0, |position| position + 1)..];
    let deployed = installed.iter().rposition(|record| record.info.status == Status::Deployed);
    &installed[deployed.or_else(|| installed.iter().rposition(has_been_deployed)).unwrap_or(0)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_record_decides_who_installed_the_chart() {
        let object = |metadata: Value| serde_json::from_value::<Object>(json!({ "metadata": metadata })).unwrap();
        let record = |namespace: &str, version: &str, status: &str, mark: &str| {
            object(json!({ "namespace": namespace, "labels": { "version": version, "status": status, mark: "true" } }))
        };
        let (marked, unmarked) = (object(json!({ "annotations": { MADE_BY_BIND: "true" } })), object(json!({})));
        let by_bind = record("default", "9", "superseded", MADE_BY_BIND);
        for (records, witness, expected) in [
            (vec![], None, Installer::Nobody),
            (vec![], Some(&marked), Installer::BindWithoutRelease),
            (vec![], Some(&unmarked), Installer::Other),
            (vec![by_bind.clone()], None, Installer::Bind),
            (vec![by_bind.clone()], Some(&unmarked), Installer::Bind),
            (vec![by_bind.clone(), record("default", "10", "deployed", "other")], Some(&marked), Installer::Other),
            (vec![by_bind, record("default", "10", "uninstalled", MADE_BY_BIND)], None, Installer::Nobody),
            (vec![record("platform", "1", "deployed", MADE_BY_BIND)], None, Installer::Other),
        ] {
            assert_eq!(installer(&records, witness), expected);
        }
    }

    #[test]
    fn live_revisions_start_at_the_last_one_deployed() {
        use Status::*;
        for (statuses, expected) in [
            (vec![Superseded, Deployed, Failed, PendingUpgrade], vec![2, 3, 4]),
            (vec![Superseded, Uninstalling], vec![2]),
            (vec![Deployed, Uninstalling], vec![1, 2]),
            (vec![Failed, Failed], vec![1, 2]),
            (vec![Superseded, Uninstalled, PendingUpgrade], vec![3]),
        ] {
            let history: Vec<_> =
                statuses.iter().zip(1..).map(|(status, number)| Record::example(number, *status, "", true)).collect();
            assert_eq!(live_revisions(&history).iter().map(|record| record.revision).collect::<Vec<_>>(), expected);
        }
    }
}
