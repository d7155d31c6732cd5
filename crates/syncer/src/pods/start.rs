//! Admitting a virtual pod as a kubelet would, and creating its physical pod.

use std::{sync::Arc, time::Duration};

use futures::{future::try_join_all, try_join};
use jiff::Timestamp;
use kubeocean_leasing::admission::Fit;
use kubeocean_runtime::{ApiError, Requeue, clock};
use kubeocean_translate::{
    anchor::Anchor,
    node::host_ports,
    pod::{
        VirtualPod, metadata,
        physical::{Placement, Translated},
        status::Status,
    },
};

use super::{fail, tokens, write};
use crate::{
    ledger,
    lending::Verdict,
    metrics::{CREATE_ATTEMPTS, CREATE_ERRORS, CREATED},
    objects::{copies, endpoints},
    state::Syncer,
};

/// Why a pod does not start now.
enum Halt {
    /// Until something that we watch changes.
    Wait {
        reason: &'static str,
        message: String,
    },
    /// Its copies and tokens are being made or may be needed again at once, so it keeps its reservation.
    Blocked(String),
    /// The same, by something that we cannot watch, such as the worker's quota.
    Refused(String),
    Rejected {
        reason: String,
        message: String,
    },
    /// For a moment only, which is not worth telling.
    Pause,
    Error(anyhow::Error),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref::<ApiError>() {
            Some(refusal) if refusal.is_refusal() => Self::Refused(refusal.to_string()),
            _ => Self::Error(error),
        }
    }
}

fn wait(reason: &'static str, message: impl ToString) -> Halt {
    Halt::Wait { reason, message: message.to_string() }
}

pub async fn start(
    syncer: &Syncer,
    pod: &VirtualPod,
    node: &str,
    skipped: Option<&str>,
    has_predecessor: bool,
) -> anyhow::Result<Requeue> {
    let outcome = match skipped {
        Some(_) if host_ports::is_placeholder(pod) => Err(Halt::Pause),
        Some(why) => Err(wait("Skipped", why)),
        None if has_predecessor || !syncer.link.is_up() => Err(Halt::Pause),
        None => launch(syncer, pod, node).await,
    };
    let Err(halt) = outcome else { return Ok(Requeue::ON_CHANGE) };
    if matches!(halt, Halt::Wait { .. } | Halt::Rejected { .. } | Halt::Pause) {
        ledger::release(syncer, &pod.id.key());
    }
    let now = clock::now();
    let (reason, message, next) = match halt {
        Halt::Error(error) => return Err(error),
        Halt::Pause => return Ok(Requeue::ON_CHANGE),
        Halt::Rejected { reason, message } => {
            fail(syncer, pod, Status::of(pod, now), &reason, &message).await?;
            return Ok(Requeue::ON_CHANGE);
        }
        Halt::Wait { reason, message } => (reason, message, Requeue::ON_CHANGE),
        Halt::Blocked(message) => ("FailedCreatePod", message, Requeue::ON_CHANGE),
        Halt::Refused(message) => {
            // The longer it has waited, the less often we ask.
            let age = now.duration_since(pod.created).unsigned_abs();
            (
                "FailedCreatePod",
                message,
                Requeue::after((age / 4).clamp(Duration::from_secs(1), Duration::from_secs(60))),
            )
        }
    };
    // The status remembers what was said, across restarts and after the Event has expired.
    if write(syncer, pod, Status::of(pod, now).waiting(&message)).await? {
        syncer.events.warning(pod.id.reference(), reason, &message);
    }
    Ok(next)
}

struct Admitted {
    translated: Translated,
    anchor: Arc<Anchor>,
    max_grace: i64,
    hard_deadline: Option<Timestamp>,
}

async fn launch(syncer: &Syncer, pod: &VirtualPod, node: &str) -> Result<(), Halt> {
    let admitted = admit(syncer, pod, node, None)?;
    let copied = try_join_all(pod.references.iter().map(|reference| copies::sync(syncer, reference)));
    let (obstacles, _) = try_join!(copied, tokens::keep_fresh(syncer, pod))?;
    if let Some(obstacle) = obstacles.into_iter().flatten().next() {
        return Err(Halt::Blocked(obstacle));
    }

    // Again, since the window may have closed, or the pod been deleted, while all that was made.
    let current =
        syncer.computing.pods.get(&pod.id.key()).filter(|current| current.id == pod.id && current.is_wanted());
    let is_free = syncer.worker.physical_pods(&pod.id.key()).is_empty();
    current.filter(|current| is_free && !current.has_started).ok_or(Halt::Pause)?;
    create(syncer, pod, node, &admit(syncer, pod, node, Some(admitted))?).await
}

