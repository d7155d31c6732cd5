//! Decides whether the syncer holds its binding, and what it reports there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kubeocean_api::{
    ClusterBinding,
    binding::syncer_condition::{
        CACHES_SYNCED, CLEANED_UP, DNS_MIRRORED, INTRANET_USABLE, POLICIES_TRANSLATED, SERVICES_MIRRORED,
    },
    condition::Conditions,
};

use crate::model::{
    health::{CacheHealth, NetworkProblems},
    mirrored::{WAITING_FOR_FINALIZER, held_by},
    settings::Settings,
};

/// An unbinding is brief, and too many caches have a say in it to be woken by each. So it is checked on a timer.
const UNBINDING_CHECK: Duration = Duration::from_millis(250);
const SLOW_UNBINDING_CHECK: Duration = Duration::from_secs(1);
/// An unbinding that takes longer than this says what it waits for.
const PATIENCE: SignedDuration = SignedDuration::from_secs(15);
const MOST_NAMED: usize = 3;
const NO_CONSENT: &str = "NoConsent";

pub struct BindingSnapshot {
    pub now: Timestamp,
    pub settings: Arc<Settings>,
    pub binding: Option<ClusterBinding>,
    pub caches: CacheHealth,
    /// Absent until the Services have been listed, and without an anchor.
    pub network: Option<NetworkProblems>,
    /// Present while the binding is being deleted.
    pub leftovers: Option<Leftovers>,
}

