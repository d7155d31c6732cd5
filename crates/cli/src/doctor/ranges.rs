//! Whether the clusters' address ranges overlap, and whether the computing cluster has node ranges to spare.

use std::net::IpAddr;

use anyhow::ensure;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::{Finding, Level, survey::Survey};
use crate::output::some_of;

pub const BY_NAME_ONLY: &str = "so a ClusterIP that is typed as a number would lead a leased pod to the owner's Service. \
                                Names and variables work if the owner sets services.enabled";
const FEWER_VNODES: &str = "lend fewer nodes with the binding's nodeSelector, or widen --cluster-cidr";

fn pod_cidrs(node: &Node) -> impl Iterator<Item = IpNet> {
    node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten()).filter_map(|range| range.parse().ok())
}

fn addresses(node: &Node) -> impl Iterator<Item = IpNet> {
    let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    all.filter(|found| found.type_ == "InternalIP")
        .filter_map(|found| found.address.parse::<IpAddr>().ok())
        .map(IpNet::from)
}

fn overlap(own: &[IpNet], theirs: &[IpNet]) -> Option<(IpNet, IpNet)> {
    own.iter().find_map(|own| Some((*own, *theirs.iter().find(|other| own.contains(*other) || other.contains(own))?)))
}

/// The ranges of one cluster. What could not be read is left out.
struct Ranges {
    /// The ranges that are known to be in use by pods.
    pods: Vec<IpNet>,
    /// Those, and the wider ranges that they and the pods of further nodes come from.
    pools: Vec<IpNet>,
    services: Vec<IpNet>,
    nodes: Vec<IpNet>,
}

impl Ranges {
    fn of(survey: &Survey) -> anyhow::Result<Self> {
        let (real, mut pools) = (survey.real_nodes()?, survey.plugin_ranges.get().cloned().unwrap_or_default());
        let mut pods = Vec::new();
        if pools.is_empty() {
            pods = real.iter().flat_map(|node| pod_cidrs(node)).collect();
            pools = survey.cluster_cidrs.get().cloned().unwrap_or_default();
            pools.extend(survey.nodes.get()?.iter().flat_map(pod_cidrs));
        }
        let services = survey.service_ranges.get().cloned().unwrap_or_default();
        Ok(Self { pods, pools, services, nodes: real.into_iter().flat_map(addresses).collect() })
    }
}

pub fn pods(computing: &Survey, worker: &Survey) -> anyhow::Result<Finding> {
    let (own, theirs) = (Ranges::of(computing)?, Ranges::of(worker)?);
    let doubt = match worker.plugin_ranges.get() {
        Ok(_) => "",
        Err(_) => ", unless the worker's network plugin has a pool of its own, which --worker-context would show",
    };
    let unreachable = "so leased pods may not reach it";
    for (own, theirs, level, effect) in [
        (&own.pods, &theirs.pods, Level::Error, "so pods cannot reach each other"),
        (&own.pools, &theirs.pools, Level::Warning, "so pods may not reach each other, now or on further nodes"),
        (&own.pools, &theirs.services, Level::Warning, &*format!("which is for Services, {unreachable}")),
        (&own.services, &theirs.pools, Level::Warning, "so Services here can hide leased pods"),
        (&own.pools, &theirs.nodes, Level::Warning, "which is a node, so the proxier may not reach its kubelet"),
        (&own.nodes, &theirs.pools, Level::Warning, &format!("which is for pods, {unreachable}")),
        (&own.nodes, &theirs.nodes, Level::Warning, &format!("which is a node too, {unreachable}")),
    ] {
        if let Some((own, other)) = overlap(own, theirs) {
            return Ok((
                level,
                format!(
                    "{own} here overlaps {other} in the worker, {effect}: one cluster needs another range{doubt}. A binding with `network: Isolated` works anyway"
                ),
            ));
        }
    }
    for survey in [computing, worker] {
        for part in [&survey.plugin_ranges, &survey.cluster_cidrs, &survey.service_ranges] {
            part.get()?;
        }
    }
    ensure!(!own.pools.is_empty() && !theirs.pools.is_empty(), "the nodes have no spec.podCIDRs");
    Ok((Level::Ok, "they do not overlap".to_owned()))
}

/// `None` unless both clusters show their Service ranges.
pub fn services(computing: &Survey, worker: &Survey) -> Option<Finding> {
    let [own, theirs] =
        [computing, worker].map(|survey| survey.service_ranges.get().ok().filter(|all| !all.is_empty()));
    Some(match overlap(own?, theirs?) {
        Some((own, other)) => (Level::Warning, format!("{own} here overlaps {other} in the worker, {BY_NAME_ONLY}")),
        None => (Level::Ok, "they do not overlap".to_owned()),
    })
}

