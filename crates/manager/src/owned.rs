//! Applying and removing the Deployments, the Service and the Secret that the manager makes for a binding.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kubeocean_api::keys::{annotation, label};
use kubeocean_runtime::{ApiError, Binding, Cache, DeleteParams, Object, Objects, credential::Credential, fingerprint};
use kubeocean_translate::json;
use serde_json::{Value, json};

use crate::{
    manifests::{self, Component},
    problem::{Problem, Reason},
    state::Manager,
};

/// A Deployment, Service or Secret that the manager made.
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
    /// A fingerprint of the spec, data and labels, which changes when anyone edits the object.
    digest: String,
}

/// The last apply of an object. While neither fingerprint changes, applying again would change nothing.
#[derive(PartialEq)]
pub struct Applied {
    manifest_digest: String,
    object_digest: String,
}

pub enum Removal {
    Done,
    WaitingForDeployments(Vec<String>),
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
    let failed = |error: ApiError| Problem::new(Reason::DeploymentFailed, error);
    let (name, sent) = (json::text(&manifest["metadata"]["name"]), fingerprint(manifest.to_string()));
    let applied_as = |object: &Owned| Applied { manifest_digest: sent.clone(), object_digest: object.digest.clone() };
    let cached = cache.get(&cache.objects().key(name));
    let is_foreign = match &cached {
        Some(present) if manager.applied.lock().get(&present.uid) == Some(&applied_as(present)) => {
            return Ok(());
        }
        Some(present) => present.binding_uid != binding.uid(),
        None => {
            let live = cache.objects().get(name).await.map_err(failed)?;
            live.is_some_and(|live| live.labels().get(label::BINDING_UID).is_none_or(|uid| uid != binding.uid()))
        }
    };
    if is_foreign {
        let message =
            format!("{} {} exists and is not this binding's", cache.objects().plural(), cache.objects().key(name));
        return Err(Problem::new(Reason::NameTaken, message));
    }
    let reason = if cached.is_some() { "it may differ from what its binding needs" } else { "its binding needs it" };
    if let Some(applied) =
        cache.write_through(cache.objects().because(reason).apply(name, manifest)).await.map_err(failed)?
    {
        manager.applied.lock().insert(applied.uid.clone(), applied_as(&applied));
    }
    Ok(())
}

/// Takes the next step in removing what was made for one binding. The Deployments go first.
pub async fn remove_all(
    manager: &Manager,
    binding_name: &str,
    binding_uid: &str,
    reason: &str,
) -> Result<Removal, ApiError> {
    let of_binding =
        |cache: &Cache<Owned>| cache.find(binding_name).into_iter().filter(|owned| owned.binding_uid == binding_uid);
    let deployments: Vec<_> = of_binding(&manager.deployments).collect();
    for deployment in deployments.iter().filter(|deployment| !deployment.is_deleting) {
        // With foreground deletion, a Deployment is gone only when its pods are.
        let objects = manager.deployments.objects().because(reason);
        let deletion = objects.delete(&deployment.name, &deployment.uid, DeleteParams::foreground());
        manager.deployments.write_through(deletion).await?;
    }
    if !deployments.is_empty() {
        let mut names: Vec<_> = deployments.iter().map(|deployment| deployment.name.clone()).collect();
        names.sort();
        return Ok(Removal::WaitingForDeployments(names));
    }
    for request in manager.requests.find(binding_uid) {
        manager.requests.objects().because(reason).delete(&request.name, &request.uid, DeleteParams::default()).await?;
    }
    for service in of_binding(&manager.services) {
        manager.services.objects().because(reason).delete(&service.name, &service.uid, DeleteParams::default()).await?;
    }
    // The Secret goes last, because only it shows that the syncer's Lease belongs to this binding.
    for secret in of_binding(&manager.credentials) {
        let leases = Objects::of::<Lease>(&manager.client).within(manager.client.default_namespace());
        let name = secret.name.replacen("credential", Component::Syncer.name(), 1);
        if let Some(uid) = leases.get(&name).await?.and_then(|lease| lease.uid()) {
            leases.because(reason).delete(&name, &uid, DeleteParams::default()).await?;
        }
        manager
            .credentials
            .objects()
            .because(reason)
            .delete(&secret.name, &secret.uid, DeleteParams::default())
            .await?;
    }
    Ok(Removal::Done)
}