/// What the syncer made and has not yet removed. A list is `None` while its objects cannot be listed.
pub struct Leftovers {
    pub vnodes: Option<Vec<Leftover>>,
    pub in_worker: Option<Vec<Leftover>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leftover {
    pub kind: &'static str,
    pub name: String,
    /// The finalizers of others that keep it from going.
    pub finalizers: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum BindingAction {
    SetFinalizer(bool),
    SetConditions(Vec<Condition>),
}

/// One write at a time, since each is guarded by the version that it was planned for.
#[derive(Debug, Default)]
pub struct BindingPlan {
    pub action: Option<BindingAction>,
    /// The reason and message of each Event to record once the action has succeeded.
    pub warnings: Vec<(&'static str, String)>,
    pub requeue_after: Option<Duration>,
}

pub fn plan_binding(snapshot: &BindingSnapshot) -> BindingPlan {
    let (settings, Some(binding)) = (&snapshot.settings, &snapshot.binding) else { return BindingPlan::default() };
    let set_finalizer =
        |present| BindingPlan { action: Some(BindingAction::SetFinalizer(present)), ..BindingPlan::default() };
    let leftovers = match (&snapshot.leftovers, settings.has_finalizer) {
        (None, false) => return set_finalizer(true),
        (None, true) => return report(snapshot, binding, None),
        (Some(_), false) => return BindingPlan::default(),
        (Some(leftovers), true) => leftovers,
    };
    let is_empty = |left: &Option<Vec<Leftover>>| left.as_ref().is_some_and(Vec::is_empty);
    if is_empty(&leftovers.vnodes) && is_empty(&leftovers.in_worker) {
        return set_finalizer(false);
    }
    if is_empty(&leftovers.vnodes) && settings.abandons_worker {
        let left =
            leftovers.in_worker.as_deref().map_or("whatever it held, which could not be listed".to_owned(), count);
        return BindingPlan {
            warnings: vec![("WorkerAbandoned", format!("Left in the worker: {left}"))],
            ..set_finalizer(false)
        };
    }
    let deleted = binding.metadata.deletion_timestamp.as_ref().map_or(snapshot.now, |time| time.0);
    let is_slow = snapshot.now.duration_since(deleted) >= PATIENCE;
    let requeue_after = Some(if is_slow { SLOW_UNBINDING_CHECK } else { UNBINDING_CHECK });
    BindingPlan { requeue_after, ..report(snapshot, binding, is_slow.then(|| describe_wait(leftovers, settings))) }
}

/// `wait` is the reason and message of what a slow unbinding waits for.
fn report(snapshot: &BindingSnapshot, binding: &ClusterBinding, wait: Option<(&'static str, String)>) -> BindingPlan {
    let previous = binding.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let present = |type_: &str| previous.iter().find(|condition| condition.type_ == type_);
    let (mut conditions, mut warnings) = (Conditions::after(previous, None, snapshot.now), Vec::new());
    let caches = match &snapshot.caches {
        CacheHealth::Degraded { message, .. } => Some(Err(("WatchFailing", message.clone()))),
        CacheHealth::Healthy => Some(Ok(("WatchesWork", "the syncer follows both clusters"))),
        CacheHealth::Syncing => None,
    };
    let (network, is_isolated) = (snapshot.network.as_ref(), snapshot.settings.spec.is_isolated());
    let flat = network.filter(|_| !is_isolated);
    for (type_, finding) in [
        (CACHES_SYNCED, caches),
        (CLEANED_UP, wait.map(Err)),
        (DNS_MIRRORED, network.map(if is_isolated { resolver_finding } else { dns_finding })),
        (INTRANET_USABLE, flat.map(intranet_finding)),
        (SERVICES_MIRRORED, flat.map(services_finding)),
        (POLICIES_TRANSLATED, network.map(policies_finding)),
    ] {
        match finding {
            Some(Err((reason, message))) => {
                conditions.set(type_, false, reason, &message);
                // Withholding consent is the owner's right, and no fault.
                if reason != NO_CONSENT && present(type_).is_none_or(|condition| condition.message != message) {
                    warnings.push((reason, message));
                }
            }
            // A binding that has never had the problem gets no condition, which saves a write.
            Some(Ok((reason, message))) if present(type_).is_some() => conditions.set(type_, true, reason, message),
            _ => {}
        }
    }
    let mut next = conditions.finish();
    next.retain(|condition| !is_isolated || ![INTRANET_USABLE, SERVICES_MIRRORED].contains(&condition.type_.as_str()));
    BindingPlan {
        action: (next != previous).then_some(BindingAction::SetConditions(next)),
        warnings,
        requeue_after: None,
    }
}

/// The reason and message of a condition that is true, or false.
type Finding = Result<(&'static str, &'static str), (&'static str, String)>;

fn dns_finding(network: &NetworkProblems) -> Finding {
    if network.is_dns_denied {
        let message =
            "lookups of leased pods may fail, since the owner's networkPolicy.deniedCIDRs covers pods of this cluster";
        return Err(("EndpointsDenied", message.to_owned()));
    }
    let Some(service) = &network.empty_dns else {
        return Ok(("EndpointsFound", "leased pods can reach this cluster's DNS"));
    };
    let effect = match network.terms.allows_services {
        true => "NetworkPolicies cannot allow the lookups of leased pods",
        false => "leased pods resolve no names",
    };
    let message = format!(
        "{effect}, since the Service {service} has no ready endpoint: if this cluster's DNS Service \
         has another name, give it in the chart value dnsService"
    );
    Err(("NoEndpoints", message))
}

fn resolver_finding(network: &NetworkProblems) -> Finding {
    if !network.terms.resolvers.is_empty() {
        return Ok(("ResolverNamed", "leased pods use the resolver that the owner names"));
    }
    Err((
        "NoResolver",
        "leased pods resolve no names: the owner can name a DNS server in the worker chart's resolver.addresses"
            .to_owned(),
    ))
}

fn services_finding(network: &NetworkProblems) -> Finding {
    if network.terms.allows_services {
        return Ok(("Allowed", "the Services that leased pods use are mirrored"));
    }
    let message =
        "leased pods can use only headless Services, since the owner has not set services.enabled in the worker chart";
    Err((NO_CONSENT, message.to_owned()))
}

fn policies_finding(network: &NetworkProblems) -> Finding {
    if network.terms.allows_policies {
        return Ok(("Allowed", "the NetworkPolicies that select leased pods are translated"));
    }
    let message = "NetworkPolicies do not hold for leased pods, since the owner has not set networkPolicy.translate in the worker chart";
    Err((NO_CONSENT, message.to_owned()))
}

fn intranet_finding(network: &NetworkProblems) -> Finding {
    if network.without_address.is_empty() {
        return Ok(("NoneIgnored", "no -intranet Service is ignored"));
    }
    let services = network.without_address.join(" and ");
    Err((
        "OnlyHostname",
        format!("the load balancer of {services} has no IP address, so leased pods use the mirror instead"),
    ))
}

/// The message has no counts, so that it changes only a few times however many objects are going.
fn describe_wait(leftovers: &Leftovers, settings: &Settings) -> (&'static str, String) {
    let in_worker = if settings.abandons_worker { Some(&[][..]) } else { leftovers.in_worker.as_deref() };
    let mut left: Vec<_> = [leftovers.vnodes.as_deref(), in_worker].into_iter().flatten().flatten().collect();
    left.sort();
    let held = left.iter().filter(|left| !left.finalizers.is_empty()).take(MOST_NAMED);
    let held: Vec<_> =
        held.map(|left| format!("the {} {} is {}", left.kind, left.name, held_by(&left.finalizers))).collect();
    if !held.is_empty() {
        return (WAITING_FOR_FINALIZER, held.join("; "));
    }
    let mut kinds: Vec<_> = left.iter().map(|left| format!("{}s", left.kind)).collect();
    kinds.dedup();
    let message = match (&leftovers.vnodes, in_worker) {
        (None, _) => "the vnodes cannot be listed".to_owned(),
        (_, None) => "the worker's objects cannot be listed".to_owned(),
        _ => format!("these are yet to be removed: {}", kinds.join(", ")),
    };
    ("WaitingForCleanup", message)
}

fn count(left: &[Leftover]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    left.iter().for_each(|left| *counts.entry(left.kind).or_default() += 1);
    let counted = counts.iter().map(|(kind, count)| format!("{count} {kind}{}", if *count == 1 { "" } else { "s" }));
    counted.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::model::fixtures::{self, Edit};

    fn one(kind: &'static str, finalizers: &[&str]) -> Option<Vec<Leftover>> {
        Some(vec![Leftover {
            kind,
            name: "x".to_owned(),
            finalizers: finalizers.iter().map(|&name| name.into()).collect(),
        }])
    }

    fn unbind(it: &mut BindingSnapshot, seconds: i64, vnodes: Option<Vec<Leftover>>, in_worker: Option<Vec<Leftover>>) {
        it.binding.as_mut().unwrap().metadata.deletion_timestamp = Some(Time(fixtures::ago(seconds)));
        it.leftovers = Some(Leftovers { vnodes, in_worker });
    }

    fn abandon(it: &mut BindingSnapshot) -> &mut BindingSnapshot {
        Arc::make_mut(&mut it.settings).abandons_worker = true;
        it
    }

    #[test]
    fn holds_the_binding_until_nothing_is_left_and_names_each_wait() {
        const NONE: Option<Vec<Leftover>> = Some(Vec::new());
        let cases: [(Edit<BindingSnapshot>, &str); 13] = [
            (|_| {}, ""),
            (|it| Arc::make_mut(&mut it.settings).has_finalizer = false, "hold"),
            (
                |it| it.caches = CacheHealth::Degraded { message: "no".to_owned(), stops_heartbeats: true },
                "report; WatchFailing no",
            ),
            (|it| it.network = Some(NetworkProblems::default()), "report"),
            (|it| unbind(it, 0, NONE, NONE), "release"),
            (|it| unbind(it, 14, NONE, one("pod", &["a"])), ""),
            (
                |it| unbind(it, 15, NONE, one("pod", &["a"])),
                "report; WaitingForFinalizer the pod x is held by the finalizer a",
            ),
            (
                |it| unbind(it, 15, one("vnode", &[]), one("pod", &[])),
                "report; WaitingForCleanup these are yet to be removed: pods, vnodes",
            ),
            (|it| unbind(it, 15, NONE, None), "report; WaitingForCleanup the worker's objects cannot be listed"),
            (|it| unbind(abandon(it), 0, None, None), ""),
            (
                |it| unbind(abandon(it), 15, one("vnode", &["a"]), None),
                "report; WaitingForFinalizer the vnode x is held by the finalizer a",
            ),
            (|it| unbind(abandon(it), 0, NONE, one("pod", &[])), "release; WorkerAbandoned Left in the worker: 1 pod"),
            (|it| it.binding = None, ""),
        ];
        for (edit, expected) in cases {
            let settings = Arc::new(fixtures::settings());
            let binding = Some(ClusterBinding::new("binding", settings.spec.clone()));
            let mut snapshot = BindingSnapshot {
                now: fixtures::now(),
                settings,
                binding,
                caches: CacheHealth::Healthy,
                network: Some(NetworkProblems { terms: fixtures::consent(), ..NetworkProblems::default() }),
                leftovers: None,
            };
            edit(&mut snapshot);
            let plan = plan_binding(&snapshot);
            let action = plan.action.map(|action| match action {
                BindingAction::SetFinalizer(true) => "hold".to_owned(),
                BindingAction::SetFinalizer(false) => "release".to_owned(),
                BindingAction::SetConditions(_) => "report".to_owned(),
            });
            let warnings = plan.warnings.iter().map(|(reason, message)| format!("{reason} {message}"));
            assert_eq!(action.into_iter().chain(warnings).collect::<Vec<_>>().join("; "), expected);
        }
    }
}
