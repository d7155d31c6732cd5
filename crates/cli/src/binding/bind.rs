//! The whole tutorial in one command, which can be run again.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Secret},
};
use kube::ResourceExt;
use kubeocean_api::{ClusterBinding, names::MOUNT_NAMESPACE};
use kubeocean_runtime::credential::Credential;
use kubeocean_translate::{json, names::is_object_name};
use serde_json::{Value, json};

use super::chart::{self, Chart, DEFAULT_IMAGE, Installed, MADE_BY_BIND, SYSTEM};
use crate::{
    cluster::{Cluster, Target, WorkerTarget, as_json, condition, duration, wait_for},
    input::File,
    output::{progress, say},
    policy_file,
};

const API_VERSION: &str = "cloud.tencent.com/v1beta1";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A short name for the worker. Its nodes appear as vnode-ID-NODE
    #[arg(long, value_name = "ID", value_parser = cluster_id)]
    cluster_id: String,
    /// The ClusterBinding's name, which policies refer to [default: the policy's spec.cluster, else the ID]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    name: Option<String>,
    /// A policy to apply in the worker, or - for standard input. Without a policy nothing is lent
    #[arg(short = 'f', long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// The kubeocean image, as the computing cluster's nodes can pull it [default: the installed one, else the chart's]
    #[arg(long, value_name = "IMAGE", value_parser = image)]
    image: Option<String>,
    /// The worker's API server as pods of the computing cluster reach it [default: the stored one, else the context's]
    #[arg(long, value_name = "URL")]
    worker_server: Option<String>,
    /// Print what would be applied, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the binding to be Ready
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    worker: WorkerTarget,
}

fn object_name(text: &str) -> anyhow::Result<String> {
    ensure!(
        is_object_name(text) && text.len() <= 240,
        "use at most 240 lower-case letters, digits, inner dots and dashes"
    );
    Ok(text.to_owned())
}

fn cluster_id(text: &str) -> anyhow::Result<String> {
    ensure!(
        is_object_name(text) && !text.contains('.') && text.len() <= 24,
        "use at most 24 lower-case letters, digits and inner dashes"
    );
    Ok(text.to_owned())
}

