//! `kubeocean doctor`: what is wrong with a set-up, with one pod, or with one worker node.

mod credential;
mod explain;
mod network;
mod probe;

use std::process::ExitCode;

use anstyle::AnsiColor;
use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Pod},
};
use kubeocean_api::{ResourceLeasingPolicy, keys::label};
use kubeocean_runtime::{Binding, credential::Credential};
use kubeocean_translate::names::is_object_name;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Target, as_json, condition},
    output::{Output, plain},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// pod/NAME to learn why a pod waits, or node/NAME to learn why a worker node is not lent
    #[arg(value_name = "SUBJECT", num_args = 0..=2)]
    subject: Vec<String>,
    /// The namespace of the pod, or for the probe [default: the context's]
    #[arg(short = 'n', long, value_name = "NAMESPACE")]
    namespace: Option<String>,
    /// Look at this binding alone
    #[arg(long, value_name = "NAME")]
    binding: Option<String>,
    /// Also run a pod on a vnode, to try the way from there to this cluster's API server and DNS
    #[arg(long)]
    probe: bool,
    /// That pod's image, which needs sh, awk, nc and nslookup
    #[arg(long, value_name = "IMAGE", default_value = "busybox:1.37")]
    probe_image: String,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Error,
}

type Finding = (Level, String);

#[derive(Default, Serialize)]
struct Findings {
    findings: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    subject: String,
    check: &'static str,
    level: Level,
    message: String,
}

impl Findings {
    /// A check that could not be made is a warning, and stops no other.
    fn add(&mut self, subject: &str, check: &'static str, outcome: anyhow::Result<Finding>) {
        let (level, message) = outcome.unwrap_or_else(|error| (Level::Warning, format!("not checked: {error:#}")));
        self.findings.push(Line { subject: subject.to_owned(), check, level, message });
    }

    fn render(&self) -> String {
        let (mut text, mut subject) = (String::new(), "");
        for line in &self.findings {
            if std::mem::replace(&mut subject, &line.subject) != line.subject {
                text += &format!("{}\n", plain(subject));
            }
            let (word, colour) = match line.level {
                Level::Ok => ("ok", AnsiColor::Green.on_default()),
                Level::Warning => ("warning", AnsiColor::Yellow.on_default()),
                Level::Error => ("error", AnsiColor::Red.on_default()),
            };
            text += &format!("  {colour}{word:<7}{colour:#}  {}: {}\n", line.check, plain(&line.message));
        }
        text
    }
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let subject = options.subject.join("/");
    let (kind, name) = subject.split_once('/').unwrap_or((&subject, ""));
    let kind = match kind.to_lowercase().as_str() {
        "" => "",
        "pod" | "pods" | "po" if is_object_name(name) => "pod",
        "node" | "nodes" | "no" if is_object_name(name) => "node",
        _ => bail!("{subject:?} is neither pod/NAME nor node/NAME"),
    };
    let computing = options.target.connect().await?;
    let namespace = options.namespace.as_deref().unwrap_or(computing.client.default_namespace());
    ensure!(is_object_name(namespace), "{namespace:?} is not a namespace's name");
    let bindings = match &options.binding {
        Some(name) => vec![computing.binding(Some(name)).await?],
        None => computing.bindings().await?,
    };
    let vnodes: Vec<_> = computing.list::<Node>("", label::CLUSTER_ID).await?.iter().map(as_json).collect();

    let mut findings = Findings::default();
    if kind == "pod" {
        let pod = computing
            .get::<Pod>(namespace, name)
            .await?
            .with_context(|| format!("there is no pod {name} in {namespace}: try --namespace"))?;
        findings.add(&format!("{namespace}/{name}"), "pod", Ok(explain::pod(&as_json(&pod), &vnodes)));
    } else if kind == "node" {
        explain_node(&computing, &bindings, name, &mut findings).await?;
    } else {
        findings.add("computing cluster", "manager", manager(&computing, bindings.len()).await);
        for binding in &bindings {
            let is_its = |vnode: &&Value| vnode["metadata"]["labels"][label::CLUSTER_ID] == binding.0.spec.cluster_id;
            let vnodes: Vec<_> = vnodes.iter().filter(is_its).collect();
            examine(&computing, binding, &vnodes, &mut findings).await;
            if options.probe {
                findings.add(
                    binding.name(),
                    "probe",
                    probe::run(&computing, &vnodes, namespace, &options.probe_image).await,
                );
            }
        }
    }
    options.output.print(&findings, || findings.render())?;
    Ok(u8::from(findings.findings.iter().any(|line| line.level == Level::Error)).into())
}

