//! Chooses the sizes of a WorkerCluster's autoscaled groups, and writes them to `status.autoscaling`.
//!
//! It creates and deletes no machine: `group` does that, by the stored size. The decision is `kubeocean_autoscaling::plan`.

mod apply;
mod borrowers;
mod node;
mod offers;
mod snapshot;

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use kubeocean_api::nodegroup::NodeGroup;
use kubeocean_runtime::{Freshness, Requeue, cache::WatchHealth, clock};

use self::snapshot::{GroupSnapshot, Sources, stored_status};
use crate::{
    error::{Error, ErrorKind, Result},
    keys::ClusterKey,
    object::ObjectExt,
    settings::Settings,
    state::Context,
    worker::{Worker, lending::Lending, usage::Usage},
};

/// Plans run on a timer and not at each change of a pod, which bounds their cost in a busy cluster.
const INTERVAL: Duration = Duration::from_secs(5);

pub async fn reconcile(context: &Context, key: ClusterKey) -> anyhow::Result<Requeue> {
    let Some(connection) = context.connection(&key) else { return Ok(Requeue::ON_CHANGE) };
    let mut groups = context.groups.find(&key);
    groups.retain(|group| is_autoscaled(group) || stored_status(group).is_some());
    if groups.is_empty() {
        if let Ok(worker) = connection {
            worker.usage.stop();
            worker.lending.stop();
        }
        return Ok(Requeue::ON_CHANGE);
    }
    let results = match (connection, context.cluster(&key)) {
        (Ok(worker), Ok(cluster)) => scale(context, &worker, cluster.uid_str(), &groups).await,
        (Err(error), _) | (_, Err(error)) => stand_still(context, None, &groups, &error).await,
    };
    // A back-off would let one group's trouble slow the others down.
    for error in results.into_iter().filter_map(Result::err) {
        tracing::info!(cluster = %key, %error, "autoscaling will try again");
    }
    Ok(Requeue::after(INTERVAL))
}

fn is_autoscaled(group: &NodeGroup) -> bool {
    group.spec.autoscaling.is_some() && !group.is_deleting()
}

async fn scale(context: &Context, worker: &Worker, cluster_uid: &str, groups: &[Arc<NodeGroup>]) -> Vec<Result<()>> {
    let usage = worker.usage.start(|| Usage::new(&worker.client), Usage::watch);
    let watches = [context.groups.health(), context.machines.health(), worker.nodes.cache.health()];
    let is_current = check(watches.into_iter().chain(usage.watches()), "kubeocean-nodegroup chart");
    if is_current != Some(Ok(())) {
        usage.clocks.lock().watched_since = clock::now();
        let Some(Err(error)) = is_current else { return Vec::new() };
        return stand_still(context, Some(worker), groups, &error).await;
    }
    // A group's status says that it may have offers before it makes one, and until they are gone.
    let may_have_offers = |group: &Arc<NodeGroup>| {
        group.spec.autoscaling.as_ref().is_some_and(|spec| spec.borrowed.is_some())
            || stored_status(group).is_some_and(|status| status.borrowers.is_some())
    };
    let lending = if groups.iter().any(may_have_offers) {
        let lending = worker.lending.start(|| Lending::new(&worker.client, cluster_uid), Lending::watch);
        let Some(is_current) = check(lending.watches(), "kubeocean-worker and kubeocean-nodegroup charts") else {
            return Vec::new();
        };
        Some(is_current.map(|()| lending))
    } else {
        worker.lending.stop();
        None
    };
    plan_and_apply(Sources { context, worker, usage: &usage, lending, now: clock::now() }, cluster_uid, groups).await
}

/// Returns `None` while it is worth waiting for the watches.
fn check<'a>(watches: impl IntoIterator<Item = &'a WatchHealth>, charts: &str) -> Option<Result<()>> {
    let mut is_current = true;
    for watch in watches {
        match watch.failure() {
            Some((_, cause)) if watch.is_refused() => {
                let message = format!("{cause}; install or upgrade the {charts} in the worker cluster");
                return Some(Err(Error::new(ErrorKind::PermissionMissing, message)));
            }
            Some((_, cause)) => return Some(Err(Error::new(ErrorKind::ClusterUnreachable, cause))),
            None => is_current &= watch.freshness() == Freshness::Current,
        }
    }
    is_current.then_some(Ok(()))
}

async fn plan_and_apply(sources: Sources<'_>, cluster_uid: &str, groups: &[Arc<NodeGroup>]) -> Vec<Result<()>> {
    let Sources { context, worker, usage, now, .. } = sources;
    let (mut snapshots, mut invalid, mut clocks) = (Vec::new(), Vec::new(), HashMap::new());
    for group in groups.iter().filter(|group| is_autoscaled(group)) {
        match Settings::parse(&group.spec) {
            Ok(settings) => {
                snapshots.extend(settings.scaling.as_ref().map(|it| sources.group(group, (&settings, it), &mut clocks)))
            }
            Err(error) => invalid.push((group, error)),
        }
    }
    usage.clocks.lock().nodes = clocks;
    snapshots.sort_by_key(|snapshot: &GroupSnapshot| (Reverse(snapshot.priority), snapshot.facts.name.clone()));
    let facts: Vec<_> = snapshots.iter().map(|snapshot| snapshot.facts.clone()).collect();
    let (decisions, memory) =
        kubeocean_autoscaling::plan(&facts, &sources.demands(&snapshots), &usage.memory.lock(), now);
    *usage.memory.lock() = memory;

    let lending = sources.lending.and_then(Result::ok);
    let wanted = snapshots.iter().flat_map(|snapshot| {
        snapshot.offers.iter().map(|offer| (offer.namespace.as_str(), offers::offer_name(&snapshot.object)))
    });
    let withdrawn = match &lending {
        Some(lending) => offers::withdraw_others(lending, &Vec::from_iter(wanted)).await,
        None => Ok(()),
    };
    for snapshot in snapshots.iter_mut().filter(|it| withdrawn.is_err() && it.borrowers.is_none()) {
        snapshot.borrowers = stored_status(&snapshot.object).and_then(|status| status.borrowers.clone());
    }
    let mut results = Vec::new();
    for (snapshot, decision) in snapshots.iter().zip(decisions) {
        let applied = apply::apply(context, worker, snapshot, decision, now).await;
        for (lending, offer) in lending.iter().cycle().zip(&snapshot.offers).filter(|_| applied.is_ok()) {
            results.push(offers::publish(lending, cluster_uid, &snapshot.object, offer).await);
        }
        results.push(applied);
    }
    for (group, error) in invalid {
        results.push(apply::report(context, group, &error).await);
    }
    for group in groups.iter().filter(|group| !is_autoscaled(group) && withdrawn.is_ok()) {
        results.push(apply::let_go(context, Some(worker), group).await);
    }
    results.push(withdrawn);
    results
}

/// No size changes, and no deletion is held up.
async fn stand_still(
    context: &Context,
    worker: Option<&Worker>,
    groups: &[Arc<NodeGroup>],
    error: &Error,
) -> Vec<Result<()>> {
    let mut results = Vec::new();
    for group in groups {
        if is_autoscaled(group) {
            results.push(apply::report(context, group, error).await);
        } else if group.is_deleting() || worker.is_some() {
            results.push(apply::let_go(context, worker, group).await);
        }
    }
    results
}
