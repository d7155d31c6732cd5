//! Watches that note when each thing was first seen.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Node, Pod};
use kubeocean_e2e::{cluster::RUNTIME, install::MOUNT, prelude::*};
use kubeocean_runtime::{Cache, Object, Objects};
use parking_lot::Mutex;

use crate::{bare::Bare, fleet::TEAM};

/// What some running pods are given while the syncer is down.
pub const NEW_LABEL: &str = "relabelled";
/// Far longer than any step of the full size takes.
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Seen {
    Bound,
    Running,
    Removed,
    Created,
    PhysicalRunning,
    PhysicalRelabelled,
    VnodeReady,
    VnodeLeftReady,
    VnodeClosed,
}

/// By virtual pod or vnode.
#[derive(Clone, Default)]
pub struct Observer(Arc<Mutex<HashMap<Seen, HashMap<String, Instant>>>>);

/// A name, and two facts about what has it.
type Facts = (String, bool, bool);

impl Observer {
    pub fn start(computing: &Bare, worker: &Bare) -> Self {
        let observer = Self::default();
        let pod = |name: Option<&String>, pod: &Object| {
            let is_relabelled = pod.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(NEW_LABEL));
            Some((name?.clone(), pod.data["status"]["phase"] == "Running", is_relabelled))
        };
        let virtual_pods = Cache::new(Objects::of::<Pod>(&computing.0).within(TEAM).without(["spec"]), move |found| {
            pod(found.metadata.name.as_ref(), &found)
        });
        observer.follow(virtual_pods, |_, new| match new {
            Some((_, runs, _)) => [Some(Seen::Bound), runs.then_some(Seen::Running)],
            None => [Some(Seen::Removed), None],
        });
        let physical_pods = Cache::new(Objects::of::<Pod>(&worker.0).within(MOUNT).without(["spec"]), move |found| {
            pod(found.metadata.annotations.as_ref()?.get("kubeocean.io/virtual-pod-name"), &found)
        });
        observer.follow(physical_pods, |_, new| {
            let running = new.filter(|new| new.1);
            [
                new.map(|_| Seen::Created),
                running.map(|new| if new.2 { Seen::PhysicalRelabelled } else { Seen::PhysicalRunning }),
            ]
        });
        let vnodes = Cache::new(Objects::of::<Node>(&computing.0), |node| {
            let is_closed = node.data.taints().iter().any(|taint| taint.contains("out-of-time-windows"));
            Some((node.metadata.name.filter(|name| name.starts_with("vnode-"))?, node.data.is("Ready"), is_closed))
        });
        observer.follow(vnodes, |old, new| {
            let left = old.is_some_and(|old| old.1).then_some(Seen::VnodeLeftReady);
            [
                if new.is_some_and(|new| new.1) { Some(Seen::VnodeReady) } else { left },
                new.filter(|new| new.2).map(|_| Seen::VnodeClosed),
            ]
        });
        observer
    }

    fn follow(&self, cache: Cache<Facts>, judge: fn(Option<&Facts>, Option<&Facts>) -> [Option<Seen>; 2]) {
        let times = self.0.clone();
        cache.subscribe(move |old, new| {
            let (now, name) = (Instant::now(), &new.or(old).unwrap().0);
            for seen in judge(old.map(|old| &**old), new.map(|new| &**new)).into_iter().flatten() {
                times.lock().entry(seen).or_default().entry(name.clone()).or_insert(now);
            }
        });
        RUNTIME.spawn(async move { cache.watch().await });
    }

    /// When it was first seen of each name with that prefix.
    pub fn times(&self, seen: Seen, prefix: &str) -> HashMap<String, Instant> {
        let all = self.0.lock();
        let matching = all.get(&seen).into_iter().flatten().filter(|(name, _)| name.starts_with(prefix));
        matching.map(|(name, time)| (name.clone(), *time)).collect()
    }

    /// Waits until it was seen of `count` names with that prefix, and returns the time of the last.
    pub fn until(&self, seen: Seen, prefix: &str, count: usize) -> Instant {
        let (started, mut told) = (Instant::now(), Instant::now());
        loop {
            let times = self.times(seen, prefix);
            if times.len() >= count {
                return times.into_values().max().unwrap();
            }
            assert!(started.elapsed() < PATIENCE, "only {} of {count} were {seen:?}", times.len());
            if told.elapsed() > Duration::from_secs(15) {
                eprintln!("    {seen:?}: {} of {count}", times.len());
                told = Instant::now();
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }
}
