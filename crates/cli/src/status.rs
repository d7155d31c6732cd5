//! `kubeocean status`: the bindings and their vnodes, as the computing cluster sees them.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kubeocean_api::{
    binding::BindingPhase,
    keys::{annotation, label},
};
use kubeocean_leasing::{Quantity, Resources, requests};
use kubeocean_runtime::Binding;
use kubeocean_translate::{json, pod::is_finished};
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::{
    cluster::Target,
    conditions,
    output::{Output, amount, plain, table},
    vnode::{VnodeState, belongs_to},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct BindingSummary {
    name: String,
    #[serde(rename = "clusterID")]
    cluster_id: String,
    phase: BindingPhase,
    /// What the manager and the syncer report as wrong.
    problem: Option<String>,
    vnodes: Vec<VnodeSummary>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct VnodeSummary {
    name: String,
    state: VnodeState,
    #[serde(serialize_with = "as_text")]
    lease: Resources,
    #[serde(serialize_with = "as_text")]
    used: Resources,
    opens_at: Option<String>,
    closes_at: Option<String>,
}

fn as_text<S: Serializer>(resources: &Resources, serializer: S) -> Result<S::Ok, S::Error> {
    BTreeMap::serialize(&resources.to_text(), serializer)
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let cluster = options.target.connect().await?;
    let (bindings, vnodes, pods) = futures::try_join!(
        cluster.bindings(),
        cluster.list_typed::<Node>("", label::CLUSTER_ID),
        cluster.list::<Pod>("", "")
    )?;
    let mut used = HashMap::<_, Resources>::new();
    // Pods that are skipped or wait hold nothing in the worker.
    for pod in pods
        .iter()
        .map(|pod| &pod.data)
        .filter(|pod| pod["status"]["startTime"].is_string() && !is_finished(&pod["status"]))
    {
        used.entry(json::text(&pod["spec"]["nodeName"]))
            .or_default()
            .add(&requests::of_pod(&pod["spec"], &pod["status"]));
    }
    let bindings: Vec<_> = bindings.iter().map(|binding| describe(binding, &vnodes, &used)).collect();
    options.output.print(&json!({ "bindings": bindings }), || render(&bindings))
}

fn describe(binding: &Binding, vnodes: &[Node], used: &HashMap<&str, Resources>) -> BindingSummary {
    let summarize = |vnode: &Node| {
        let allocatable = vnode.status.iter().flat_map(|status| status.allocatable.iter().flatten());
        let lease = allocatable.map(|(name, amount)| (name.clone(), amount.0.parse().unwrap_or(Quantity::ZERO)));
        VnodeSummary {
            name: vnode.name_any(),
            state: VnodeState::of(vnode),
            lease: lease.collect(),
            used: used.get(vnode.name_any().as_str()).cloned().unwrap_or_default(),
            opens_at: vnode.annotations().get(annotation::CLOSED_UNTIL).cloned(),
            closes_at: vnode.annotations().get(annotation::OPEN_UNTIL).cloned(),
        }
    };
    let problems = conditions::problems(binding);
    BindingSummary {
        name: binding.name().to_owned(),
        cluster_id: binding.0.spec.cluster_id.clone(),
        phase: binding.0.status.as_ref().and_then(|status| status.phase).unwrap_or(BindingPhase::Pending),
        problem: (!problems.is_empty()).then(|| problems.join("; ")),
        vnodes: vnodes.iter().filter(|vnode| belongs_to(vnode, binding)).map(summarize).collect(),
    }
}

fn usage<'a>(vnodes: impl IntoIterator<Item = &'a VnodeSummary>) -> [String; 3] {
    let (mut used, mut lent) = (Resources::default(), Resources::default());
    for vnode in vnodes {
        used.add(&vnode.used);
        lent.add(&vnode.lease);
    }
    ["cpu", "memory", "pods"].map(|name| format!("{}/{}", amount(name, used.get(name)), amount(name, lent.get(name))))
}

fn render(bindings: &[BindingSummary]) -> String {
    if bindings.is_empty() {
        return "This cluster has no ClusterBinding. Make one with `kubeocean bind`.".to_owned();
    }
    let binding = |binding: &BindingSummary| {
        let ([cpu, memory, pods], open) =
            (usage(&binding.vnodes), binding.vnodes.iter().filter(|vnode| vnode.state == VnodeState::Open).count());
        [
            binding.name.clone(),
            format!("{:?}", binding.phase),
            format!("{open}/{}", binding.vnodes.len()),
            cpu,
            memory,
            pods,
        ]
    };
    let vnode = |vnode: &VnodeSummary| {
        let [cpu, memory, pods] = usage([vnode]);
        let next = [("opens", &vnode.opens_at), ("closes", &vnode.closes_at)].into_iter();
        let next = next.filter_map(|(change, time)| Some(format!("{change} {}", time.as_ref()?))).next();
        [vnode.name.clone(), format!("{:?}", vnode.state), cpu, memory, pods, next.unwrap_or("-".to_owned())]
    };
    let mut text = table(["BINDING", "PHASE", "OPEN", "CPU USED/LENT", "MEMORY", "PODS"], bindings.iter().map(binding));
    for binding in bindings {
        text.extend(binding.problem.as_ref().map(|problem| format!("{}: {}\n", binding.name, plain(problem))));
    }
    let vnodes: Vec<_> = bindings.iter().flat_map(|binding| &binding.vnodes).map(vnode).collect();
    if vnodes.is_empty() {
        return text + "\nNo node is lent. `kubeocean doctor node/NAME` says why.";
    }
    text + "\n" + &table(["VNODE", "STATE", "CPU USED/LENT", "MEMORY", "PODS", "NEXT"], vnodes)
}
