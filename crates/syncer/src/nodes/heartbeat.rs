//! A vnode's Lease, renewed for as long as its worker node is known to report.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kubeocean_runtime::Requeue;
use kubeocean_runtime::clock;
use serde_json::json;

use crate::state::Syncer;

// A kubelet's own figures.
const INTERVAL: Duration = Duration::from_secs(10);
const DURATION_SECONDS: u32 = 40;
/// The vnodes take turns through the interval, or all would renew at once for ever after a start. Those that share a
/// turn share the cost of waking up.
const TURNS: u16 = 50;
/// Twice what the first lists took with 1,000 vnodes on overloaded API servers.
const LONGEST_START: Duration = Duration::from_secs(90);

pub async fn renew(syncer: &Syncer, node: String) -> anyhow::Result<Requeue> {
    let is_alive = syncer.link.is_up() && syncer.worker.nodes.get(&node).is_some_and(|node| node.is_reporting());
    let Some(vnode) = syncer.vnode_of(&node).filter(|_| is_alive) else { return Ok(Requeue::ON_CHANGE) };
    // A syncer that cannot get started must not pass for one that runs pods.
    if syncer.memory.lock().listing_since.is_some_and(|since| since.elapsed() > LONGEST_START) {
        return Ok(Requeue::after(INTERVAL));
    }
    let lease = json!({
        "metadata": { "name": vnode.name, "ownerReferences": [vnode.owner_reference()] },
        "spec": { "holderIdentity": vnode.name, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": MicroTime(clock::now()) },
    });
    syncer.computing.leases.apply(&vnode.name, &lease).await?;
    Ok(Requeue::after(until_turn(vnode.port % TURNS, clock::now())))
}

fn until_turn(turn: u16, now: Timestamp) -> Duration {
    let step = INTERVAL / TURNS.into();
    // At least a step away, so that a timer that fires early does not renew twice.
    let ahead = (step * turn.into()).as_millis() as i64 - now.as_millisecond() - step.as_millis() as i64;
    step + Duration::from_millis(ahead.rem_euclid(INTERVAL.as_millis() as i64).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vnode_keeps_its_turn_however_long_the_call_took() {
        for (turn, now, wait) in
            [(0, 30_005, 9995), (0, 33_000, 7000), (0, 39_999, 10_001), (49, 30_000, 9800), (5, 30_000, 1000)]
        {
            assert_eq!(until_turn(turn, Timestamp::from_millisecond(now).unwrap()).as_millis(), wait);
        }
    }
}
