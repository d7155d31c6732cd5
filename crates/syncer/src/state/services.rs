//! The computing cluster's Services, and their mirrors in the mount namespace.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Service as ServiceKind},
    discovery::v1::EndpointSlice,
};
use kube::Client;
use kubeocean_api::keys::label;
use kubeocean_runtime::{
    Cache, Object, Objects, Signal, Table,
    cache::{NamespacedCaches, WatchHealth},
    clock, together,
};
use kubeocean_translate::{
    names,
    network::{
        Origin,
        service::{Service, ServiceMirror, mirror_name},
        service_variables,
        slice::{MANAGER, MANAGER_LABEL, Slice, SliceMirror},
    },
};

use super::consent::Consent;
use crate::model::{
    keys::NamespaceName,
    objects::StoredAnchor,
    services::{MirroredService, NamespaceServices, Progress, Stored, StoredSlice, Variables},
    settings::Identity,
};

pub struct Services {
    /// Every Service in the mount namespace, the worker chart's too. The other caches are watched only with consent.
    pub mirrors: Cache<ServiceMirror>,
    pub consent: Consent,
    /// Indexed by namespace.
    pub originals: Cache<Service>,
    pub slices: NamespacedCaches<Origin, Slice, Origin>,
    pub slice_mirrors: Cache<StoredSlice, str, Origin>,
    pub variables: Cache<Stored<Variables>>,
    /// The service controller writes these two. The second is a refusal that holds for every new mirror.
    pub progress: Table<Origin, Progress>,
    pub no_room: Signal<Option<Progress>>,
    /// The service variables controller writes this.
    pub variables_progress: Table<NamespaceName, Progress>,
}

impl Services {
    pub fn new(
        [computing, worker]: [&Client; 2],
        identity: &Identity,
        mount_namespace: &str,
        anchors: &Cache<StoredAnchor>,
    ) -> Self {
        let (uid, prefix) = (identity.binding_uid.clone(), names::vnode_prefix(&identity.cluster_id));
        let ours = format!("{}={uid},{}", label::BINDING_UID, label::VIRTUAL_NAMESPACE);
        let originals = Cache::new(Objects::of::<ServiceKind>(computing).without(["status"]), |service| {
            Service::read(&service.metadata, &service.data)
        });
        let slices = NamespacedCaches::new(Objects::of::<EndpointSlice>(computing), move |objects| {
            let prefix = prefix.clone();
            let cache = Cache::new(objects, move |slice| Slice::read(&slice.metadata, &slice.data, &prefix));
            cache.typed(|slice| vec![slice.service.clone()])
        });
        let slices_uid = uid.clone();
        let read_slice = move |slice: Object| {
            let content = SliceMirror::read(&slice.metadata, &slice.data, &slices_uid)?;
            Stored::new(slice.metadata, content)
        };
        Self {
            mirrors: Cache::new(Objects::of::<ServiceKind>(worker).within(mount_namespace), move |service| {
                ServiceMirror::read(service.metadata, &service.data, &uid)
            }),
            consent: Consent::following(anchors, |anchor| anchor.network.allows_services),
            originals: originals.keeping_last_good().indexed_by(|service| vec![service.id.namespace.clone()]),
            slices,
            // The worker's own slices for a mirror have the mirror's labels too.
            slice_mirrors: Cache::new(Objects::of::<EndpointSlice>(worker).within(mount_namespace), read_slice)
                .with_labels(&format!("{ours},{MANAGER_LABEL}={MANAGER}"))
                .typed(|slice| vec![slice.content.of.clone()]),
            variables: Cache::new(Objects::of::<ConfigMap>(worker).within(mount_namespace), |object| {
                Variables::read(object.metadata, object.data)
            })
            .with_labels(&format!("{ours},{}", label::SERVICE_VARIABLES)),
            progress: Table::default(),
            no_room: Signal::default(),
            variables_progress: Table::default(),
        }
    }

    pub async fn watch(&self) {
        let with_consent =
            async || together!(self.originals.watch(), self.slice_mirrors.watch(), self.variables.watch()).await;
        together!(self.mirrors.watch(), self.slices.watch(), self.consent.while_given(with_consent)).await;
    }

    pub fn watches(&self) -> [&WatchHealth; 4] {
        [self.originals.health(), self.mirrors.health(), self.slice_mirrors.health(), self.variables.health()]
    }

    /// Whether the owner allows mirrors, and each cache is whole.
    pub fn is_usable(&self) -> bool {
        self.consent.is_given() && self.watches().into_iter().all(WatchHealth::is_listed)
    }

    /// The Service in the mount namespace with this name, whoever made it.
    pub fn by_name(&self, name: &str) -> Option<Arc<ServiceMirror>> {
        self.mirrors.get(&self.mirrors.objects().key(name))
    }

    pub fn has_mirror(&self, id: &Origin) -> bool {
        self.by_name(&mirror_name(id)).is_some()
    }

    fn variables_of(&self, namespace: &str) -> Option<Arc<Stored<Variables>>> {
        self.variables.get(&self.variables.objects().key(&service_variables::config_map_name(namespace)))
    }

    pub fn of_namespace(&self, namespace: &NamespaceName) -> NamespaceServices {
        let no_room = self.no_room.get().filter(|refused| refused.refusal(clock::now()).is_some());
        let mirrored = |service: Arc<Service>| {
            let is_usable = |mirror: &Arc<ServiceMirror>| mirror.of.is_some() && mirror.held_by.is_none();
            let mirror = self.by_name(&mirror_name(&service.id)).filter(is_usable);
            let progress = no_room.clone().filter(|_| mirror.is_none()).or_else(|| self.progress.get(&service.id));
            MirroredService { service, mirror, progress }
        };
        let originals = self.originals.find(namespace.as_ref()).into_iter().filter(|service| service.needs_mirror());
        NamespaceServices {
            services: originals.map(mirrored).collect(),
            variables: self.variables_of(namespace.as_ref()),
            variables_progress: self.variables_progress.get(namespace),
        }
    }
}