/// `earlier` saves translating the pod again.
fn admit(syncer: &Syncer, pod: &VirtualPod, node: &str, earlier: Option<Admitted>) -> Result<Admitted, Halt> {
    let verdict = Verdict::on(syncer, node, clock::now());
    if let Some(why) = verdict.obstacle() {
        return Err(wait("VnodeClosed", format!("Waiting for the vnode to open: {why}")));
    }
    let (Some(anchor), Some(lease), Some(max_grace)) = (syncer.anchor(), verdict.lease(syncer), verdict.max_grace())
    else {
        return Err(Halt::Pause);
    };
    let labels = syncer.computing.namespaces.get(&pod.id.namespace).unwrap_or_default();
    if !syncer.settings().namespaces.as_ref().is_ok_and(|selector| selector.matches(&pod.id.namespace, &labels)) {
        let message =
            format!("The namespace does not match spec.namespaceSelector of the ClusterBinding {}", syncer.name);
        return Err(wait("NamespaceNotSelected", message));
    }
    let routes = endpoints::routes(syncer).map_err(|message| wait("FailedCreatePod", message))?;
    let translated = match earlier.filter(|earlier| earlier.anchor == anchor) {
        Some(earlier) => Ok(earlier.translated),
        None => Translated::new(pod, node, anchor.allows_storage, &routes, &syncer.cluster_domain),
    };
    let enforces_limits = verdict.terms().is_some_and(|terms| terms.enforces_limits);
    let translated = translated.and_then(|translated| translated.limited(enforces_limits));
    let translated = translated.map_err(|refusal| wait("Unsupported", refusal))?;
    match ledger::reserve(syncer, pod, node, pod.requests(), &lease) {
        Fit::Now => Ok(Admitted { translated, anchor, max_grace, hard_deadline: verdict.hard_deadline }),
        Fit::OnceOthersHaveLeft => Err(Halt::Pause),
        Fit::No { reason, message } => Err(Halt::Rejected { reason, message }),
    }
}

async fn create(syncer: &Syncer, pod: &VirtualPod, node: &str, admitted: &Admitted) -> Result<(), Halt> {
    let (settings, max_grace, name) = (syncer.settings(), admitted.max_grace, admitted.translated.name());
    let placement = Placement {
        node,
        priority_class: settings.spec.priority_class(),
        direct: settings.spec.direct_scheduling,
        max_grace,
        now: clock::now(),
        ends_at: admitted.hard_deadline,
    };
    let (cache, pods) = (&syncer.worker.pods, syncer.worker.mounted_pods());

    CREATE_ATTEMPTS.increment(&[&syncer.name]);
    if let Err(error) =
        cache.write_through(pods.create(&admitted.translated.manifest(&admitted.anchor, placement))).await
    {
        CREATE_ERRORS.increment(&[&syncer.name]);
        if error.is_refusal() {
            return Err(Halt::Refused(format!(
                "The worker refused the pod: {}",
                error.message.replace(name, &pod.id.name)
            )));
        }
        // Ours, if the answer to an earlier attempt was lost.
        let holder = if error.is_conflict() {
            cache.write_through(pods.get(name)).await.map_err(anyhow::Error::from)?
        } else {
            None
        };
        return match holder.as_ref().map(|holder| holder.leased()) {
            Some(Some(_)) => Ok(()),
            _ if error.is_conflict() && error.message.ends_with("already exists") => {
                Err(Halt::Refused(format!("The name {name} is taken in the worker by a pod that is not this one's")))
            }
            _ => Err(Halt::Error(error.into())),
        };
    }
    CREATED.increment(&[&syncer.name]);

    if let Some(asked) = pod.spec["terminationGracePeriodSeconds"].as_i64().filter(|asked| *asked > max_grace) {
        let message = format!(
            "spec.terminationGracePeriodSeconds is cut from {asked} to {max_grace}, the most that the owner allows"
        );
        syncer.events.warning(pod.id.reference(), "GraceCut", &message);
    }
    let held_back = metadata::held_back(pod);
    if !held_back.is_empty() {
        let message = format!("These labels and annotations do not reach the worker: {}", held_back.join(", "));
        syncer.events.warning(pod.id.reference(), "MetadataHeldBack", &message);
    }
    Ok(())
}