/// With `--allocate-node-cidrs` every Node takes a range, and a vnode too. `new_vnodes` are about to be added.
pub fn node_cidrs(computing: &Survey, new_vnodes: usize) -> anyhow::Result<Finding> {
    let (nodes, vnodes) = (computing.nodes.get()?, computing.vnodes()?);
    let has_range = |node: &Node| pod_cidrs(node).next().is_some();
    let taken: Vec<_> = nodes.iter().flat_map(pod_cidrs).collect();
    let (Some(example), held) = (taken.first(), vnodes.iter().filter(|vnode| has_range(vnode)).count()) else {
        return Ok((Level::Ok, "this cluster gives its nodes no pod ranges".to_owned()));
    };
    // A network plugin with a pool of its own usually ignores the nodes' ranges.
    let has_own_pool = computing.plugin_ranges.get().is_ok_and(|pools| !pools.is_empty());
    let exhausted = if has_own_pool { Level::Warning } else { Level::Error };
    let least = computing.cluster_cidrs.get().map(|all| all.iter().filter_map(|range| room(range, &taken)).min());
    let without: Vec<_> = nodes.iter().filter(|node| !has_range(node)).map(Node::name_any).collect();
    // Where ranges are free, such a node has only just registered.
    if held > 0 && !without.is_empty() && !matches!(least, Ok(Some((1.., ..)))) {
        let message = format!("none is left for {}, and vnodes hold {held}: {FEWER_VNODES}", some_of(without));
        return Ok((exhausted, message));
    }
    let Some((free, range, size)) = least? else {
        let (size, hidden) = (example.prefix_len(), "and this cluster does not show its --cluster-cidr");
        return Ok(match (held, new_vnodes) {
            (0, _) if !vnodes.is_empty() => (Level::Ok, "vnodes get none".to_owned()),
            (_, 0) => (Level::Ok, format!("every node has one. Vnodes hold {held}, {hidden}")),
            _ => (
                Level::Warning,
                format!(
                    "each of up to {new_vnodes} new vnodes takes a /{size}, {hidden}: check that it holds {} of them, \
                     and more for nodes to come",
                    nodes.len() + new_vnodes
                ),
            ),
        });
    };
    let vnodes = if new_vnodes > 0 {
        format!("up to {new_vnodes} new vnodes take one each")
    } else {
        format!("vnodes hold {held}")
    };
    let counted = format!("{range} has {free} free ranges of /{size}, and {vnodes}");
    // A tenth more real nodes should still fit.
    let reserve = computing.real_nodes()?.len().div_ceil(10);
    Ok(match free.checked_sub(new_vnodes) {
        _ if held + new_vnodes == 0 => (Level::Ok, counted),
        None | Some(0) => (exhausted, format!("{counted}, so a new real node would get none: {FEWER_VNODES}")),
        Some(left) if left < reserve => (Level::Warning, format!("{counted}, which leaves few: {FEWER_VNODES}")),
        Some(_) => (Level::Ok, counted),
    })
}

