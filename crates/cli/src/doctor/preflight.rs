//! What would go wrong if these two clusters were bound. `doctor` and `bind` both ask, and nothing is written.

use std::collections::HashSet;

use anyhow::Context;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    core::v1::{Node, NodeSpec, Service, Taint},
};
use kube::ResourceExt;
use kubeocean_api::keys::{label, taint};

use super::{
    COMPUTING_CLUSTER, Finding, Findings, Level, network, placement,
    platform::{self, Side},
    ranges, rollouts, spread,
    survey::Survey,
    workload::Workload,
};
use crate::{
    cluster::Cluster,
    dns_service::{self, DnsService},
    output::progress,
};

const WORKER_CLUSTER: &str = "worker cluster";
const BOTH_CLUSTERS: &str = "both clusters";
// These three matter only on a flat network.
const DNS_CHECK: &str = "DNS Service";
const POD_RANGES_CHECK: &str = "pod ranges";
const SERVICE_RANGES_CHECK: &str = "Service ranges";

/// Tells the user of `bind` all that is not well. `dns` is the Service that the syncers will mirror.
pub async fn report(computing: &Cluster, worker: &Cluster, dns: &DnsService, is_isolated: bool) {
    let mut findings = Findings::default();
    check(computing, worker, Some(dns), &mut findings).await;
    if is_isolated {
        findings.remove(&[DNS_CHECK, POD_RANGES_CHECK, SERVICE_RANGES_CHECK]);
    }
    findings.problems().for_each(|problem| progress(&problem));
}

/// Without `dns`, the installed chart's DNS Service counts.
pub(super) async fn check(computing: &Cluster, worker: &Cluster, dns: Option<&DnsService>, findings: &mut Findings) {
    let (own, theirs) = futures::join!(Survey::read(computing), Survey::read(worker));
    let new_vnodes = || new_vnodes(&own, &theirs);

    let mut add = |check, outcome| findings.add(COMPUTING_CLUSTER, check, outcome);
    add("distribution", platform::distribution(&own, Side::Computing));
    add("cloud controller", platform::cloud_controller(&own));
    add("network plugin", platform::network_plugin(&own, Side::Computing));
    add("autoscalers", new_vnodes().and_then(|new| platform::computing_autoscalers(&own, new.len())));
    add("node CIDRs", new_vnodes().and_then(|new| ranges::node_cidrs(&own, new.len())));
    add(DNS_CHECK, check_dns(computing, dns).await);
    let at_risk = async { spread_at_risk(computing, &own, &new_vnodes()?).await };
    findings.add_each(COMPUTING_CLUSTER, spread::CHECK, at_risk.await, "no hard constraint would count vnodes");
    let raised = async { raised_budgets(computing, &own, &new_vnodes()?).await };
    findings.add_each(COMPUTING_CLUSTER, rollouts::CHECK, raised.await, rollouts::ALL_IS_WELL);

    findings.add(WORKER_CLUSTER, "distribution", platform::distribution(&theirs, Side::Worker));
    findings.add(WORKER_CLUSTER, "network plugin", platform::network_plugin(&theirs, Side::Worker));
    findings.add(WORKER_CLUSTER, "autoscalers", platform::worker_autoscalers(&theirs, |_| true));

    findings.add(BOTH_CLUSTERS, "versions", network::versions(computing, worker).await);
    findings.add(BOTH_CLUSTERS, POD_RANGES_CHECK, ranges::pods(&own, &theirs));
    let services = match ranges::services(&own, &theirs) {
        Some(finding) => Ok(finding),
        None => network::service_ranges(computing, worker, "default", "kubernetes").await,
    };
    findings.add(BOTH_CLUSTERS, SERVICE_RANGES_CHECK, services);
}

/// Roughly the vnodes that lending every node would add.
fn new_vnodes(computing: &Survey, worker: &Survey) -> anyhow::Result<Vec<Node>> {
    let mirrored: HashSet<_> =
        computing.vnodes()?.iter().filter_map(|vnode| vnode.labels().get(label::NODE_UID)).collect();
    let sketch = |node: &Node| {
        let repelling = Taint { key: taint::VNODE.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() };
        let mut vnode =
            Node { spec: Some(NodeSpec { taints: Some(vec![repelling]), ..NodeSpec::default() }), ..Node::default() };
        vnode.labels_mut().extend(node.labels().clone());
        vnode.labels_mut().extend([
            ("kubernetes.io/hostname".to_owned(), format!("vnode-{}", node.name_any())),
            (label::INSTANCE_TYPE.to_owned(), "vnode".to_owned()),
        ]);
        vnode
    };
    let is_new = |node: &&Node| node.metadata.uid.as_ref().is_none_or(|uid| !mirrored.contains(uid));
    Ok(worker.real_nodes()?.into_iter().filter(is_new).map(sketch).collect())
}

