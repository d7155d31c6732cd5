//! Calls on one kind of object, as JSON, so that fields newer than our types survive.

use std::{borrow::Cow, collections::BTreeMap, error::Error, sync::Arc, time::Duration};

use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Limited};
use kube::{
    Client, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
    },
    client::Body,
    core::{ListMeta, Request},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, sleep_until};

use crate::{
    Urgency,
    api::{answer::Answer, decode::Unread, give_way::NotSent},
    metrics::API_CALLS,
};

pub type Object = DynamicObject;
pub(super) type Outgoing = http::Request<Vec<u8>>;
type Built = Result<Outgoing, kube::core::request::Error>;

const FIELD_MANAGER: &str = "kubeocean";
const LONGEST_REFUSAL: usize = 1024 * 1024;
const DEADLINE: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {message}")]
pub struct ApiError {
    action: String,
    /// The HTTP status, when the server answered. A call that was held back and never sent has 429.
    pub code: Option<u16>,
    pub message: String,
    pub(crate) retry_after: Duration,
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    /// The server understood the request and will not have it: retrying at once is pointless.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, Some(400 | 403 | 404 | 413 | 422))
    }

    /// The object exists already, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}

/// An error with its causes, each once. kube's own text for a refusal is a debug dump.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let mut text = String::new();
    for cause in std::iter::successors(error.source().or(Some(error)), |cause| (*cause).source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
        }
    }
    text
}

pub fn with_grace(seconds: i64) -> DeleteParams {
    DeleteParams::default().grace_period(seconds.try_into().unwrap_or(u32::MAX))
}

/// Describes a decoding error without serde's own text, which may quote a Secret.
pub(crate) fn unreadable(error: &serde_json::Error) -> String {
    format!("cannot decode the answer at byte {}", error.column())
}

#[derive(Clone)]
pub struct Objects {
    client: Client,
    resource: Arc<ApiResource>,
    namespace: Option<String>,
    deadline: Duration,
    pub(crate) unread: Arc<Unread>,
    reason: Option<Arc<str>>,
    pod: Option<Arc<str>>,
}

impl Objects {
    /// The objects of kind `K` in the whole cluster.
    pub fn of<K: Resource<DynamicType = ()>>(client: &Client) -> Self {
        let resource = Arc::new(ApiResource::erase::<K>(&()));
        let (client, unread) = (client.clone(), Arc::default());
        Self { client, resource, namespace: None, deadline: DEADLINE, unread, reason: None, pod: None }
    }

