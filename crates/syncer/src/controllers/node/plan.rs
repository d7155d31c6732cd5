//! Decides a node's vnode, which of its pods must go, and when time alone changes either.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kubeocean_api::keys::taint;
use kubeocean_leasing::{
    LendingDecision, Resources,
    share::{Countdown, Excess, Share},
    state::LendingState,
};
use kubeocean_translate::{
    node::{Lending, Mirror, PLACEMENT_BACKOFF, Vnode},
    pod::{PackedVirtual, Phase, PodId, lifecycle},
};
use serde_json::Value;

use crate::model::{
    health::WorkerHealth,
    keys::PodKey,
    lending::{LeasedPod, LendingInputs, departures},
    mirrored::{WAITING_FOR_FINALIZER, held_by},
    node_state::NodeState,
    quota::QuotaEffect,
};

/// How long the `NoExecute` taint waits for tolerations whose patches fail. The syncer's own evictions do not wait.
const TOLERATION_PATIENCE: SignedDuration = SignedDuration::from_mins(10);

pub struct NodeSnapshot {
    pub now: Timestamp,
    pub lending: LendingInputs,
    pub is_worker_synced: bool,
    pub are_virtual_pods_synced: bool,
    /// Whether one of the syncer's watches keeps failing.
    pub is_degraded: bool,
    pub vnode: Option<Arc<Vnode>>,
    /// The last state of the node's vnode, if somebody has deleted that.
    pub deleted_vnode: Option<Arc<Vnode>>,
    /// While there is no vnode, an empty one with a free name and port.
    pub blank_vnode: Option<Vnode>,
    pub leased: Vec<LeasedPod>,
    pub virtual_pods: Vec<Arc<PackedVirtual>>,
    /// The pods that hold a reservation on the node.
    pub reserved: Vec<PodKey>,
    pub placement_failure: Option<Timestamp>,
    pub quota: QuotaEffect,
    /// The addresses of the ready proxiers, sorted.
    pub proxiers: Vec<String>,
}

pub enum VnodeAction {
    None,
    Create {
        name: String,
        port: u16,
        manifest: Value,
    },
    /// The node needs a vnode, and none can be named.
    NoFreeName,
    Update {
        current: Arc<Vnode>,
        next: Box<Vnode>,
        first: Option<KeepFinished>,
        now: Timestamp,
    },
    Delete(Arc<Vnode>),
    /// Our finalizer only keeps a vnode from vanishing while no syncer runs. If it is still needed, it is made again.
    RemoveFinalizer {
        name: String,
        patch: Value,
    },
    /// The deleted vnode is not needed again.
    ForgetDeleted,
}

/// What precedes the `NoExecute` taint, which would delete the finished pods and so their logs.
pub struct KeepFinished {
    /// The vnode meanwhile.
    pub closed: Box<Vnode>,
    pub patches: Vec<(PodId, Value)>,
    /// Whether the taint has waited so long that it comes even if a patch fails.
    pub is_last_try: bool,
}

pub struct NodePlan {
    pub vnode: VnodeAction,
    /// What the log gives as the reason for that action.
    pub reason: &'static str,
    pub state: Option<Arc<NodeState>>,
    pub placement_backoff_has_ended: bool,
    /// The reason and message of an Event about a deleted vnode that is still there.
    pub deletion_warning: Option<(Arc<Vnode>, &'static str, String)>,
    pub requeue_at: Option<Timestamp>,
}

/// What follows from the policy, once the worker is known.
struct Decided<'a> {
    decision: LendingDecision<'a>,
    share: Option<Share>,
    excess: Option<Excess>,
    countdown: Countdown,
}

