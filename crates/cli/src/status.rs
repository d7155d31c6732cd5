//! `kubeocean status`: the bindings and their vnodes, as the computing cluster sees them.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{Node, Pod};
use kubeocean_api::keys::{annotation, label, taint};
use kubeocean_leasing::{Quantity, Resources, requests};
use kubeocean_runtime::Binding;
use kubeocean_translate::{json, pod::is_finished};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{
    cluster::{Target, as_json, condition},
    output::{Output, amount, plain, table},
};

/// By taint, the first that a vnode has.
const STATES: [(&str, &str); 6] = [
    (taint::DELETING, "Withdrawn"),
    (taint::POLICY_FAILED, "PolicyFailed"),
    (taint::OUT_OF_WINDOWS, "Closed"),
    (taint::CORDONED, "Cordoned"),
    (taint::RECLAIM_NOTICE, "Ending"),
    (taint::PLACEMENT_FAILED, "BackingOff"),
];

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct BindingState {
    name: String,
    #[serde(rename = "clusterID")]
    cluster_id: String,
    phase: String,
    /// Why it is not Ready.
    problem: Option<String>,
    vnodes: Vec<VnodeState>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct VnodeState {
    name: String,
    state: &'static str,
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
        cluster.list::<Node>("", label::CLUSTER_ID),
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
    let vnodes: Vec<_> = vnodes.iter().map(as_json).collect();
    let bindings: Vec<_> = bindings.iter().map(|binding| describe(binding, &vnodes, &used)).collect();
    options.output.print(&json!({ "bindings": bindings }), || render(&bindings))
}

pub fn state_of(vnode: &Value) -> &'static str {
    let tainted = STATES.iter().find(|(key, _)| !json::find(&vnode["spec"]["taints"], "key", key).is_null());
    match tainted {
        _ if condition(vnode, "Ready")["status"] != "True" => "NotReady",
        Some((_, state)) => state,
        None if vnode["spec"]["unschedulable"] == true => "Cordoned",
        None => "Open",
    }
}

fn describe(binding: &Binding, vnodes: &[Value], used: &HashMap<&str, Resources>) -> BindingState {
    let (object, cluster_id) = (json!(binding.0), &binding.0.spec.cluster_id);
    let ready = condition(&object, "Ready");
    let vnode = |vnode: &Value| {
        let (name, annotations) = (json::text(&vnode["metadata"]["name"]), &vnode["metadata"]["annotations"]);
        VnodeState {
            name: name.to_owned(),
            state: state_of(vnode),
            lease: Resources::from_json(&vnode["status"]["allocatable"], Quantity::ZERO),
            used: used.get(name).cloned().unwrap_or_default(),
            opens_at: annotations[annotation::CLOSED_UNTIL].as_str().map(str::to_owned),
            closes_at: annotations[annotation::OPEN_UNTIL].as_str().map(str::to_owned),
        }
    };
    BindingState {
        name: binding.name().to_owned(),
        cluster_id: cluster_id.clone(),
        phase: object["status"]["phase"].as_str().unwrap_or("Pending").to_owned(),
        problem: (ready["status"] != "True")
            .then(|| ready["message"].as_str().unwrap_or("no manager has seen it").to_owned()),
        vnodes: vnodes
            .iter()
            .filter(|vnode| vnode["metadata"]["labels"][label::CLUSTER_ID] == *cluster_id)
            .map(vnode)
            .collect(),
    }
}

fn usage<'a>(vnodes: impl IntoIterator<Item = &'a VnodeState>) -> [String; 3] {
    let (mut used, mut lent) = (Resources::default(), Resources::default());
    for vnode in vnodes {
        used.add(&vnode.used);
        lent.add(&vnode.lease);
    }
    ["cpu", "memory", "pods"].map(|name| format!("{}/{}", amount(name, used.get(name)), amount(name, lent.get(name))))
}

fn render(bindings: &[BindingState]) -> String {
    if bindings.is_empty() {
        return "This cluster has no ClusterBinding. Make one with `kubeocean bind`.".to_owned();
    }
    let binding = |binding: &BindingState| {
        let ([cpu, memory, pods], open) =
            (usage(&binding.vnodes), binding.vnodes.iter().filter(|vnode| vnode.state == "Open").count());
        [binding.name.clone(), binding.phase.clone(), format!("{open}/{}", binding.vnodes.len()), cpu, memory, pods]
    };
    let vnode = |vnode: &VnodeState| {
        let [cpu, memory, pods] = usage([vnode]);
        let next = [("opens", &vnode.opens_at), ("closes", &vnode.closes_at)].into_iter();
        let next = next.filter_map(|(change, time)| Some(format!("{change} {}", time.as_ref()?))).next();
        [vnode.name.clone(), vnode.state.to_owned(), cpu, memory, pods, next.unwrap_or("-".to_owned())]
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
