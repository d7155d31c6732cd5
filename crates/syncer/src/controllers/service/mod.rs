//! Keeps the mirror of each Service that leased pods use, with its endpoints outside this worker.
//!
//! It creates a mirror for a pod that waits for its namespace's variables. A proxier creates one for a pod's lookup.

mod plan;

use std::collections::BTreeSet;

use jiff::Timestamp;
use kubeocean_runtime::{ApiError, Cache, Controller, Requeue, Signal, clock, events::Recorder};
use kubeocean_translate::network::{
    Origin,
    service::{FAILED_MIRROR, ServiceMirror, is_out_of_room, mirror_name},
};

use self::plan::{ServicePlan, ServiceSnapshot, ServiceWrite, Users, plan_service};
use crate::{
    model::{health::WorkerHealth, keys::NamespaceName, objects::StoredAnchor, services::Progress},
    state::{
        Stores,
        binding::SettingsStore,
        capacity::Reservations,
        computing::Vnodes,
        consent::TermsStore,
        services::Services,
        variable_takers::VariableTakers,
        worker::{WorkerPods, claimed_anchor},
    },
};

pub struct ServiceController<'a> {
    services: &'a Services,
    terms: &'a TermsStore,
    settings: &'a SettingsStore,
    worker_health: &'a Signal<WorkerHealth>,
    anchors: &'a Cache<StoredAnchor>,
    vnodes: &'a Vnodes,
    worker_pods: &'a WorkerPods,
    reservations: &'a Reservations,
    takers: VariableTakers<'a>,
    events: &'a Recorder,
}

impl<'a> ServiceController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self {
            services: &stores.services,
            terms: &stores.terms,
            settings: &stores.binding.settings,
            worker_health: &stores.health.worker,
            anchors: &stores.worker.lending.anchor,
            vnodes: &stores.computing.vnodes,
            worker_pods: &stores.worker.lending.pods,
            reservations: &stores.capacity.reservations,
            takers: stores.variable_takers(),
            events: &stores.events,
        }
    }

    /// Only while a Service exists do the pods of its `namespace` keep its mirror by themselves.
    fn users(&self, mirror: &ServiceMirror, namespace: Option<&NamespaceName>) -> Users {
        if !self.worker_pods.cache.health().is_current() {
            return Users::Unknown;
        }
        let is_about_to_run =
            |name: &NamespaceName| self.reservations.any(|reservation| reservation.pod.namespace == name.as_ref());
        if namespace.is_some_and(|name| self.worker_pods.any_unfinished_of(name) || is_about_to_run(name)) {
            return Users::InNamespace;
        }
        let unfinished = self.worker_pods.all_leased().into_iter().filter(|pod| !pod.is_finished());
        let times: Vec<_> =
            unfinished.filter(|pod| mirror.is_known_in(&pod.of.namespace)).map(|pod| pod.created).collect();
        Users::Elsewhere(times.iter().copied().min().zip(times.iter().copied().max()))
    }

    async fn write(&self, id: &Origin, write: &ServiceWrite) -> Result<(), ApiError> {
        let (mirrors, slices) = (&self.services.mirrors, &self.services.slice_mirrors);
        let on_mirror = |reason: &str| mirrors.objects().because(format!("the Service {id} {reason}"));
        let on_slice = slices.objects().because(format!("the endpoints of the Service {id} have changed"));
        match write {
            ServiceWrite::Create(mirror) => mirrors.create(&on_mirror("is needed by a pod"), mirror).await.map(drop),
            ServiceWrite::Patch { name, patch } => {
                mirrors.write_through(on_mirror("has changed").patch(name, patch)).await.map(drop)
            }
            // A proxier that hands out the address at this moment changes the version.
            ServiceWrite::Delete(mirror) => {
                let calls = on_mirror("is known to no pod");
                mirrors.delete_version(&calls, &mirror.name, &mirror.uid, mirror.version.as_deref()).await
            }
            ServiceWrite::CreateSlice(slice) => slices.create(&on_slice, slice).await.map(drop),
            ServiceWrite::PatchSlice { name, patch } => {
                slices.write_through(on_slice.patch(name, patch)).await.map(drop)
            }
            ServiceWrite::DeleteSlice(slice) => slices.delete(&on_slice, &slice.name, &slice.uid).await,
        }
    }

    fn warn(&self, plan: &ServicePlan, reason: &str, message: &str) {
        plan.original.iter().for_each(|original| self.events.warning(original.reference(), reason, message));
    }

    /// Records why a mirror was not made, so that the pods which wait for it start without it.
    fn note_refusal(&self, id: &Origin, plan: &ServicePlan, error: &ApiError) {
        let (refused, message) =
            (|message: &str| Some(Progress::refused(message.to_owned(), clock::now())), &error.message);
        self.warn(plan, FAILED_MIRROR, &format!("The worker refused the Service's mirror: {message}"));
        if is_out_of_room(message) {
            self.services.no_room.set(refused(message));
        }
        self.services.progress.set(id, refused(message));
    }
}

