//! Calls on one kind of object, as JSON, so that fields newer than our types survive.

use std::{error::Error, time::Duration};

use kube::{
    Api, Client, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, ObjectList, Patch, PatchParams, PostParams,
        Preconditions,
    },
    core::Request,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::metrics::API_CALLS;

pub type Object = DynamicObject;

const FIELD_MANAGER: &str = "kubeocean";
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {message}")]
pub struct ApiError {
    action: String,
    /// The HTTP status, when the server answered.
    pub code: Option<u16>,
    pub message: String,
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

#[derive(Clone)]
pub struct Objects {
    client: Client,
    resource: ApiResource,
    namespace: Option<String>,
    deadline: Duration,
}

impl Objects {
    /// The objects of kind `K` in the whole cluster.
    pub fn of<K: Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self { client: client.clone(), resource: ApiResource::erase::<K>(&()), namespace: None, deadline: DEADLINE }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub fn plural(&self) -> &str {
        &self.resource.plural
    }

    pub(crate) fn api<K>(&self) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.resource),
            None => Api::all_with(self.client.clone(), &self.resource),
        }
    }

    /// `None` is the server's word that there is no such object.
    pub async fn get(&self, name: &str) -> Result<Option<Object>, ApiError> {
        match self.send("get", name, self.request().get(name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// For a few objects at a rare moment. Anything else belongs in a cache.
    pub async fn list(&self, selection: &ListParams) -> Result<Vec<Object>, ApiError> {
        Ok(self.send::<ObjectList<Object>>("list", "", self.request().list(selection)).await?.items)
    }

    pub async fn create(&self, object: &Value) -> Result<Object, ApiError> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        self.send("create", name, self.request().create(&Self::post(), self.typed(object))).await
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
        self.send("patch", name, request).await
    }

    /// Server-side apply, which creates or updates.
    pub async fn apply(&self, name: &str, object: &Value) -> Result<Object, ApiError> {
        let patch = Patch::Apply(self.with_type(object));
        self.send("apply", name, self.request().patch(name, &Self::patching().force(), &patch)).await
    }

    /// Deletes the object with this UID and no successor of it. Returns it unless it is known to be gone.
    pub async fn delete(&self, name: &str, uid: &str, options: DeleteParams) -> Result<Option<Object>, ApiError> {
        let options = options.preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        match self.send::<Object>("delete", name, self.request().delete(name, &options)).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(None),
            answer => Ok(Some(answer?).filter(|object| object.metadata.uid.is_some())),
        }
    }

    fn request(&self) -> Request {
        Request::new(Object::url_path(&self.resource, self.namespace.as_deref()))
    }

    fn post() -> PostParams {
        PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() }
    }

    fn patching() -> PatchParams {
        PatchParams::apply(FIELD_MANAGER)
    }

    fn with_type(&self, object: &Value) -> Value {
        let mut fields = object.as_object().cloned().unwrap_or_default();
        fields.insert("apiVersion".into(), self.resource.api_version.as_str().into());
        fields.insert("kind".into(), self.resource.kind.as_str().into());
        fields.into()
    }

    fn typed(&self, object: &Value) -> Vec<u8> {
        self.with_type(object).to_string().into_bytes()
    }

    async fn send<T: DeserializeOwned>(
        &self,
        verb: &str,
        name: &str,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T, ApiError> {
        let call = async { self.client.request(request.map_err(kube::Error::BuildRequest)?).await };
        let (code, message) = match tokio::time::timeout(self.deadline, call).await {
            Ok(Ok(answer)) => {
                API_CALLS.increment(&[verb, self.plural(), "ok"]);
                return Ok(answer);
            }
            Ok(Err(kube::Error::Api(status))) => (Some(status.code), status.message),
            Ok(Err(error)) => (None, describe(&error)),
            Err(_) => (None, format!("no answer within {} s", self.deadline.as_secs())),
        };
        API_CALLS.increment(&[verb, self.plural(), &code.map_or("unanswered".to_owned(), |code| code.to_string())]);
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        Err(ApiError {
            action: format!("{verb} {} {namespace}{name}", self.plural()).trim_end().to_owned(),
            code,
            message,
        })
    }
}