    /// Leaves fields such as `spec.containers.env` out of every object that it returns, which saves decoding them.
    pub fn without<'a>(self, paths: impl IntoIterator<Item = &'a str>) -> Self {
        Self { unread: Arc::new(Unread::of(paths)), ..self }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    pub(crate) fn within_default_namespace(&self) -> Self {
        self.within(self.client.default_namespace())
    }

    /// Gives the reason that the log states for each write. It must hold nothing secret.
    pub fn because(&self, reason: impl AsRef<str>) -> Self {
        Self { reason: Some(reason.as_ref().into()), ..self.clone() }
    }

    /// Names the virtual pod that the writes are for, so that one search of the log finds them all.
    pub fn for_pod(self, key: Arc<str>) -> Self {
        Self { pod: Some(key), ..self }
    }

    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub fn plural(&self) -> &str {
        &self.resource.plural
    }

    /// The cache key of the object with this name.
    pub fn key(&self, name: &str) -> String {
        self.namespace.as_ref().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
    }

    pub(crate) fn path(&self) -> String {
        Object::url_path(&self.resource, self.namespace.as_deref())
    }

    /// Returns `None` only when the server says that there is no such object.
    pub async fn get(&self, name: &str) -> Result<Option<Object>, ApiError> {
        match self.send("get", name, self.request().get(name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Whether the server is there and takes our credential. A 404 shows that, and so does a 429.
    pub async fn check_reachable(&self, name: &str) -> Result<(), ApiError> {
        let request = self.request().get(name, &GetParams::default());
        let request = request.map_err(|error| self.failure("get", name, error.to_string()))?;
        match Urgency::Heartbeat.over(self.fetch("get", name, request, self.deadline)).await {
            Err(error) if !matches!(error.code, Some(404 | 429)) => Err(error),
            _ => Ok(()),
        }
    }

    /// One small call that shows whether a list is answered. It decodes nothing, so no bad object can fail it.
    pub async fn check_listable(&self) -> Result<(), ApiError> {
        self.answer("list", "", self.request().list(&ListParams::default().limit(1))).await.map(drop)
    }

    /// The server's present resource version, which the cheapest list of the default namespace shows.
    pub async fn latest_version(&self) -> Result<u64, ApiError> {
        let request = self.within_default_namespace().request().list_metadata(&ListParams::default().limit(1));
        let version = self.send("list", "", request).await?.metadata.resource_version;
        Ok(version.and_then(|version| version.parse().ok()).unwrap_or_default())
    }

    /// Every matching object. It is for rare moments: anything else needs a cache.
    pub async fn list(&self, selection: &ListParams) -> Result<Vec<Object>, ApiError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: ListMeta,
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        let (mut all, mut selection) = (Vec::new(), selection.clone().limit(PAGE));
        loop {
            let body = self.answer("list", "", self.request().list(&selection)).await?;
            let failed = |error| self.failure("list", "", unreadable(&error));
            let page: Page = serde_json::from_slice(&body).map_err(failed)?;
            for item in page.items {
                all.push(self.unread.decode(item.get(), &|_| true).map_err(failed)?);
            }
            selection.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if selection.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn create(&self, object: &Value) -> Result<Object, ApiError> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        self.send("create", name, self.request().create(&Self::post(), self.typed(object))).await
    }

    /// Returns the object as the server's admission would store it. Nothing is stored.
    pub async fn create_dry_run(&self, object: &Value) -> Result<Object, ApiError> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let options = PostParams { dry_run: true, ..Self::post() };
        self.send("dry-run", name, self.request().create(&options, self.typed(object))).await
    }

    /// Replaces the version that `object` names.
    pub async fn replace(&self, name: &str, object: &Value) -> Result<Object, ApiError> {
        self.send("update", name, self.request().replace(name, &Self::post(), self.typed(object))).await
    }

    pub async fn create_subresource(&self, name: &str, subresource: &str, body: &Value) -> Result<Object, ApiError> {
        let request =
            self.request().create_subresource(subresource, name, &Self::post(), body.to_string().into_bytes());
        self.send("create", &format!("{name}/{subresource}"), request).await
    }

    /// A JSON merge patch. Put `metadata.resourceVersion` in it to guard against other writers.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Object, ApiError> {
        self.send("patch", name, self.request().patch(name, &Self::patching(), &Patch::Merge(patch))).await
    }

    pub async fn patch_status(&self, name: &str, patch: &Value) -> Result<Object, ApiError> {
        let request = self.request().patch_subresource("status", name, &Self::patching(), &Patch::Merge(patch));
        self.send("patch", &format!("{name}/status"), request).await
    }

    /// A strategic merge patch of the object, or of one of its subresources.
    pub async fn patch_by_key(&self, name: &str, subresource: Option<&str>, patch: &Value) -> Result<Object, ApiError> {
        let (options, patch) = (Self::patching(), Patch::Strategic(patch));
        let request = match subresource {
            Some(subresource) => self.request().patch_subresource(subresource, name, &options, &patch),
            None => self.request().patch(name, &options, &patch),
        };
        let target = subresource.map_or_else(|| name.to_owned(), |subresource| format!("{name}/{subresource}"));
        self.send("patch", &target, request).await
    }

    /// Server-side apply, which creates or updates.
    pub async fn apply(&self, name: &str, object: &Value) -> Result<Object, ApiError> {
        let request = self.request().patch(name, &Self::patching().force(), &Patch::Apply(self.with_type(object)));
        self.send("apply", name, request).await
    }

    /// The same for an object that states its own kind. It never becomes a [`Value`], and is not sent back.
    pub async fn apply_unread(&self, name: &str, object: impl Serialize) -> Result<(), ApiError> {
        let request = self.request().patch_metadata(name, &Self::patching().force(), &Patch::Apply(object));
        self.answer("apply", name, request).await.map(|_| self.log_write("apply", name))
    }

    /// Deletes the object with this UID and no successor of it. Returns it unless it is known to be gone.
    pub async fn delete(&self, name: &str, uid: &str, options: DeleteParams) -> Result<Option<Object>, ApiError> {
        let resource_version = options.preconditions.as_ref().and_then(|given| given.resource_version.clone());
        let options = options.preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version });
        match self.send("delete", name, self.request().delete(name, &options)).await {
            // Any other conflict is a race with another writer, and the object is still there.
            Err(error) if error.is_not_found() || error.is_conflict() && error.message.contains("UID") => Ok(None),
            answer => Ok(Some(answer?).filter(|object| object.metadata.uid.is_some())),
        }
    }

    fn request(&self) -> Request {
        Request::new(self.path())
    }

    fn post() -> PostParams {
        PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() }
    }

    fn patching() -> PatchParams {
        PatchParams::apply(FIELD_MANAGER)
    }

    fn with_type<'a>(&'a self, object: &'a Value) -> BTreeMap<&'a str, Cow<'a, Value>> {
        let fields =
            object.as_object().into_iter().flatten().map(|(field, value)| (field.as_str(), Cow::Borrowed(value)));
        let type_ = [("apiVersion", &self.resource.api_version), ("kind", &self.resource.kind)];
        fields.chain(type_.map(|(field, text)| (field, Cow::Owned(text.as_str().into())))).collect()
    }

    fn typed(&self, object: &Value) -> Vec<u8> {
        // JSON always serializes.
        serde_json::to_vec(&self.with_type(object)).unwrap_or_default()
    }

    async fn send(&self, verb: &str, name: &str, request: Built) -> Result<Object, ApiError> {
        let body = self.answer(verb, name, request).await?;
        if !matches!(verb, "get" | "list") {
            self.log_write(verb, name);
        }
        let text = str::from_utf8(&body).unwrap_or_default();
        self.unread.decode(text, &|_| true).map_err(|error| self.failure(verb, name, unreadable(&error)))
    }

    fn log_write(&self, verb: &str, name: &str) {
        let (resource, reason, pod) = (self.plural(), self.reason.as_deref(), self.pod.as_deref());
        // Heartbeats would drown everything else, the recorder logs Events with their text, and reviews store nothing.
        let is_routine =
            resource == "leases" && verb != "delete" || resource == "events" || resource.ends_with("reviews");
        if is_routine {
            tracing::debug!(verb, resource, object = self.key(name), reason, pod, "wrote");
        } else {
            tracing::info!(verb, resource, object = self.key(name), reason, pod, "wrote");
        }
    }

    async fn answer(&self, verb: &str, name: &str, request: Built) -> Result<Vec<u8>, ApiError> {
        let request = request.map_err(|error| self.failure(verb, name, error.to_string()))?;
        let is_heartbeat = Urgency::of_call(verb, self.plural()) == Urgency::Heartbeat;
        let (mut request, end) = (request, Instant::now() + self.deadline);
        let mut left = self.deadline;
        loop {
            let again = is_heartbeat.then(|| request.clone());
            let error = match self.fetch(verb, name, request, left).await {
                Err(error) if !error.retry_after.is_zero() => error,
                answer => return answer,
            };
            // The wait is inside the call, so that the caller's queue slows down as a whole, and the other queues don't.
            sleep_until(end.min(Instant::now() + error.retry_after)).await;
            left = end.saturating_duration_since(Instant::now());
            match again {
                // A Lease cannot afford its caller's back-off on top of that.
                Some(again) if error.code == Some(429) && !left.is_zero() => request = again,
                _ => return Err(error),
            }
        }
    }

    /// The whole body of a successful answer.
    pub(crate) async fn fetch(
        &self,
        verb: &str,
        name: &str,
        request: Outgoing,
        deadline: Duration,
    ) -> Result<Vec<u8>, ApiError> {
        Answer::to(self, verb, name, request, deadline).await?.read().await
    }

    /// The body of a successful answer, yet to be read.
    pub(crate) async fn open(&self, verb: &str, name: &str, mut request: Outgoing) -> Result<Body, ApiError> {
        request.extensions_mut().insert(Urgency::of_call(verb, self.plural()));
        let count = |result: &str| API_CALLS.increment(&[verb, self.plural(), result]);
        let (head, body) = match self.client.send(request.map(Body::from)).await {
            Ok(answer) => answer.into_parts(),
            Err(kube::Error::Service(cause)) if cause.is::<NotSent>() => {
                return Err(ApiError { code: Some(429), ..self.failure(verb, name, cause.to_string()) });
            }
            Err(error) => {
                count("unanswered");
                return Err(self.failure(verb, name, describe(&error)));
            }
        };
        count(if head.status.is_success() { "ok" } else { head.status.as_str() });
        if head.status.is_success() {
            return Ok(body);
        }
        let body = Limited::new(body, LONGEST_REFUSAL).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = status["message"].as_str().map_or_else(|| head.status.to_string(), str::to_owned);
        let seconds = head.headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let retry_after = Duration::from_secs(seconds.unwrap_or(0)).min(DEADLINE);
        Err(ApiError { code: Some(head.status.as_u16()), retry_after, ..self.failure(verb, name, message) })
    }

    pub(crate) fn failure(&self, verb: &str, name: &str, message: String) -> ApiError {
        let action = format!("{verb} {} {}", self.plural(), self.key(name)).trim_end().to_owned();
        ApiError { action, code: None, message, retry_after: Duration::ZERO }
    }
}
