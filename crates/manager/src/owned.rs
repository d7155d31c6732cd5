//! Keeping the objects of a binding as they should be, and removing them.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kubeocean_api::keys::{annotation, label};
use kubeocean_runtime::{ApiError, Binding, Cache, DeleteParams, Object, Objects, credential::Credential, fingerprint};
use kubeocean_translate::json;
use serde_json::{Value, json};

use crate::{
    manifests::{self, Component},
    problem::Problem,
    state::Manager,
};

/// A Deployment, Service or Secret that we made.
#[derive(PartialEq)]
pub struct Owned {
    pub name: String,
    pub uid: String,
    pub binding_name: String,
    pub binding_uid: String,
    /// Why a Deployment cannot make its pods.
    pub failure: Option<String>,
    credential: Option<Credential>,
    is_deleting: bool,
    /// Changes when anyone edits it.
    digest: String,
}

impl Owned {
    pub fn read(object: Object) -> Option<Self> {
        let body = &object.data;
        Some(Self {
            name: object.name_any(),
            uid: object.uid()?,
            binding_name: object.annotations().get(annotation::BINDING_NAME)?.clone(),
            binding_uid: object.labels().get(label::BINDING_UID)?.clone(),
            failure: json::find(&body["status"]["conditions"], "type", "ReplicaFailure")["message"]
                .as_str()
                .map(str::to_owned),
            credential: Credential::from_secret_data(&body["data"]).and_then(Result::ok),
            is_deleting: object.metadata.deletion_timestamp.is_some(),
            digest: fingerprint(json!([body["spec"], body["data"], object.labels()]).to_string()),
        })
    }
}

/// The UID of the binding whose servers run under this binding's clusterID.
pub fn holder_of_cluster_id(manager: &Manager, binding: &Binding) -> Option<String> {
    manager
        .credentials
        .get(&manager.credentials.objects().key(&manifests::credential_name(binding)))
        .map(|secret| secret.binding_uid.clone())
}

/// The last credential that passed every check.
pub fn stored_credential(manager: &Manager, binding: &Binding) -> Option<Credential> {
    manager
        .credentials
        .find(binding.name())
        .iter()
        .find(|secret| secret.binding_uid == binding.uid())?
        .credential
        .clone()
}

pub async fn ensure_all(manager: &Manager, binding: &Binding, credential: &Credential) -> Result<(), Problem> {
    ensure(manager, &manager.credentials, binding, &manifests::credential(binding, credential)).await?;
    for component in Component::BOTH {
        ensure(manager, &manager.deployments, binding, &manager.templates.deployment(component, binding, credential))
            .await?;
    }
    ensure(manager, &manager.services, binding, &manifests::service(binding)).await
}

async fn ensure(manager: &Manager, cache: &Cache<Owned>, binding: &Binding, manifest: &Value) -> Result<(), Problem> {
    let failed = |error: ApiError| Problem::new("DeploymentFailed", error);
    let (name, sent) = (json::text(&manifest["metadata"]["name"]), fingerprint(manifest.to_string()));
    let is_anothers = match cache.get(&cache.objects().key(name)) {
        Some(present) if manager.applied.lock().get(&present.uid) == Some(&(present.digest.clone(), sent.clone())) => {
            return Ok(());
        }
        Some(present) => present.binding_uid != binding.uid(),
        None => {
            let live = cache.objects().get(name).await.map_err(failed)?;
            live.is_some_and(|live| live.labels().get(label::BINDING_UID).is_none_or(|uid| uid != binding.uid()))
        }
    };
    if is_anothers {
        let message =
            format!("{} {} exists and is not this binding's", cache.objects().plural(), cache.objects().key(name));
        return Err(Problem::new("NameTaken", message));
    }
    if let Some(applied) = cache.write_through(cache.objects().apply(name, manifest)).await.map_err(failed)? {
        manager.applied.lock().insert(applied.uid.clone(), (applied.digest.clone(), sent));
    }
    Ok(())
}

/// Takes the next step in removing what was made for one binding, and says whether all of it is gone.
pub async fn remove_all(manager: &Manager, binding_name: &str, binding_uid: &str) -> Result<bool, ApiError> {
    let of_binding =
        |cache: &Cache<Owned>| cache.find(binding_name).into_iter().filter(|owned| owned.binding_uid == binding_uid);
    let deployments: Vec<_> = of_binding(&manager.deployments).collect();
    for deployment in deployments.iter().filter(|deployment| !deployment.is_deleting) {
        // In the foreground, so that it is gone only when its pods are.
        let deletion =
            manager.deployments.objects().delete(&deployment.name, &deployment.uid, DeleteParams::foreground());
        manager.deployments.write_through(deletion).await?;
    }
    if !deployments.is_empty() {
        return Ok(false);
    }
    for request in manager.requests.find(binding_uid) {
        manager.requests.objects().delete(&request.name, &request.uid, DeleteParams::default()).await?;
    }
    for service in of_binding(&manager.services) {
        manager.services.objects().delete(&service.name, &service.uid, DeleteParams::default()).await?;
    }
    // The Secret goes last: it is what says that the syncer's Lease is this binding's.
    for secret in of_binding(&manager.credentials) {
        let leases = Objects::of::<Lease>(&manager.client).within(manager.client.default_namespace());
        let name = secret.name.replacen("credential", Component::Syncer.name(), 1);
        if let Some(uid) = leases.get(&name).await?.and_then(|lease| lease.uid()) {
            leases.delete(&name, &uid, DeleteParams::default()).await?;
        }
        manager.credentials.objects().delete(&secret.name, &secret.uid, DeleteParams::default()).await?;
    }
    Ok(true)
}