async fn manager(computing: &Cluster, bindings: usize) -> anyhow::Result<Finding> {
    let managers = computing.list::<Deployment>("", "control-plane=kubeocean-manager").await?;
    Ok(match managers.first().map(|manager| manager.data["status"]["readyReplicas"].as_u64().unwrap_or(0)) {
        None => (Level::Error, "kubeocean is not installed here: run `kubeocean bind`, or check --context".to_owned()),
        Some(0) => (
            Level::Error,
            "no replica is ready: see `kubectl describe pod -A -l control-plane=kubeocean-manager`".to_owned(),
        ),
        Some(_) if bindings == 0 => {
            (Level::Warning, "it runs, but there is no ClusterBinding: run `kubeocean bind`".to_owned())
        }
        Some(ready) => (Level::Ok, format!("{ready} ready")),
    })
}

async fn connect(credential: &Credential) -> anyhow::Result<Cluster> {
    Ok(Cluster { client: credential.connect().await?, server: credential.server().to_owned(), tls_server_name: None })
}

/// The worker is asked with the binding's own credential, so that this sees what the syncer sees.
async fn examine(computing: &Cluster, binding: &Binding, vnodes: &[&Value], findings: &mut Findings) {
    let (name, object) = (binding.name(), json!(binding.0));
    for (check, type_, otherwise) in [
        ("binding", "Ready", Level::Error),
        ("proxier certificate", "ServingCertificate", Level::Warning),
        ("kubelet certificates", "KubeletsVerified", Level::Warning),
    ] {
        let found = condition(&object, type_);
        let level = if found["status"] == "True" { Level::Ok } else { otherwise };
        if let Some(message) = found["message"].as_str().or((type_ == "Ready").then_some("no manager has seen it")) {
            findings.add(name, check, Ok((level, message.to_owned())));
        }
    }
    findings.add(name, "proxier", network::proxier(computing, vnodes).await);
    let stored = async {
        let credential = Credential::from_secret(&computing.client, &binding.0.spec.secret_ref).await?;
        anyhow::Ok((connect(&credential).await?, credential))
    };
    let (worker, credential) = match stored.await {
        Ok(connected) => connected,
        Err(error) => return findings.add(name, "worker", Err(error)),
    };
    findings.add(name, "credential", Ok(credential::expiry(credential::expires(&credential), Timestamp::now())));
    let versions = match network::versions(computing, &worker).await {
        Ok(versions) => versions,
        Err(error) => return findings.add(name, "worker", Err(error)),
    };
    let mount = binding.0.spec.mount_namespace();
    findings.add(name, "versions", Ok(versions));
    findings.add(name, "permissions", credential::missing(&worker, mount).await);
    findings.add(name, "least privilege", credential::excessive(&worker, mount).await);
    findings.add(name, "pod ranges", network::pod_ranges(computing, &worker).await);
    findings.add(name, "Service ranges", network::service_ranges(computing, &worker, mount).await);
}

async fn explain_node(
    computing: &Cluster,
    bindings: &[Binding],
    name: &str,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let vnode =
        computing.get::<Node>("", name).await?.map(|vnode| as_json(&vnode)["metadata"].take()).unwrap_or_default();
    let name = vnode["annotations"][kubeocean_api::keys::annotation::NODE_NAME].as_str().unwrap_or(name);
    for binding in bindings {
        let look = async {
            let worker =
                connect(&Credential::from_secret(&computing.client, &binding.0.spec.secret_ref).await?).await?;
            let nodes = worker.list::<Node>("", "").await?;
            let Some(node) = nodes.iter().find(|node| node.metadata.name.as_deref() == Some(name)) else {
                return Ok(None);
            };
            let policies: Vec<_> = worker.list::<ResourceLeasingPolicy>("", "").await?.iter().map(as_json).collect();
            let has_anchor = worker.anchor(binding.0.spec.mount_namespace()).await?.is_some();
            anyhow::Ok(explain::node(binding, node, &policies, has_anchor, Timestamp::now()))
        };
        if let Some(outcome) = look.await.transpose() {
            findings.add(&format!("{name} of {}", binding.name()), "node", outcome);
        }
    }
    let names: Vec<_> = bindings.iter().map(Binding::name).collect();
    ensure!(!findings.findings.is_empty(), "no bound worker has a node {name}. The bindings are: {}", names.join(", "));
    Ok(())
}
