//! Checking a binding's worker, and claiming it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::{
    authorization::v1::{SelfSubjectAccessReview, SelfSubjectRulesReview},
    core::v1::{ConfigMap, Namespace},
};
use kube::{Client, Resource};
use kubeocean_api::{
    binding::{BoundWorker, SecretRef},
    names::ANCHOR,
};
use kubeocean_runtime::{ApiError, Binding, Objects, credential::Credential};
use kubeocean_translate::anchor::{self, Anchor, Claim};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{permissions::Permission, problem::Problem};

const DEADLINE: Duration = Duration::from_secs(8);
/// Enough to name the cause, without a request for each of the rest.
const MOST_MISSING_PERMISSIONS: usize = 5;

/// A connection for each binding, by name, kept until its Secret changes.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, (SecretRef, Slot)>>);

type Slot = Arc<OnceCell<Arc<Session>>>;

impl Sessions {
    pub async fn open(&self, home: &Client, binding: &Binding) -> Result<Arc<Session>, Problem> {
        let secret = &binding.0.spec.secret_ref;
        // The slot exists before the Secret is read, so that a change during the read still discards the result.
        let slot = match self.0.lock().entry(binding.name().to_owned()).or_default() {
            (known, slot) if known == secret => slot.clone(),
            other => {
                *other = (secret.clone(), Arc::default());
                other.1.clone()
            }
        };
        let open = async || {
            let credential =
                Credential::from_secret(home, secret).await.map_err(|error| Problem::of_credential(&error))?;
            Session::new(credential).await.map(Arc::new)
        };
        slot.get_or_try_init(open).await.cloned()
    }

    pub fn forget(&self, binding: &str) {
        self.0.lock().remove(binding);
    }
}

pub struct Session {
    pub credential: Credential,
    client: Client,
    worker_uid: OnceCell<String>,
}

impl Session {
    pub async fn new(credential: Credential) -> Result<Self, Problem> {
        let client = credential.connect().await.map_err(|error| Problem::of_credential(&error))?;
        Ok(Self { credential, client, worker_uid: OnceCell::new() })
    }

    fn objects<K: Resource<DynamicType = ()>>(&self) -> Objects {
        Objects::of::<K>(&self.client).with_deadline(DEADLINE)
    }

    fn problem(&self) -> impl Fn(ApiError) -> Problem {
        |error| Problem::of_worker(self.credential.server(), &error)
    }

    /// Checks that the credential can do the binding's work, in the worker that the binding has been using.
    pub async fn check(&self, binding: &Binding) -> Result<BoundWorker, Problem> {
        let mount_namespace = binding.0.spec.mount_namespace();
        self.check_permissions(mount_namespace).await?;
        let identify = async || {
            let system = self.objects::<Namespace>().get("kube-system").await.map_err(self.problem())?;
            Ok::<_, Problem>(system.and_then(|system| system.metadata.uid).unwrap_or_default())
        };
        let uid = self.worker_uid.get_or_try_init(identify).await?.clone();
        if binding.0.status.as_ref().and_then(|status| status.worker.as_ref()).is_some_and(|bound| bound.uid != uid) {
            let message =
                "the kubeconfig now leads to another cluster: restore it, or create a new binding for that cluster";
            return Err(Problem::new("WorkerChanged", message));
        }
        Ok(BoundWorker { uid, mount_namespace: mount_namespace.to_owned() })
    }

    async fn check_permissions(&self, namespace: &str) -> Result<(), Problem> {
        let review = json!({ "spec": { "namespace": namespace } });
        let review = self.objects::<SelfSubjectRulesReview>().create(&review).await.map_err(self.problem())?;
        let mut missing = Vec::new();
        // Authorizers other than RBAC may allow what they cannot list.
        for permission in Permission::not_shown_by(&review.data["status"]["resourceRules"]) {
            let answer = self.objects::<SelfSubjectAccessReview>().create(&permission.review(namespace)).await;
            missing.extend((answer.map_err(self.problem())?.data["status"]["allowed"] != true).then_some(permission));
            if missing.len() == MOST_MISSING_PERMISSIONS {
                break;
            }
        }
        let Some(first) = missing.first() else { return Ok(()) };
        if first.is_namespaced {
            self.check_namespace(namespace).await?;
        }
        let list = missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let message = format!(
            "the worker credential may not {list}: its owner must install or upgrade the kubeocean-worker chart"
        );
        Err(Problem::new("PermissionMissing", message))
    }

    /// The worker chart lets us read its own namespace and no other, so a refusal means the same as an absence.
    async fn check_namespace(&self, namespace: &str) -> Result<(), Problem> {
        match self.objects::<Namespace>().get(namespace).await {
            Ok(Some(_)) => Ok(()),
            Err(error) if error.code != Some(403) => Err(self.problem()(error)),
            _ => Err(Problem::new(
                "MountNamespaceNotFound",
                format!(
                    "the worker has no namespace {namespace} from the kubeocean-worker chart: check spec.mountNamespace"
                ),
            )),
        }
    }

    /// Records the binding on the anchor, unless the worker serves another.
    pub async fn claim(&self, binding: &Binding) -> Result<(), Problem> {
        let namespace = binding.0.spec.mount_namespace();
        let anchors = self.objects::<ConfigMap>().within(namespace);
        let found = anchors.get(ANCHOR).await.map_err(self.problem())?;
        let Some((anchor, found)) = found.and_then(|found| Some((Anchor::read(&found.metadata, &found.data)?, found)))
        else {
            self.check_namespace(namespace).await?;
            let message = format!(
                "the ConfigMap {namespace}/{ANCHOR} is gone, which stops lending until the owner upgrades the kubeocean-worker chart"
            );
            return Err(Problem::new("AnchorMissing", message));
        };
        let in_use = |holder: &str| {
            Problem::new("WorkerInUse", format!("the worker already serves {holder}, as {namespace}/{ANCHOR} records"))
        };
        match anchor.claim {
            Some(claim) if claim.binding_uid == binding.uid() => Ok(()),
            Some(claim) => {
                Err(in_use(&format!("the ClusterBinding {} (UID {})", claim.binding_name, claim.binding_uid)))
            }
            None => {
                let claim = Claim { binding_name: binding.name().to_owned(), binding_uid: binding.uid().to_owned() };
                match anchors.patch(ANCHOR, &anchor::claim_patch(&found.metadata, Some(&claim))).await {
                    Err(error) if error.is_conflict() => Err(in_use("another binding")),
                    claimed => claimed.map(drop).map_err(self.problem()),
                }
            }
        }
    }

    /// Frees the worker for another binding, if this one holds it.
    pub async fn release(&self, binding: &Binding) -> Result<(), Problem> {
        let anchors = self.objects::<ConfigMap>().within(binding.0.spec.mount_namespace());
        let found = anchors.get(ANCHOR).await.map_err(self.problem())?;
        if let Some(held) = found.filter(|found| {
            Anchor::read(&found.metadata, &found.data).is_some_and(|anchor| anchor.serves(binding.uid()))
        }) {
            anchors.patch(ANCHOR, &anchor::claim_patch(&held.metadata, None)).await.map_err(self.problem())?;
        }
        Ok(())
    }
}