/// It is written into YAML, so it may hold nothing that YAML would read.
fn image(text: &str) -> anyhow::Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "./:@_-".contains(c);
    ensure!(
        !text.is_empty() && text.chars().all(is_allowed),
        "expected a name such as registry.example/kubeocean:0.2.0"
    );
    Ok(text.to_owned())
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let policies = options.filename.as_ref().map_or(Ok(Vec::new()), |path| policy_file::read(&File::read(path)?))?;
    let lends_to = |policy: &Value| json::text(&policy["spec"]["cluster"]).trim().to_owned();
    let (worker, computing) =
        (options.worker.required(&options.target)?.connect().await?, options.target.connect().await?);
    let bindings = computing.bindings().await?;
    let present = bindings
        .iter()
        .find(|binding| binding.0.spec.cluster_id == options.cluster_id)
        .map(|binding| binding.name().to_owned());
    let name = options
        .name
        .clone()
        .or(present.clone())
        .or(policies.first().map(lends_to))
        .unwrap_or(options.cluster_id.clone());
    object_name(&name).with_context(|| format!("{name:?} cannot be a binding's name"))?;
    ensure!(
        present.as_ref().is_none_or(|present| *present == name),
        "the ClusterBinding {} already has that ID",
        present.unwrap_or_default()
    );
    ensure!(
        policies.iter().all(|policy| lends_to(policy) == name),
        "each policy's spec.cluster must be the binding's name, {name}"
    );
    ensure!(
        worker.identity().await? != computing.identity().await?,
        "both contexts lead to one cluster: name the computing cluster with --context"
    );
    let same = bindings.iter().find(|binding| binding.name() == name);
    if let Some(same) = same {
        // Its Secret would be overwritten with another cluster's credential.
        let is_same = same.0.spec.cluster_id == options.cluster_id && worker.may_serve(same).await?;
        ensure!(
            is_same,
            "the ClusterBinding {name} has another ID or another worker: choose another --name and --cluster-id"
        );
    }
    if let Some(claim) = worker.anchor(MOUNT_NAMESPACE).await?.and_then(|anchor| anchor.claim) {
        let is_its = same.is_some_and(|same| same.uid() == claim.binding_uid);
        ensure!(is_its, "the worker already serves another ClusterBinding, {}: unbind that first", claim.binding_name);
    }
    let stored = match same {
        Some(same) => Credential::from_secret(&computing.client, &same.0.spec.secret_ref).await.ok(),
        None => None,
    };

    let step = Step { dry_run: options.dry_run, patience: options.timeout };
    let image = match options.image {
        Some(image) => image,
        None => installed_image(&computing).await?.unwrap_or(DEFAULT_IMAGE.to_owned()),
    };
    step.install(&worker, Chart::Worker, &image).await?;
    step.install(&computing, Chart::Computing, &image).await?;
    let server = options.worker_server.as_deref().or(stored.as_ref().map(Credential::server)).unwrap_or(&worker.server);
    let credential = if options.dry_run {
        json!({ "kubeconfig": "(the worker's token)" })
    } else {
        credential(&worker, server).await?.to_secret_data()
    };
    step.apply(&computing, &binding_objects(&name, &options.cluster_id, credential), "kubeocean-bind").await?;
    let policies: Vec<_> = policies.iter().map(applicable).collect();
    step.apply(&worker, &policies, "kubeocean-bind").await?;
    if !options.dry_run {
        until_ready(&computing, &name, options.timeout).await?;
        say(&format!("The ClusterBinding {name} is Ready."));
        say(&if policies.is_empty() {
            format!("To lend nodes, the worker needs a ResourceLeasingPolicy with `cluster: {name}`.")
        } else {
            "`kubeocean status` shows what is lent.".to_owned()
        });
    }
    Ok(())
}

struct Step {
    dry_run: bool,
    patience: Duration,
}

impl Step {
    async fn install(&self, cluster: &Cluster, chart: Chart, image: &str) -> anyhow::Result<()> {
        if chart.installed(cluster).await? == Installed::Otherwise {
            progress(&format!(
                "The chart {} is already installed at {}, and is left as it is",
                chart.name(),
                cluster.server
            ));
            return Ok(());
        }
        if !self.dry_run {
            progress(&format!("Installing {} at {}", chart.name(), cluster.server));
        }
        let mut objects = chart.objects(image)?;
        for object in objects.iter_mut().filter(|object| object["kind"] == "Namespace") {
            // A namespace that someone else made stays theirs, so that `unbind` never deletes it.
            let present = cluster.get::<Namespace>("", json::text(&object["metadata"]["name"])).await?;
            if present.is_some_and(|present| {
                !present.annotations().contains_key(MADE_BY_BIND) && present.metadata.deletion_timestamp.is_none()
            }) {
                json::take(&mut object["metadata"]["annotations"], MADE_BY_BIND);
            }
        }
        // Under Helm's name, or a later `helm upgrade` would meet conflicts.
        self.apply(cluster, &objects, "helm").await
    }

    async fn apply(&self, cluster: &Cluster, objects: &[Value], manager: &str) -> anyhow::Result<()> {
        for object in objects {
            if self.dry_run {
                say(&format!("---\n# For {}\n{}", cluster.server, serde_saphyr::to_string(object)?));
            } else {
                wait_for("the cluster", self.patience, async || chart::apply(cluster, object, manager).await).await?;
            }
        }
        Ok(())
    }
}

async fn installed_image(computing: &Cluster) -> anyhow::Result<Option<String>> {
    let manager = computing.get::<Deployment>(SYSTEM, "kubeocean-manager").await?;
    Ok(manager
        .and_then(|manager| image(manager.data["spec"]["template"]["spec"]["containers"][0]["image"].as_str()?).ok()))
}