pub fn plan_node(snapshot: &NodeSnapshot) -> NodePlan {
    let NodeSnapshot { now, lending, .. } = snapshot;
    let decided = (snapshot.is_worker_synced || lending.settings.abandons_worker).then(|| decide(snapshot));
    let state = decided.as_ref().map(|decided| decided.decision.state);
    let is_occupied = !lending.settings.abandons_worker && is_occupied(snapshot);
    // Pods that are not listed yet may still need to hear how they ended.
    let is_known_empty = !is_occupied && (snapshot.are_virtual_pods_synced || lending.settings.abandons_worker);
    let is_unwanted = matches!(state, Some(LendingState::Withdrawn { .. })) && is_known_empty;
    let backoff = placement_backoff(snapshot);
    let showing =
        |vnode: &Vnode, state| mirror(snapshot, vnode, decided.as_ref().zip(state), backoff.map(|(since, _)| since));
    let mirrored = |vnode: &Vnode| showing(vnode, state);
    let keep_finished = |current: &Vnode| match state? {
        LendingState::OutOfWindows { since, evicting: true } if !current.has_evicting_taint() => {
            let patches = Some(finished_pods_patches(snapshot)).filter(|patches| !patches.is_empty())?;
            let closed = showing(current, Some(LendingState::OutOfWindows { since, evicting: false }));
            let is_last_try = now.duration_since(decided.as_ref()?.decision.reclaim?) > TOLERATION_PATIENCE;
            Some(KeepFinished { closed: Box::new(closed), patches, is_last_try })
        }
        _ => None,
    };

    let create = |vnode: &Vnode| VnodeAction::Create {
        name: vnode.name.clone(),
        port: vnode.port,
        manifest: mirrored(vnode).manifest(*now),
    };
    let update = |current: &Arc<Vnode>| match mirrored(current) {
        next if next == **current => VnodeAction::None,
        next => VnodeAction::Update {
            current: current.clone(),
            next: Box::new(next),
            first: keep_finished(current),
            now: *now,
        },
    };
    let is_lent = matches!(state, Some(LendingState::Open | LendingState::Ending | LendingState::OutOfWindows { .. }))
        && decided.as_ref().is_some_and(|decided| decided.decision.terms().is_some());
    let can_create = lending.node.is_some()
        && lending.worker == WorkerHealth::Healthy
        && lending.settings.has_finalizer
        && snapshot.quota != QuotaEffect::Unknown;
    // A cloud controller deletes every unready node for which it finds no machine. Each new vnode would meet the same
    // end, so one that is deleted before it was ever Ready is kept until it is.
    let kept = snapshot.vnode.as_ref().filter(|vnode| vnode.is_deleting && !is_unwanted && vnode.was_never_ready());
    let held = snapshot.vnode.as_ref().filter(|vnode| !vnode.blocking_finalizers().is_empty());
    let action = match (&snapshot.vnode, &snapshot.deleted_vnode) {
        (Some(vnode), _) if vnode.is_deleting => match vnode.release_patch() {
            Some(_) if kept.is_some() => update(vnode),
            Some(patch) => VnodeAction::RemoveFinalizer { name: vnode.name.clone(), patch },
            // Pods can still be scheduled to a vnode that another finalizer holds, so it must still open and close.
            None => held.map_or(VnodeAction::None, update),
        },
        (Some(vnode), _) if is_unwanted => VnodeAction::Delete(vnode.clone()),
        (Some(vnode), _) => update(vnode),
        (None, _) if is_unwanted => VnodeAction::ForgetDeleted,
        // It is made again at once, even during an outage, or the computing cluster would delete its pods.
        (None, Some(deleted)) => create(deleted),
        (None, None) if (is_lent || is_occupied) && can_create => {
            snapshot.blank_vnode.as_ref().map_or(VnodeAction::NoFreeName, create)
        }
        (None, None) => VnodeAction::None,
    };

    let warn = |vnode: &Arc<Vnode>| {
        let message = format!("The vnode was deleted, and is {}", held_by(&vnode.blocking_finalizers()));
        (vnode.clone(), WAITING_FOR_FINALIZER, message)
    };
    let warn_kept = |vnode: &Arc<Vnode>| {
        let message = "The vnode was deleted while it was not Ready, as cloud controllers do. It stays with its pods until \
                       it is Ready, and is then made again";
        (vnode.clone(), "DeletedWhileNotReady", message.to_owned())
    };
    let wanted = if is_unwanted { None } else { decided.as_ref() };
    let timers = wanted.into_iter().flat_map(|decided| timers(decided, *now)).flatten();
    NodePlan {
        vnode: action,
        reason: reason(snapshot, decided.as_ref()),
        state: wanted.map(|decided| Arc::new(node_state(snapshot, decided))),
        placement_backoff_has_ended: backoff.is_none(),
        deletion_warning: held.map(warn).or_else(|| kept.map(warn_kept)),
        requeue_at: timers.chain(backoff.map(|(_, until)| until)).min(),
    }
}

