//! A rendered chart.

use anyhow::Context;
use kubeocean_translate::json;
use serde_json::{Value, json};

const SEPARATOR: &str = "\n---\n# Source: ";
/// From this version of Kubernetes 1, an admission policy can check address ranges.
pub const NETWORK_SINCE: u32 = 31;
const HOOK: &str = "helm.sh/hook";
const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

#[derive(Clone, Debug)]
struct Document {
    /// The path of its template.
    source: String,
    text: String,
    object: Value,
}

/// Documents are equal when their objects are, since Helm 3 and 4 differ in blank lines.
impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        self.object == other.object
    }
}

#[derive(Clone, Debug, Default)]
pub struct Manifest {
    /// In the order to install.
    documents: Vec<Document>,
    hooks: Vec<Document>,
}

impl Manifest {
    /// Reads the output of `helm template`.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let mut manifest = Self::default();
        for part in format!("\n{text}").split(SEPARATOR).skip(1) {
            let (source, text) = part.split_once('\n').unwrap_or((part, ""));
            manifest.push(source, text)?;
        }
        Ok(manifest)
    }

    /// Reads the fields `manifest` and `hooks` of a release record.
    pub fn from_record(text: &str, hooks: &Value) -> anyhow::Result<Self> {
        let mut manifest = Self::parse(text)?;
        for hook in json::items(hooks) {
            manifest.push(json::text(&hook["path"]), json::text(&hook["manifest"]))?;
        }
        Ok(manifest)
    }

    fn push(&mut self, source: &str, text: &str) -> anyhow::Result<()> {
        let text = format!("{}\n", text.trim_end());
        let object: Value = serde_saphyr::from_str(&text).with_context(|| format!("cannot read {source}"))?;
        if object["metadata"].is_object() {
            let list = if annotation(&object, HOOK).is_empty() { &mut self.documents } else { &mut self.hooks };
            list.push(Document { source: source.to_owned(), text, object });
        }
        Ok(())
    }

    /// Every object but the hooks.
    pub fn objects(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.documents.iter().map(|document| &document.object)
    }

    /// Whether both have the same objects and hooks, in any order.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self.hooks == other.hooks
            && self.documents.len() == other.documents.len()
            && self.documents.iter().all(|document| other.documents.contains(document))
    }

    /// Tells Helm and `unbind` never to delete this object.
    pub fn keep(&mut self, id: &ObjectId) -> anyhow::Result<()> {
        self.edit(id, |object| {
            object["metadata"]["annotations"][RESOURCE_POLICY] = "keep".into();
            Ok(())
        })
    }

    pub fn edit(&mut self, id: &ObjectId, change: impl Fn(&mut Value) -> anyhow::Result<()>) -> anyhow::Result<()> {
        for document in self.documents.iter_mut().filter(|document| ObjectId::of(&document.object) == *id) {
            change(&mut document.object)?;
            document.text = serde_saphyr::to_string(&document.object)?;
        }
        Ok(())
    }

    pub fn remove(&mut self, id: &ObjectId) {
        self.documents.retain(|document| ObjectId::of(&document.object) != *id);
    }

    /// Drops what a Kubernetes version is too old for, as the charts' own conditions do when Helm renders them.
    pub fn for_kubernetes(mut self, version: &str) -> Self {
        let since = |id: ObjectId| match id.kind.starts_with("ValidatingAdmission") {
            true if id.name.starts_with("kubeocean-network") => NETWORK_SINCE,
            true => 30,
            false => 0,
        };
        let minor = minor_version(version).unwrap_or(u32::MAX);
        self.documents.retain(|document| since(ObjectId::of(&document.object)) <= minor);
        self
    }

    /// The field `manifest` of a release record.
    pub fn text(&self) -> String {
        self.documents.iter().map(|document| format!("---\n# Source: {}\n{}", document.source, document.text)).collect()
    }

    /// The field `hooks` of a release record.
    pub fn hook_records(&self) -> Value {
        let record = |Document { source, text, object }: &Document| {
            let list = |key| annotation(object, key).split_terminator(',').map(str::trim).collect::<Vec<_>>();
            json!({
                "name": object["metadata"]["name"], "kind": object["kind"], "path": source, "manifest": text,
                "events": list(HOOK),
                "weight": annotation(object, "helm.sh/hook-weight").parse().unwrap_or(0),
                "delete_policies": list("helm.sh/hook-delete-policy"),
                "output_log_policies": list("helm.sh/hook-output-log-policy"),
            })
        };
        self.hooks.iter().map(record).collect()
    }
}

/// What tells one object of a manifest from another.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectId {
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectId {
    pub fn of(object: &Value) -> Self {
        Self {
            kind: json::text(&object["kind"]).to_owned(),
            namespace: object["metadata"]["namespace"].as_str().map(str::to_owned),
            name: json::text(&object["metadata"]["name"]).to_owned(),
        }
    }

    pub fn is_namespace(&self) -> bool {
        self.kind == "Namespace"
    }
}

impl std::fmt::Display for ObjectId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(out, "{} {namespace}/{}", self.kind, self.name),
            None => write!(out, "{} {}", self.kind, self.name),
        }
    }
}

pub fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

/// An annotation's value, or the empty string.
pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    json::text(&object["metadata"]["annotations"][key])
}

/// Whether the object is to stay when its release is removed.
pub fn is_kept(object: &Value) -> bool {
    annotation(object, RESOURCE_POLICY) == "keep"
}

#[cfg(test)]
mod tests {
    use super::*;

    const RENDERED: &str = "---\n# Source: c/a.yaml\nkind: Namespace\nmetadata: {name: one}\n\n\
        ---\n# Source: c/empty.yaml\n# Only a comment.\n\
        ---\n# Source: c/b.yaml\nkind: ConfigMap\nmetadata: {name: two}\ndata:\n  text: |\n    ---\n    # Source: no\n\
        ---\n# Source: c/hook.yaml\nkind: Job\nmetadata:\n  name: check\n  annotations: {helm.sh/hook: 'pre-delete, test'}\n";

    #[test]
    fn separates_hooks_and_survives_a_release_record() {
        let manifest = Manifest::parse(RENDERED).unwrap();
        let ids: Vec<_> = manifest.objects().map(|object| ObjectId::of(object).to_string()).collect();
        assert_eq!(ids, ["Namespace one", "ConfigMap two"]);
        assert_eq!(manifest.hook_records()[0]["events"], json!(["pre-delete", "test"]));

        let mut kept = manifest.clone();
        kept.keep(&ObjectId::of(manifest.objects().next().unwrap())).unwrap();
        let read_back = Manifest::from_record(&kept.text(), &kept.hook_records()).unwrap();
        assert_eq!(read_back.objects().map(is_kept).collect::<Vec<_>>(), [true, false]);
        assert!(read_back.is_equivalent(&kept) && !read_back.is_equivalent(&manifest));
    }
}
