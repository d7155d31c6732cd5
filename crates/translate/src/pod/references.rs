//! The one walker that both finds and renames a pod's references to ConfigMaps, Secrets and claims.
//!
//! A name that escaped it would be looked up in the mount namespace, among other namespaces' copies and the worker's
//! credential. So it refuses every kind of source that it does not know.

use std::fmt;

use serde_json::{Value, json};

use super::{CONTAINER_LISTS, PodId, Refusal};
use crate::{json, names};

pub const NEEDS_STORAGE_CONSENT: &str =
    "needs the owner's consent: the kubeocean-worker chart's value persistentVolumes.enabled=true";

const UNSUPPORTED: &str = "is not supported on a vnode";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    ConfigMap,
    Secret,
    Claim,
}

/// An object of the computing cluster that a pod needs in the worker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Reference {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn physical_name(&self) -> String {
        names::physical(&self.namespace, &self.name)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// A kind of source, and where under it the name of an object is.
type Source = (&'static str, Option<(Kind, &'static str)>);

const CONFIG_MAP: Option<(Kind, &str)> = Some((Kind::ConfigMap, "/name"));
const SECRET: Option<(Kind, &str)> = Some((Kind::Secret, "/name"));
const SECRET_REF: Option<(Kind, &str)> = Some((Kind::Secret, "/secretRef/name"));
const SECRET_NAME: Option<(Kind, &str)> = Some((Kind::Secret, "/secretName"));

const ENV_VALUES: &[Source] = &[
    ("configMapKeyRef", CONFIG_MAP),
    ("secretKeyRef", SECRET),
    ("fieldRef", None),
    ("resourceFieldRef", None),
    ("fileKeyRef", None),
];
const ENV_SOURCES: &[Source] = &[("configMapRef", CONFIG_MAP), ("secretRef", SECRET), ("prefix", None)];
const PROJECTIONS: &[Source] =
    &[("configMap", CONFIG_MAP), ("secret", SECRET), ("downwardAPI", None), ("serviceAccountToken", None)];
const VOLUMES: &[Source] = &[
    ("name", None),
    ("configMap", CONFIG_MAP),
    ("secret", SECRET_NAME),
    ("projected", None),
    ("downwardAPI", None),
    ("emptyDir", None),
    ("image", None),
    // The mount namespace's Pod Security level decides.
    ("hostPath", None),
];
/// The node mounts these with its own network and rights, past every fence around the mount namespace.
const STORAGE_VOLUMES: &[Source] = &[
    ("persistentVolumeClaim", Some((Kind::Claim, "/claimName"))),
    ("csi", Some((Kind::Secret, "/nodePublishSecretRef/name"))),
    ("azureFile", SECRET_NAME),
    ("cephfs", SECRET_REF),
    ("flexVolume", SECRET_REF),
    ("iscsi", SECRET_REF),
    ("rbd", SECRET_REF),
    ("nfs", None),
];

/// The claim that Kubernetes makes for a generic ephemeral volume.
pub fn ephemeral_claim(pod: &PodId, volume: &Value) -> Option<String> {
    volume["ephemeral"].is_object().then(|| format!("{}-{}", pod.name, json::text(&volume["name"])))
}

/// The objects that a spec names. It never fails: a pod that could not start today may be running already.
pub fn find(pod: &PodId, spec: &Value) -> Vec<Reference> {
    walk(pod, &mut spec.clone(), true).found
}

/// Renames every reference in `spec` to its copy, and returns the originals.
pub fn rename(pod: &PodId, spec: &mut Value, allows_storage: bool) -> Result<Vec<Reference>, Refusal> {
    let walker = walk(pod, spec, allows_storage);
    walker.first_refusal.map_or(Ok(walker.found), Err)
}

fn walk<'a>(pod: &'a PodId, spec: &mut Value, allows_storage: bool) -> Walker<'a> {
    let mut walker = Walker { namespace: &pod.namespace, found: Vec::new(), first_refusal: None };
    if json::items(&spec["resourceClaims"]).next().is_some() {
        walker.refuse("spec.resourceClaims".to_owned(), UNSUPPORTED);
    }
    for secret in json::items_mut(spec, "imagePullSecrets") {
        walker.rename(Kind::Secret, secret.get_mut("name"));
    }
    for list in CONTAINER_LISTS {
        for (index, container) in json::items_mut(spec, list).enumerate() {
            for source in json::items_mut(container, "env").filter_map(|variable| variable.get_mut("valueFrom")) {
                walker.visit(source, &[ENV_VALUES], || format!("spec.{list}[{index}].env[].valueFrom"));
            }
            for source in json::items_mut(container, "envFrom") {
                walker.visit(source, &[ENV_SOURCES], || format!("spec.{list}[{index}].envFrom[]"));
            }
        }
    }
    for (index, volume) in json::items_mut(spec, "volumes").enumerate() {
        let field = || format!("spec.volumes[{index}]");
        let mut storage_kinds = STORAGE_VOLUMES.iter().map(|(kind, _)| *kind).chain(["ephemeral"]);
        if !allows_storage && let Some(kind) = storage_kinds.find(|kind| !volume[*kind].is_null()) {
            walker.refuse(format!("{}.{kind}", field()), NEEDS_STORAGE_CONSENT);
        }
        if let Some(claim) = ephemeral_claim(pod, volume) {
            *volume = json!({ "name": volume["name"], "persistentVolumeClaim": { "claimName": claim } });
        }
        walker.visit(volume, &[VOLUMES, STORAGE_VOLUMES], field);
        for source in
            volume.get_mut("projected").into_iter().flat_map(|projected| json::items_mut(projected, "sources"))
        {
            walker.visit(source, &[PROJECTIONS], || format!("{}.projected.sources[]", field()));
        }
    }
    walker.found.sort();
    walker.found.dedup();
    walker
}

struct Walker<'a> {
    namespace: &'a str,
    found: Vec<Reference>,
    first_refusal: Option<Refusal>,
}

impl Walker<'_> {
    fn visit(&mut self, object: &mut Value, known: &[&[Source]], field: impl Fn() -> String) {
        for (key, source) in object.as_object_mut().into_iter().flatten() {
            match known.iter().copied().flatten().find(|(kind, _)| kind == key) {
                Some((_, Some((kind, pointer)))) => self.rename(*kind, source.pointer_mut(pointer)),
                Some((_, None)) => {}
                None => self.refuse(format!("{}.{key}", field()), UNSUPPORTED),
            }
        }
    }

    fn refuse(&mut self, field: String, why: &str) {
        self.first_refusal.get_or_insert_with(|| Refusal::new(field, why));
    }

    fn rename(&mut self, kind: Kind, name: Option<&mut Value>) {
        if let Some(Value::String(name)) = name.filter(|name| **name != "") {
            let reference = Reference::new(kind, self.namespace, name);
            // Pods may name what no object can be called, such as `../x`. That must not get into a URL.
            if names::is_object_name(&reference.name) {
                *name = reference.physical_name();
                self.found.push(reference);
            } else {
                *name = names::hash(&reference.name);
            }
        }
    }
}