fn decide(snapshot: &NodeSnapshot) -> Decided<'_> {
    let NodeSnapshot { now, lending, leased, .. } = snapshot;
    let decision = lending.decide(*now);
    let share = lending.share(&decision);
    // A lease from old or half-listed caches neither starts nor ends a countdown.
    if !lending.is_current || !snapshot.are_virtual_pods_synced {
        return Decided { decision, share, excess: None, countdown: lending.countdown };
    }
    let excess = share.as_ref().and_then(|share| lending.excess(share, leased, *now));
    let countdown = share.as_ref().map(|share| share.countdown(excess.as_ref(), lending.countdown)).unwrap_or_default();
    Decided { decision, share, excess, countdown }
}

/// Whether a physical pod is there or about to be, or a virtual pod still waits to hear how its own ended.
fn is_occupied(snapshot: &NodeSnapshot) -> bool {
    let awaits_ending =
        |pod: &Arc<PackedVirtual>| pod.has_started && !pod.is_finished() || pod.deletion_grace > Some(0);
    !snapshot.leased.is_empty() || !snapshot.reserved.is_empty() || snapshot.virtual_pods.iter().any(awaits_ending)
}

fn finished_pods_patches(snapshot: &NodeSnapshot) -> Vec<(PodId, Value)> {
    // A virtual pod may not have heard yet that its physical pod has finished.
    let ended = snapshot.leased.iter().filter(|leased| leased.physical.is_finished());
    let unaware = ended.filter_map(|leased| leased.pod.as_ref()).filter(|pod| !pod.is_finished());
    let finished = snapshot.virtual_pods.iter().filter(|pod| pod.is_finished()).chain(unaware);
    let staying = finished.filter(|pod| pod.deletion_grace.is_none());
    staying.filter_map(|pod| Some((pod.id.clone(), lifecycle::outlast_window(&pod.unpack())?))).collect()
}

/// The start and end of the back-off after a pod that the worker could not place, while one runs.
fn placement_backoff(snapshot: &NodeSnapshot) -> Option<(Timestamp, Timestamp)> {
    let recorded = snapshot.vnode.as_ref().and_then(|vnode| vnode.tainted_at(taint::PLACEMENT_FAILED));
    let since = snapshot.placement_failure.max(recorded)?.min(snapshot.now);
    let until = since.checked_add(PLACEMENT_BACKOFF).ok()?;
    (snapshot.now < until).then_some((since, until))
}

fn mirror(
    snapshot: &NodeSnapshot,
    vnode: &Vnode,
    decided: Option<(&Decided, LendingState)>,
    placement_failed: Option<Timestamp>,
) -> Vnode {
    let (inputs, settings) = (&snapshot.lending, &snapshot.lending.settings);
    // During a list the owner's pods may be counted twice, so a vnode keeps the lease that it shows.
    let shows_lease = inputs.is_current || vnode.lease().is_zero();
    let lease = decided.and_then(|(decided, _)| Some(&decided.share.as_ref()?.lease)).filter(|_| shows_lease);
    let offer = lease.and_then(|lease| match &snapshot.quota {
        QuotaEffect::Unknown => None,
        QuotaEffect::None => Some((lease.clone(), &[][..])),
        QuotaEffect::Share(share) => Some((share.offer(lease), &share.quotas[..])),
    });
    let lending = decided.map(|(decided, standing)| Lending {
        standing,
        policy: decided.decision.policy,
        lease: offer.as_ref().map(|(offer, _)| offer),
        default_taint: !settings.spec.disable_node_default_taint,
        placement_failed,
        over_lease_since: decided.countdown.over_lease_since,
    });
    let mirror = Mirror {
        binding: &settings.identity.binding_name,
        node: if inputs.worker == WorkerHealth::Healthy { inputs.node.as_deref() } else { None },
        lending: lending.as_ref(),
        worker_is_down: inputs.worker == WorkerHealth::Unreachable,
        proxiers: &snapshot.proxiers,
        open_metrics_port: settings.identity.open_metrics_port,
        now: snapshot.now,
    };
    let mut next = vnode.mirroring_for(&settings.spec, mirror).with_degraded_taint(snapshot.is_degraded);
    if let Some((decided, _)) = decided {
        next = next.with_outlook(&decided.decision, decided.countdown, snapshot.now);
    }
    if let Some((_, quotas)) = offer {
        next = next.limited_by(quotas);
    }
    let mut unused = Resources::default();
    let idle = snapshot.virtual_pods.iter().filter(|pod| pod.never_runs() && pod.is_wanted());
    idle.for_each(|pod| unused.add(&pod.requests));
    next.with_room_for(&unused)
}

