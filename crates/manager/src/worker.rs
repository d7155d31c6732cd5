//! The manager's calls to a binding's worker: checking it, claiming it and releasing it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use k8s_openapi::api::{
    authorization::v1::{SelfSubjectAccessReview, SelfSubjectRulesReview},
    core::v1::{ConfigMap, Namespace},
};
use kube::{Client, Resource};
use kubeocean_api::{
    binding::{BoundWorker, SecretRef},
    names::ANCHOR,
};
use kubeocean_runtime::{
    ApiError, Binding, Objects,
    credential::{Credential, CredentialError},
};
use kubeocean_translate::anchor::{self, Anchor, Claim, Release};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{
    permissions::Permission,
    problem::{Problem, Reason},
};

const DEADLINE: Duration = Duration::from_secs(8);
/// How many missing permissions a message lists. Confirming each one takes a call.
const MAX_MISSING_PERMISSIONS: usize = 5;

/// Builds the client for a worker's credential. Tests replace it with one that leads to an in-memory API server.
pub type Connector = Box<dyn Fn(&Credential) -> BoxFuture<'_, Result<Client, CredentialError>> + Send + Sync>;

pub fn connect_over_tls() -> Connector {
    Box::new(|credential| Box::pin(credential.connect()))
}

/// The connection to each binding's worker, kept until the binding's Secret changes.
pub struct Connections {
    connector: Connector,
    by_binding_name: Mutex<HashMap<String, Slot>>,
}

#[derive(Clone, Default)]
struct Slot {
    secret: SecretRef,
    connection: Arc<OnceCell<Arc<Connection>>>,
}

impl Connections {
    pub fn new(connector: Connector) -> Self {
        Self { connector, by_binding_name: Mutex::default() }
    }

    pub async fn open(&self, computing: &Client, binding: &Binding) -> Result<Arc<Connection>, Problem> {
        let secret = &binding.0.spec.secret_ref;
        // The slot exists before the Secret is read, so that a change during the read still discards the result.
        let slot = match self.by_binding_name.lock().entry(binding.name().to_owned()).or_default() {
            slot if slot.secret == *secret => slot.clone(),
            outdated => {
                *outdated = Slot { secret: secret.clone(), connection: Arc::default() };
                outdated.clone()
            }
        };
        let open = async || {
            let credential =
                Credential::from_secret(computing, secret).await.map_err(|error| Problem::of_credential(&error))?;
            self.connect(credential).await.map(Arc::new)
        };
        slot.connection.get_or_try_init(open).await.cloned()
    }

    /// A connection that is not kept.
    pub async fn connect(&self, credential: Credential) -> Result<Connection, Problem> {
        let client = (self.connector)(&credential).await.map_err(|error| Problem::of_credential(&error))?;
        Ok(Connection { credential, client, worker_uid: OnceCell::new() })
    }

    pub fn forget(&self, binding_name: &str) {
        self.by_binding_name.lock().remove(binding_name);
    }
}

pub struct Connection {
    pub credential: Credential,
    client: Client,
    worker_uid: OnceCell<String>,
}

impl Connection {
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
            return Err(Problem::new(Reason::WorkerChanged, message));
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
            if answer.map_err(self.problem())?.data["status"]["allowed"] != true {
                missing.push(permission);
            }
            if missing.len() == MAX_MISSING_PERMISSIONS {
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
        Err(Problem::new(Reason::PermissionMissing, message))
    }

    /// The worker chart lets the credential read only the mount namespace, so a 403 also means that it is not this one.
    async fn check_namespace(&self, namespace: &str) -> Result<(), Problem> {
        match self.objects::<Namespace>().get(namespace).await {
            Ok(Some(_)) => Ok(()),
            Err(error) if error.code != Some(403) => Err(self.problem()(error)),
            _ => Err(Problem::new(
                Reason::MountNamespaceNotFound,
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
            return Err(Problem::new(Reason::AnchorMissing, message));
        };
        let release = Release::read(&found.data);
        if let Some(borrower) = release.borrower.as_ref().filter(|_| !release.admits(binding.name())) {
            let message = format!("the owner lends {namespace} only to a ClusterBinding that is named {borrower}");
            return Err(Problem::new(Reason::WrongBindingName, message));
        }
        let in_use = |holder: &str| {
            Problem::new(
                Reason::WorkerInUse,
                format!("the worker already serves {holder}, as {namespace}/{ANCHOR} records"),
            )
        };
        match anchor.claim {
            Some(claim) if claim.binding_uid == binding.uid() => Ok(()),
            Some(claim) => {
                Err(in_use(&format!("the ClusterBinding {} (UID {})", claim.binding_name, claim.binding_uid)))
            }
            None => {
                let claim = Claim { binding_name: binding.name().to_owned(), binding_uid: binding.uid().to_owned() };
                match anchors
                    .because("the binding claims its worker")
                    .patch(ANCHOR, &anchor::claim_patch(&found.metadata, Some(&claim)))
                    .await
                {
                    Err(error) if error.is_conflict() => Err(in_use("another binding")),
                    // The worker's admission keeps each borrower's name for it.
                    Err(error) if error.code == Some(422) => Err(Problem::new(Reason::WrongBindingName, error.message)),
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
            let anchors = anchors.because("the deleted binding releases its worker");
            anchors.patch(ANCHOR, &anchor::claim_patch(&held.metadata, None)).await.map_err(self.problem())?;
        }
        Ok(())
    }
}
