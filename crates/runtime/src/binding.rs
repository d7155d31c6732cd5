//! A ClusterBinding as the servers see it.

use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Client, Resource, ResourceExt};
use kubeocean_api::{ClusterBinding, keys::annotation};
use serde_json::{Value, json};

use crate::{ApiError, Cache, Object, Objects, credential::Credential};

#[derive(Clone, Debug)]
pub struct Binding(pub ClusterBinding);

impl PartialEq for Binding {
    fn eq(&self, other: &Self) -> bool {
        self.0.metadata == other.0.metadata
    }
}

impl Binding {
    /// Only an object stored under another schema can be unreadable. It is logged and skipped.
    pub fn read(mut object: Object) -> Option<Self> {
        let spec = serde_json::from_value(object.data["spec"].take());
        let spec =
            spec.inspect_err(|error| tracing::error!(binding = object.name_any(), %error, "cannot read")).ok()?;
        let status = serde_json::from_value(object.data["status"].take()).unwrap_or_default();
        Some(Self(ClusterBinding { metadata: object.metadata, spec, status }))
    }

    pub fn name(&self) -> &str {
        self.0.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.0.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.0.metadata.deletion_timestamp.is_some()
    }

    /// Whether its deletion may finish without cleaning up the worker.
    pub fn abandons_worker(&self) -> bool {
        let value = self.0.annotations().get(annotation::ABANDON_WORKER);
        self.is_deleting() && value.is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.0.finalizers().iter().any(|present| present == finalizer)
    }

    pub fn reference(&self) -> ObjectReference {
        self.0.object_ref(&())
    }

    /// Metadata that makes a patch fail if the binding has changed since.
    pub fn guard(&self) -> Value {
        json!({ "resourceVersion": self.0.metadata.resource_version })
    }

    /// A cache of this binding alone, and of no successor with its name.
    pub fn cache(&self, client: &Client) -> Cache<Self> {
        let uid = self.uid().to_owned();
        Cache::new(Objects::of::<ClusterBinding>(client), move |object| {
            Self::read(object).filter(|read| read.uid() == uid)
        })
        .named(self.name())
        .keeping_last_good()
    }

    /// Adds or removes a finalizer, if that changes anything.
    pub async fn set_finalizer(&self, cache: &Cache<Self>, finalizer: &str, present: bool) -> Result<(), ApiError> {
        if self.has_finalizer(finalizer) != present {
            let others = self.0.finalizers().iter().map(String::as_str).filter(|other| *other != finalizer);
            let mut metadata = self.guard();
            metadata["finalizers"] = others.chain(present.then_some(finalizer)).collect();
            let bindings =
                cache.objects().because(format!("{} {finalizer}", if present { "adding" } else { "removing" }));
            cache.write_through(bindings.patch(self.name(), &json!({ "metadata": metadata }))).await?;
        }
        Ok(())
    }
}

/// How a syncer or proxier finds its binding and its worker.
#[derive(Clone, Debug, clap::Args)]
pub struct BindingOptions {
    /// The ClusterBinding to serve
    #[arg(long, value_name = "NAME", env = "CLUSTER_BINDING_NAME")]
    pub cluster_binding_name: String,
    /// The worker's kubeconfig [default: the Secret that the binding names]
    #[arg(long, value_name = "FILE")]
    worker_kubeconfig: Option<PathBuf>,
}

impl BindingOptions {
    /// Reads the binding, and its worker's credential.
    pub async fn read(&self, home: &Client) -> anyhow::Result<(Binding, Credential)> {
        let name = &self.cluster_binding_name;
        let binding = Objects::of::<ClusterBinding>(home).get(name).await?.and_then(Binding::read);
        let binding = binding.with_context(|| format!("there is no readable ClusterBinding {name}"))?;
        let credential = match &self.worker_kubeconfig {
            Some(path) => {
                Credential::parse(&std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?)?
            }
            None => Credential::from_secret(home, &binding.0.spec.secret_ref).await?,
        };
        Ok((binding, credential))
    }
}