/// How many more nodes fit in a range, the range, and the prefix length that its nodes have.
fn room(range: &IpNet, taken: &[IpNet]) -> Option<(usize, IpNet, u8)> {
    let inside: Vec<_> = taken.iter().filter(|taken| range.contains(*taken)).collect();
    let size = inside.first()?.prefix_len();
    let all = 1_usize.checked_shl((size - range.prefix_len()).into()).unwrap_or(usize::MAX);
    Some((all.saturating_sub(inside.len()), *range, size))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::{Level::*, *};
    use crate::{doctor::survey::ranges, fixtures::assert_finding};

    /// Words such as `pod=10.0.0.0/24`. Each `pod`, `vnode` and `node` is one Node.
    fn cluster(words: &str) -> Survey {
        let values = |wanted: &'static str| {
            words.split_whitespace().filter_map(move |word| word.strip_prefix(wanted)?.strip_prefix('='))
        };
        let list = |wanted| anyhow::Ok(values(wanted).flat_map(ranges).collect()).into();
        let labels = "{type: virtual-kubelet, kubeocean.io/physical-cluster-id: c}";
        let spec = |cidrs: &str| format!("spec: {{podCIDRs: {:?}}}", Vec::from_iter(cidrs.split_terminator(',')));
        let real = values("pod").map(|cidrs| format!("metadata: {{name: real}}, {}", spec(cidrs)));
        let vnodes = values("vnode").map(|cidrs| format!("metadata: {{name: v, labels: {labels}}}, {}", spec(cidrs)));
        let addressed =
            values("node").map(|ip| format!("status: {{addresses: [{{type: InternalIP, address: {ip}}}]}}"));
        let nodes = Survey::with_nodes(real.chain(vnodes).chain(addressed));
        Survey {
            cluster_cidrs: list("cluster"),
            plugin_ranges: list("plugin"),
            service_ranges: list("service"),
            ..nodes
        }
    }

    #[test]
    fn finds_ranges_that_overlap_now_or_later() {
        for (own, theirs, level, expected) in [
            ("pod=10.1.0.0/24", "pod=10.2.0.0/24", Ok, "do not overlap"),
            ("pod=10.1.0.0/24", "pod=10.1.0.0/25", Error, "10.1.0.0/24 here overlaps 10.1.0.0/25"),
            ("pod=10.1.0.0/24 cluster=10.1.0.0/16", "pod=10.1.9.0/24", Warning, "further nodes"),
            ("pod=10.1.0.0/24 vnode=10.1.9.0/24", "pod=10.1.9.0/24", Warning, "further nodes"),
            ("pod=10.1.0.0/24 plugin=10.5.0.0/16", "pod=10.1.0.0/24", Ok, "do not overlap"),
            ("pod=10.1.0.0/24 plugin=10.0.0.0/8", "pod=10.2.0.0/24", Warning, "10.0.0.0/8 here"),
            ("pod=10.1.0.0/24", "pod=10.2.0.0/24 service=10.1.0.0/16", Warning, "is for Services"),
            ("pod=10.1.0.0/24 service=10.2.0.0/16", "pod=10.2.0.0/24", Warning, "can hide leased pods"),
            ("pod=10.1.0.0/24", "pod=10.2.0.0/24 node=10.1.0.7", Warning, "its kubelet"),
            ("pod=10.1.0.0/24 node=10.2.0.7", "pod=10.2.0.0/24", Warning, "is for pods"),
            ("node=10.9.0.7", "node=10.9.0.7", Warning, "a node too"),
        ] {
            assert_finding(pods(&cluster(own), &cluster(theirs)).unwrap(), level, expected);
        }
    }

    #[test]
    fn ranges_that_were_not_seen_are_not_called_apart() {
        let unread = || Survey { plugin_ranges: Err(anyhow!("forbidden")).into(), ..cluster("pod=10.1.0.0/24") };
        assert_eq!(pods(&unread(), &cluster("pod=10.2.0.0/24")).unwrap_err().to_string(), "forbidden");
        assert_eq!(pods(&unread(), &cluster("pod=10.1.0.0/24")).unwrap().0, Error);
        assert_finding(
            pods(&cluster("pod=10.1.0.0/24"), &unread()).unwrap(),
            Error,
            "unless the worker's network plugin",
        );
        assert!(pods(&cluster("pod=10.1.0.0/24"), &cluster("pod=")).is_err());
        let level = |theirs| services(&cluster("service=10.96.0.0/12"), &cluster(theirs)).map(|(level, _)| level);
        assert_eq!(["", "service=10.100.0.0/16", "service=10.43.0.0/16"].map(level), [None, Some(Warning), Some(Ok)]);
    }

    #[test]
    fn counts_the_node_ranges_that_vnodes_leave() {
        let eleven: String = (0..11).map(|node| format!("pod=10.0.{node}.0/24 ")).collect();
        let eleven = format!("{eleven} cluster=10.0.0.0/20");
        for (own, new_vnodes, level, expected) in [
            ("pod=", 9, Ok, "gives its nodes no pod ranges"),
            ("pod=10.0.0.0/24 cluster=10.0.0.0/22", 2, Ok, "10.0.0.0/22 has 3 free ranges of /24, and up to 2"),
            ("pod=10.0.0.0/24 cluster=10.0.0.0/22", 3, Error, "would get none"),
            ("pod=10.0.0.0/24 cluster=10.0.0.0/22", 300, Error, "would get none"),
            (&eleven, 4, Warning, "leaves few"),
            ("pod=10.0.0.0/24 cluster=10.0.0.0/24", 0, Ok, "0 free"),
            ("pod=10.0.0.0/24 vnode=10.0.1.0/24 cluster=10.0.0.0/23", 0, Error, "vnodes hold 1, so"),
            ("pod=10.0.0.0/24,fd00::/64 cluster=10.0.0.0/16,fd00::/62", 3, Error, "fd00::/62 has 3 free"),
            ("pod=fd00::/120 cluster=fd00::/8", 3, Ok, "free ranges of /120"),
            ("pod=10.0.0.0/24", 5, Warning, "check that it holds 6"),
            ("pod=10.0.0.0/24 cluster=10.9.0.0/16", 5, Warning, "does not show"),
            ("pod=10.0.0.0/24 vnode=10.0.1.0/24", 0, Ok, "Vnodes hold 1"),
            ("pod=10.0.0.0/24 vnode=", 5, Ok, "vnodes get none"),
            ("pod=10.0.0.0/24 vnode=10.0.1.0/24 pod=", 0, Error, "none is left for real"),
            ("pod=10.0.0.0/24 vnode=10.0.1.0/24 pod= cluster=10.0.0.0/23", 0, Error, "none is left for real"),
            ("pod=10.0.0.0/24 vnode=10.0.1.0/24 pod= cluster=10.0.0.0/16", 0, Ok, "254 free"),
            ("pod=10.0.0.0/24 cluster=10.0.0.0/22 plugin=10.5.0.0/16", 3, Warning, "would get none"),
        ] {
            assert_finding(node_cidrs(&cluster(own), new_vnodes).unwrap(), level, expected);
        }
    }
}