fn node_state(snapshot: &NodeSnapshot, decided: &Decided) -> NodeState {
    let (Decided { decision, excess, .. }, now) = (decided, snapshot.now);
    let is_open = decision.why_closed().is_none();
    let key = |leased: &LeasedPod| PodKey::of(&leased.physical.of);
    let victims = || excess.iter().flat_map(|excess| &excess.victims).map(PodKey::new).collect::<Vec<_>>();
    let mut state = NodeState {
        lending: decision.state,
        notice: decision.notice,
        hard_deadline: decision.hard_deadline,
        reclaim: decision.reclaim,
        countdown: decided.countdown,
        excess_notice: excess.as_ref().and_then(|excess| excess.notice(now)).map(|time| (time, victims())),
        departures: departures(decision, excess.as_ref(), &snapshot.leased, now),
        lent: decided.share.as_ref().filter(|_| is_open).map(|share| share.lease.clone()),
        outdated: if is_open { Vec::new() } else { snapshot.reserved.clone() },
        evict: match excess {
            _ if decision.state.is_evicting() => {
                snapshot.leased.iter().filter(|leased| !leased.physical.is_finished()).map(key).collect()
            }
            Some(excess) if excess.due <= now => victims(),
            _ => Vec::new(),
        },
    };
    for leased in &snapshot.leased {
        let own = state.excess_notice.as_ref().and_then(|_| state.excess_notice_of(&key(leased)));
        if is_outdated(leased, decision, decision.notice.into_iter().chain(own).min()) {
            state.outdated.push(key(leased));
        }
    }
    state.outdated.sort();
    state.evict.sort();
    state
}

/// Whether the pod controller has something to do about the node's lending state, notice or deadline.
fn is_outdated(LeasedPod { physical, pod }: &LeasedPod, decision: &LendingDecision, notice: Option<Timestamp>) -> bool {
    if physical.deletion_grace.is_some() {
        return false;
    }
    // A vnode that is going takes its finished pods with it.
    if physical.is_finished() {
        return matches!(decision.state, LendingState::Withdrawn { evicting: true, .. });
    }
    let ends_late = decision.hard_deadline.is_some_and(|deadline| physical.ends_at.is_none_or(|end| deadline < end));
    // A closed vnode stops the pods that the worker has yet to place.
    let may_be_unplaced = decision.state != LendingState::Open && physical.phase != Phase::Running;
    let has_old_notice = pod.as_ref().is_some_and(|pod| pod.notice != notice);
    !decision.state.is_evicting() && (ends_late || may_be_unplaced || has_old_notice)
}

fn timers(decided: &Decided, now: Timestamp) -> [Option<Timestamp>; 5] {
    let Decided { decision, share, excess, .. } = decided;
    let next_hour = decision.schedule().and_then(|schedule| schedule.hours_left(now).1);
    let [eviction, notice] = [excess.as_ref().map(|it| it.due), excess.as_ref().and_then(|it| it.notice_begins)]
        .map(|time| time.filter(|time| *time > now));
    [decision.changes_at, next_hour, share.as_ref().and_then(|share| share.changes_at), eviction, notice]
}

fn reason(snapshot: &NodeSnapshot, decided: Option<&Decided>) -> &'static str {
    match decided.map(|decided| decided.decision.why_closed()) {
        _ if snapshot.is_degraded => "a watch of the syncer keeps failing",
        None => "the worker is not listed yet",
        Some(Some(why)) => why,
        Some(None) => "the node is lent",
    }
}
