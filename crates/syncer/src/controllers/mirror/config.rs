//! Decides the write that makes the copy of a ConfigMap or Secret match its original.

use kubeocean_translate::{anchor::Anchor, copies};
use serde_json::Value;

use super::plan::{Changes, Target};
use crate::model::mirrored::{Mirror, SourceState, Write, content_fingerprint};

/// A missing original has no copy. The worker's kubelet then does what any kubelet does about that.
pub fn plan_changes(mirror: &Mirror, original: Option<&Value>, anchor: &Anchor) -> Changes {
    let content = original.map(copies::content);
    let fingerprint = content.as_ref().map(content_fingerprint);
    let (write, reason) = match (content, &mirror.copy) {
        (_, copy) if fingerprint.as_ref() == copy.as_ref().map(|copy| &copy.fingerprint) => (None, "is unchanged"),
        (Some(content), copy) => {
            let write = Write::towards(copies::manifest(&mirror.source, content, anchor), copy.as_ref());
            (write, if copy.is_some() { "differs from its copy" } else { "is needed by a pod" })
        }
        (None, copy) => (copy.as_ref().and_then(Write::delete), "was deleted"),
    };
    let writes = write.into_iter().map(|write| (Target::Copy, write)).collect();
    Changes { writes, reason, state: Some(SourceState::Read(fingerprint)) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fixtures;

    fn planned(copy: Value, original: Option<Value>) -> Option<Write> {
        plan_changes(&fixtures::mirror(copy), original.as_ref(), &fixtures::anchor())
            .writes
            .pop()
            .map(|(_, write)| write)
    }

    #[test]
    fn updates_a_copy_in_place_where_the_api_allows_that() {
        let (same, other) = (json!({ "data": { "key": "value" } }), json!({ "data": { "key": "other" } }));
        for (copy, original, expected) in [
            (json!({}), Some(same), "nothing"),
            (json!({}), Some(other.clone()), "replace"),
            (json!({}), None, "delete"),
            (json!({ "immutable": true }), Some(other.clone()), "delete"),
            (json!({ "type": "kubernetes.io/tls" }), Some(other.clone()), "delete"),
            (fixtures::merged(fixtures::deleted(0, 0), json!({ "immutable": true })), Some(other), "nothing"),
        ] {
            let planned = match planned(copy.clone(), original) {
                Some(Write::Create(_)) => "create",
                Some(Write::Replace(_)) => "replace",
                Some(Write::Delete(_)) => "delete",
                None => "nothing",
            };
            assert_eq!(planned, expected, "{copy}");
        }
    }

    #[test]
    fn an_update_keeps_what_others_have_added() {
        let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u" });
        let added = json!({ "labels": { "team": "a" }, "annotations": { "b": "c" }, "finalizers": ["d/e"], "ownerReferences": [owner] });
        let Some(Write::Replace(update)) = planned(json!({ "metadata": added }), Some(json!({}))) else { panic!() };
        let metadata = &update["metadata"];
        assert_eq!(
            json!([
                metadata["labels"]["team"],
                metadata["annotations"]["b"],
                metadata["finalizers"],
                metadata["ownerReferences"][1]
            ]),
            json!(["a", "c", ["d/e"], owner])
        );
    }
}