impl Controller for ServiceController<'_> {
    type Key = Origin;
    type Snapshot = ServiceSnapshot;
    type Plan = ServicePlan;
    type Error = ApiError;

    async fn ready(&self) {
        futures::join!(self.anchors.synced(), self.worker_pods.cache.synced(), self.vnodes.cache.synced());
    }

    fn observe(&self, id: &Origin, now: Timestamp) -> ServiceSnapshot {
        let (services, settings, namespace) = (self.services, self.settings.get(), NamespaceName::new(&id.namespace));
        let original = services.originals.get(&id.to_string());
        let original = original.filter(|original| original.needs_mirror() && !settings.spec.is_isolated());
        let slices = services.slices.of(&id.namespace).map(|cache| cache.find(id));
        let nodes: BTreeSet<_> = slices.iter().flatten().flat_map(|slice| slice.vnodes()).collect();
        let vnodes =
            nodes.into_iter().filter(|node| self.vnodes.node_behind(node).is_some()).map(str::to_owned).collect();
        let mirror = services.by_name(&mirror_name(id));
        ServiceSnapshot {
            now,
            can_write: services.is_usable() && self.worker_health.get() != WorkerHealth::Unreachable,
            has_consent: services.consent.is_given(),
            is_unbinding: settings.is_unbinding,
            anchor: claimed_anchor(self.anchors, &settings.identity),
            terms: self.terms.get(),
            users: mirror
                .as_ref()
                .map_or(Users::Unknown, |mirror| self.users(mirror, original.as_ref().and(Some(&namespace)))),
            has_takers: mirror.is_none() && self.takers.run_in(&namespace),
            slice_mirrors: services.slice_mirrors.find(id),
            progress: services.progress.get(id),
            no_room: services.no_room.get(),
            is_awaited: self.takers.wait_in(&namespace),
            original,
            slices,
            vnodes,
            mirror,
        }
    }

    fn plan(snapshot: &ServiceSnapshot) -> ServicePlan {
        plan_service(snapshot)
    }

    async fn apply(&self, id: &Origin, plan: &ServicePlan) -> Result<(), ApiError> {
        let progress = &self.services.progress;
        self.services.slices.hold(id, &plan.needs_slices.then(|| id.namespace.clone()).into_iter().collect());
        progress.set(id, plan.progress.clone());
        if let Some(address) = plan.denied.first() {
            let message = format!(
                "Leased pods do not reach its endpoints in the ranges that the owner denies, such as {address}"
            );
            self.warn(plan, "EndpointsDenied", &message);
        }
        let mut errors = Vec::new();
        for write in &plan.writes {
            let Err(error) = self.write(id, write).await else { continue };
            if matches!(write, ServiceWrite::Create(_)) && (error.is_refusal() || is_out_of_room(&error.message)) {
                self.note_refusal(id, plan, &error);
                return Ok(());
            }
            errors.push(error);
        }
        // Waiting would not mend a refused slice, so the pods start with the endpoints that there are.
        let (refusals, others): (Vec<_>, Vec<_>) = errors.into_iter().partition(ApiError::is_refusal);
        if let Some(error) = refusals.iter().find(|error| !error.is_not_found()) {
            self.warn(
                plan,
                FAILED_MIRROR,
                &format!("The worker refused a change of the Service's mirror: {}", error.message),
            );
        }
        match (others.first(), plan.usable_after) {
            (None, Some(delay)) => progress.set(id, Some(Progress::UsableAt(clock::now() + delay))),
            (Some(error), _) if !error.is_conflict() && !matches!(plan.progress, Some(Progress::UsableAt(_))) => {
                progress.set(id, Some(Progress::Failing(error.message.clone())))
            }
            _ => {}
        }
        others.into_iter().chain(refusals).next().map_or(Ok(()), Err)
    }

    fn requeue(plan: &ServicePlan) -> Requeue {
        Requeue::around(plan.requeue_at)
    }
}