async fn credential(worker: &Cluster, server: &str) -> anyhow::Result<Credential> {
    let issued = async || {
        let secret = worker.get::<Secret>(MOUNT_NAMESPACE, "kubeocean-syncer").await?;
        let secret = secret.context(
            "the worker chart was installed with other names: use hack/kubeconfig.sh and write the binding yourself",
        )?;
        let token = serde_json::from_value(secret.data["data"]["token"].clone())
            .ok()
            .filter(|_| secret.data["data"]["token"].is_string());
        let read = |k8s_openapi::ByteString(token)| {
            (String::from_utf8_lossy(&token).into_owned(), secret.data["data"]["ca.crt"].clone())
        };
        Ok(token.map(read).ok_or("the worker has not issued it yet".to_owned()))
    };
    let (token, authority) = wait_for("the token", Duration::from_secs(60), issued).await?;
    let kubeconfig = json!({
        "clusters": [{ "name": "worker", "cluster": { "server": server, "certificate-authority-data": authority, "tls-server-name": worker.tls_server_name } }],
        "users": [{ "name": "syncer", "user": { "token": token } }],
        "contexts": [{ "name": "worker", "context": { "cluster": "worker", "user": "syncer" } }],
    });
    Credential::parse(kubeconfig.to_string().as_bytes()).context("check --worker-server")
}

fn binding_objects(name: &str, cluster_id: &str, credential: Value) -> [Value; 2] {
    let secret = json!({ "name": format!("{name}-kubeconfig"), "namespace": SYSTEM });
    let mut metadata = secret.clone();
    metadata["annotations"] = json!({ MADE_BY_BIND: "true" });
    let spec = json!({ "clusterID": cluster_id, "mountNamespace": MOUNT_NAMESPACE, "secretRef": secret });
    [
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": credential }),
        json!({ "apiVersion": API_VERSION, "kind": "ClusterBinding", "metadata": { "name": name }, "spec": spec }),
    ]
}

/// Without what an exported policy carries of its old cluster.
fn applicable(policy: &Value) -> Value {
    let metadata: Value =
        ["name", "labels", "annotations"].map(|field| (field, policy["metadata"][field].clone())).into_iter().collect();
    policy_file::without_nulls(
        &json!({ "apiVersion": API_VERSION, "kind": policy_file::KIND, "metadata": metadata, "spec": policy["spec"] }),
    )
}

async fn is_rolled_out(computing: &Cluster) -> anyhow::Result<bool> {
    let managers = computing.list::<Deployment>("", "control-plane=kubeocean-manager").await?;
    Ok(managers.iter().map(as_json).all(|manager| {
        let (status, wanted) = (&manager["status"], &manager["spec"]["replicas"]);
        let counts = ["replicas", "updatedReplicas", "readyReplicas"];
        status["observedGeneration"] == manager["metadata"]["generation"]
            && counts.iter().all(|count| status[count] == *wanted)
    }))
}

async fn until_ready(computing: &Cluster, name: &str, patience: Duration) -> anyhow::Result<()> {
    let look = async || {
        if !is_rolled_out(computing).await? {
            return Ok(Err(
                "kubeocean's pods are starting. Can the nodes pull the image? --image names another".to_owned()
            ));
        }
        let binding = as_json(&computing.get::<ClusterBinding>("", name).await?.context("the binding was deleted")?);
        let ready = condition(&binding, "Ready");
        let is_ready = ready["status"] == "True" && ready["observedGeneration"] == binding["metadata"]["generation"];
        let unseen = "the manager has not seen it yet";
        Ok(if is_ready { Ok(()) } else { Err(ready["message"].as_str().unwrap_or(unseen).to_owned()) })
    };
    wait_for("the binding", patience, look)
        .await
        .context("the binding is not Ready: `kubeocean doctor` may say more, and bind can be run again")
}