async fn spread_at_risk(computing: &Cluster, survey: &Survey, new_vnodes: &[Node]) -> anyhow::Result<Vec<Finding>> {
    let (deployments, stateful_sets) =
        futures::try_join!(computing.list_typed::<Deployment>("", ""), computing.list_typed::<StatefulSet>("", ""))?;
    let deployments = deployments.iter().filter_map(|one| Some((Workload::of(one), &one.spec.as_ref()?.template)));
    let stateful_sets = stateful_sets.iter().filter_map(|one| Some((Workload::of(one), &one.spec.as_ref()?.template)));
    let vnodes: Vec<_> = survey.vnodes()?.into_iter().chain(new_vnodes).collect();
    let nodes = spread::Nodes { real: &survey.real_nodes()?, vnodes: &vnodes };
    let all = deployments.chain(stateful_sets);
    Ok(all.filter_map(|(workload, template)| nodes.at_risk(&workload, template.spec.as_ref()?)).collect())
}

async fn raised_budgets(computing: &Cluster, survey: &Survey, new_vnodes: &[Node]) -> anyhow::Result<Vec<Finding>> {
    let vnodes = survey.vnodes()?;
    let check = |daemon_set: &DaemonSet| {
        let spec = daemon_set.spec.as_ref()?.template.spec.as_ref()?;
        let affinity = placement::affinity(spec);
        let gets_pod = |vnode: &Node| affinity(vnode) && placement::tolerates(spec, vnode);
        let present = vnodes.iter().filter(|vnode| gets_pod(vnode)).count();
        rollouts::raised_budget(daemon_set, present, new_vnodes.iter().filter(|vnode| gets_pod(vnode)).count())
    };
    Ok(computing.list_typed("", "").await?.iter().filter_map(check).collect())
}

async fn check_dns(computing: &Cluster, chosen: Option<&DnsService>) -> anyhow::Result<Finding> {
    let chosen = match chosen {
        Some(chosen) => Some(chosen.clone()),
        None => dns_service::installed(computing).await?,
    };
    let exists =
        async |one: &DnsService| anyhow::Ok(computing.get::<Service>(&one.namespace, &one.name).await?.is_some());
    let chosen = match chosen {
        _ if exists(&DnsService::intranet()).await? => Some((true, DnsService::intranet())),
        Some(chosen) => Some((exists(&chosen).await?, chosen)),
        None => None,
    };
    let detected = dns_service::detect(computing).await.context("cannot look for it")?;
    Ok(dns(chosen, detected))
}

/// `chosen` is the chart's Service, after whether it exists.
fn dns(chosen: Option<(bool, DnsService)>, detected: Option<DnsService>) -> Finding {
    let effect = "so leased pods would resolve no names";
    match (chosen, detected) {
        (Some((true, chosen)), _) => (Level::Ok, format!("it is {chosen}")),
        (None, Some(detected)) if detected == DnsService::default() => (Level::Ok, format!("it is {detected}")),
        (None, Some(detected)) => (
            Level::Ok,
            format!("it is {detected}. `kubeocean bind` finds that itself; with Helm, add --set dnsService={detected}"),
        ),
        (Some((false, chosen)), Some(detected)) => (
            Level::Error,
            format!(
                "the chart names {chosen}, which does not exist, {effect}: upgrade it with --reuse-values --set dnsService={detected}"
            ),
        ),
        (_, None) => {
            (Level::Warning, format!("none was found, {effect}: name it with --set dnsService=NAMESPACE/NAME"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::assert_finding;

    #[test]
    fn says_when_the_chart_must_be_told_the_dns_service() {
        let (usual, other) = (DnsService::default, || "kube-system/coredns".parse::<DnsService>().unwrap());
        for (chosen, detected, level, expected) in [
            (None, Some(usual()), Level::Ok, "it is kube-system/kube-dns"),
            (None, Some(other()), Level::Ok, "--set dnsService=kube-system/coredns"),
            (None, None, Level::Warning, "none was found"),
            (Some((true, other())), Some(usual()), Level::Ok, "it is kube-system/coredns"),
            (
                Some((false, usual())),
                Some(other()),
                Level::Error,
                "--reuse-values --set dnsService=kube-system/coredns",
            ),
            (Some((false, usual())), None, Level::Warning, "none was found"),
        ] {
            assert_finding(dns(chosen, detected), level, expected);
        }
    }

    #[test]
    fn a_node_that_has_a_vnode_or_is_one_adds_none() {
        let labels = "kubeocean.io/physical-cluster-id: c, kubeocean.io/physical-node-uid: lent";
        let computing = Survey::with_nodes([format!("metadata: {{labels: {{{labels}}}}}")]);
        let worker = Survey::with_nodes([
            "metadata: {name: a, uid: lent}",
            "metadata: {name: b, uid: new}",
            "metadata: {name: c, uid: borrowed, labels: {type: virtual-kubelet}}",
        ]);
        let hosts: Vec<_> = new_vnodes(&computing, &worker)
            .unwrap()
            .iter()
            .map(|vnode| vnode.labels()["kubernetes.io/hostname"].clone())
            .collect();
        assert_eq!(hosts, ["vnode-b"]);
    }
}
