//! Reading policies, and choosing the one that governs a node.

use std::{borrow::Cow, collections::BTreeMap};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::{
    keys::label,
    policy::{PolicySpec, Scope},
};
use serde_ignored::Path;
use serde_json::Value;

use crate::{Invalid, limits::Limits, schedule::Schedule, selector::Selector};

pub const DEFAULT_MAX_GRACE_SECONDS: i32 = 120;
const TOP_LEVEL_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: String,
    /// The ClusterBinding that it lends to.
    binding: String,
    is_deleting: bool,
    created: Timestamp,
    scope: Scope,
    /// An unreadable selector selects every node, so that no node passes to a younger policy.
    selector: Selector,
    pub terms: Result<Terms, Invalid>,
    /// The terms without the unknown fields, if those are the only error.
    known_terms: Option<Box<Terms>>,
    /// `gracefulReclaimPeriodSeconds`, which pauses and older borrowers allow even where the terms evict nothing.
    period: SignedDuration,
    /// From the status: where the borrower's pods run, and whether its syncer lends by this policy.
    mount_namespace: Option<String>,
    is_served: bool,
}

/// A valid policy's spec, parsed and with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub schedule: Schedule,
    pub limits: Limits,
    /// How long after a window's end pods are evicted. `None` lets them stay.
    pub reclaim_after: Option<SignedDuration>,
    /// How long before that eviction pods are given notice.
    pub notice: Option<SignedDuration>,
    pub has_hard_deadline: bool,
    /// How long pods may exceed a lease that has shrunk. `None` lets them stay.
    pub evict_over_lease_after: Option<SignedDuration>,
    pub enforces_limits: bool,
    pub max_grace_seconds: i64,
}

impl Policy {
    /// Reads a policy's spec. This never fails: an unreadable policy keeps its rank, with an error in `terms`.
    pub fn read(name: &str, created: Timestamp, spec: &Value) -> Self {
        let binding = spec["cluster"].as_str().unwrap_or_default().trim().to_owned();
        let (spec, unknown) = decode(spec);
        let scope = spec.as_ref().ok().and_then(|spec| spec.scope).unwrap_or_default();
        let selector = match unknown.iter().find(|unknown| unknown.field.starts_with("spec.nodeSelector.")) {
            Some(unknown) => Err(unknown.clone()),
            None => spec.as_ref().map_err(Invalid::clone).and_then(|spec| Selector::read(spec.node_selector.as_ref())),
        };
        let period = spec.as_ref().ok().and_then(|spec| spec.graceful_reclaim_period_seconds).unwrap_or(0).max(0);
        let policy = Self {
            name: name.to_owned(),
            terms: selector.as_ref().map_err(Invalid::clone).and(spec).and_then(|spec| Terms::read(&spec)),
            selector: selector.unwrap_or_default(),
            period: SignedDuration::from_secs(period.into()),
            known_terms: None,
            mount_namespace: None,
            is_served: false,
            is_deleting: false,
            binding,
            created,
            scope,
        };
        policy.with_unknown(unknown.into_iter().next())
    }

    /// A field that is misspelt, or newer than this program, was probably meant to lend less.
    fn with_unknown(self, field: Option<Invalid>) -> Self {
        let Some(field) = field else { return self };
        Self { known_terms: self.known_terms.or(self.terms.ok().map(Box::new)), terms: Err(field), ..self }
    }

    /// Reads a stored object. One that has no creation time yet is younger than all others.
    pub fn from_object(metadata: &ObjectMeta, spec: &Value) -> Self {
        let created = metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |created| created.0);
        let policy = Self::read(metadata.name.as_deref().unwrap_or_default(), created, spec);
        Self { is_deleting: metadata.deletion_timestamp.is_some(), ..policy }
    }

    /// As [`Policy::from_object`], given the whole object. A field that has slipped out of `spec` is then an error too.
    pub fn from_whole_object(metadata: &ObjectMeta, object: &Value) -> Self {
        let mut fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
        let stray = fields.find(|field| !TOP_LEVEL_FIELDS.contains(&field.as_str()));
        let policy = Self::from_object(metadata, &object["spec"]).with_unknown(stray.map(|it| unknown_field("", it)));
        let mount_namespace = object["status"]["mountNamespace"].as_str().map(str::to_owned);
        let is_served = mount_namespace.is_some() && object["status"]["phase"] != "Pending";
        Self { mount_namespace, is_served, ..policy }
    }

    /// The policy as it will be once the borrower with this mount namespace serves it.
    pub fn served_in(self, mount_namespace: &str) -> Self {
        Self { mount_namespace: Some(mount_namespace.to_owned()), is_served: true, ..self }
    }

    /// Where its borrower's pods run, as its status says.
    pub fn mount_namespace(&self) -> Option<&str> {
        self.mount_namespace.as_deref()
    }

    /// Whether its status says that a syncer lends by it.
    pub fn is_served(&self) -> bool {
        self.is_served
    }

    /// The terms by which capacity is taken back. An unknown field lends nothing, and yet stops no reclaim.
    pub fn readable_terms(&self) -> Option<&Terms> {
        self.terms.as_ref().ok().or(self.known_terms.as_deref())
    }

    /// How long pods run on once their capacity is wanted back.
    pub fn reclaim_period(&self) -> SignedDuration {
        self.period
    }

    /// How long after the start of a pause its pods are evicted.
    pub fn pause_delay(&self) -> SignedDuration {
        self.period.max(self.readable_terms().and_then(|terms| terms.notice).unwrap_or_default())
    }

    /// The name of the ClusterBinding that the policy lends to.
    pub fn binding(&self) -> &str {
        &self.binding
    }

    pub fn is_deleting(&self) -> bool {
        self.is_deleting
    }

    /// Whether the policy counts for this binding. One that is being deleted counts for none.
    pub fn applies_to(&self, binding: &str) -> bool {
        self.binding == binding && !self.is_deleting
    }

    pub fn selects(&self, node: &str, labels: &BTreeMap<String, String>) -> bool {
        self.selector.matches(node, labels)
    }

    /// Of two policies, the one with the lower rank comes first.
    pub fn rank(&self) -> (Timestamp, &str) {
        (self.created, &self.name)
    }
}

/// The known fields of a spec, and an error for each of the others.
fn decode(spec: &Value) -> (Result<PolicySpec, Invalid>, Vec<Invalid>) {
    fn text(path: &Path) -> String {
        match path {
            Path::Root => "spec".to_owned(),
            Path::Seq { parent, index } => format!("{}[{index}]", text(parent)),
            Path::Map { parent, key } => format!("{}.{key}", text(parent)),
            Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => text(parent),
        }
    }
    let mut unknown = Vec::new();
    let known = serde_ignored::deserialize(spec, |path| {
        if let Path::Map { parent, key } = path {
            unknown.push(unknown_field(&format!("{}.", text(parent)), &key));
        }
    });
    (known.map_err(|error| Invalid::new("spec", error, "cannot be read")), unknown)
}

fn unknown_field(prefix: &str, name: &str) -> Invalid {
    // Nothing bounds the name's length, and it ends up in a condition's message.
    let name = format!("{name:.64}");
    Invalid::new(format!("{prefix}{name}"), name, "is an unknown field: see `kubectl explain rlp.spec --recursive`")
}

impl Terms {
    /// The policy's limits, with those of the windows that contain `now`.
    pub fn limits_at(&self, now: Timestamp) -> Cow<'_, Limits> {
        match self.schedule.has_window_limits() {
            true => Cow::Owned(self.limits.within(self.schedule.window_limits(now))),
            false => Cow::Borrowed(&self.limits),
        }
    }

    /// The first instant after `now` with other limits.
    pub fn next_limits(&self, now: Timestamp) -> Option<Timestamp> {
        self.schedule.has_window_limits().then(|| self.schedule.next_change(now, |time| self.limits_at(time)))?
    }

    fn read(spec: &PolicySpec) -> Result<Self, Invalid> {
        let seconds = |field: &str, seconds: i32| match seconds {
            0.. => Ok(i64::from(seconds)),
            _ => Err(Invalid::new(field, seconds, "is negative")),
        };
        let period = seconds("spec.gracefulReclaimPeriodSeconds", spec.graceful_reclaim_period_seconds.unwrap_or(0))?;
        let notice = seconds("spec.reclaimNoticeSeconds", spec.reclaim_notice_seconds.unwrap_or(0))?;
        let max_grace = spec.max_termination_grace_seconds.unwrap_or(DEFAULT_MAX_GRACE_SECONDS);
        Ok(Self {
            schedule: Schedule::of_policy(spec)?,
            limits: Limits::read(&spec.resource_limits)?,
            reclaim_after: (spec.force_reclaim || spec.hard_deadline).then(|| SignedDuration::from_secs(period)),
            notice: (notice > 0).then(|| SignedDuration::from_secs(notice)),
            has_hard_deadline: spec.hard_deadline,
            evict_over_lease_after: spec.evict_over_lease.then(|| SignedDuration::from_secs(period)),
            enforces_limits: spec.enforce_limits,
            max_grace_seconds: seconds("spec.maxTerminationGraceSeconds", max_grace)?,
        })
    }
}

/// The policies that name one binding, oldest first.
#[derive(Debug)]
pub struct Ranking<'a>(Vec<&'a Policy>);

impl<'a> Ranking<'a> {
    pub fn new(policies: impl IntoIterator<Item = &'a Policy>) -> Self {
        let mut policies: Vec<_> = policies.into_iter().collect();
        policies.sort_by(|a, b| a.rank().cmp(&b.rank()));
        Self(policies)
    }

    /// Ranks those of a worker's policies that count for the binding with this name.
    pub fn for_binding(policies: impl IntoIterator<Item = &'a Policy>, binding: &str) -> Self {
        Self::new(policies.into_iter().filter(|policy| policy.applies_to(binding)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a Policy> {
        self.0.iter().copied()
    }

    /// The oldest policy, which alone takes effect. `None` if it has `scope: Node`.
    pub fn sole_winner(&self) -> Option<&'a Policy> {
        self.0.first().copied().filter(|oldest| oldest.scope == Scope::Cluster)
    }

    /// The policy that applies to this node, if any does.
    pub fn governing(&self, node: &str, labels: &BTreeMap<String, String>) -> Option<&'a Policy> {
        let contenders = if self.sole_winner().is_some() { 1 } else { self.0.len() };
        self.0.iter().take(contenders).copied().find(|policy| policy.selects(node, labels))
    }
}

/// Whether a worker node is itself a virtual node. Lending one would pass on capacity that isn't the owner's.
pub fn is_virtual_node(labels: &BTreeMap<String, String>) -> bool {
    let has = |key: &str, value: &str| labels.get(key).is_some_and(|actual| actual == value);
    has("type", "virtual-kubelet") || has(label::INSTANCE_TYPE, "vnode") || has(label::BETA_INSTANCE_TYPE, "vnode")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::policy;

    fn only(node: &str, scope: &str) -> Value {
        let term = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] });
        json!({ "scope": scope, "nodeSelector": { "nodeSelectorTerms": [term] } })
    }

    #[test]
    fn the_earliest_policy_wins() {
        let bad_selector = json!({ "matchExpressions": [{ "key": "a", "operator": "Near" }] });
        let unreadable = json!({ "scope": "Node", "nodeSelector": { "nodeSelectorTerms": [bad_selector] } });
        let misspelt = json!({ "scope": "Node", "nodeSelector": { "nodeSelectorTerms": [{ "matchLabels": {} }] } });
        let younger = || policy("b", 2, json!({}));
        for (case, policies, expected) in [
            ("none", vec![], [None, None]),
            ("oldest", vec![younger(), policy("z", 1, json!({}))], [Some("z"), Some("z")]),
            ("tie", vec![younger(), policy("a", 2, json!({}))], [Some("a"), Some("a")]),
            ("whole cluster", vec![younger(), policy("a", 1, only("n1", "Cluster"))], [Some("a"), None]),
            ("node by node", vec![younger(), policy("a", 1, only("n1", "Node"))], [Some("a"), Some("b")]),
            (
                "younger scope",
                vec![policy("a", 1, only("n1", "Cluster")), policy("b", 2, only("n2", "Node"))],
                [Some("a"), None],
            ),
            ("failed", vec![younger(), policy("a", 1, json!({ "timeZone": "Nowhere" }))], [Some("a"), Some("a")]),
            ("failed selector", vec![younger(), policy("a", 1, unreadable)], [Some("a"), Some("a")]),
            ("misspelt term", vec![younger(), policy("a", 1, misspelt)], [Some("a"), Some("a")]),
            ("undecodable", vec![younger(), policy("a", 1, json!({ "timeWindows": 7 }))], [Some("a"), Some("a")]),
        ] {
            let ranking = Ranking::new(&policies);
            let winners =
                ["n1", "n2"].map(|node| ranking.governing(node, &BTreeMap::new()).map(|won| won.name.as_str()));
            assert_eq!(winners, expected, "{case}");
        }
    }

    /// Each way to misspell one key of `value`, with the path of the misspelt key.
    fn misspellings(value: &Value, path: &str) -> Vec<(Value, String)> {
        let mut found = Vec::new();
        for (key, inner) in value.as_object().into_iter().flatten() {
            let mut renamed = value.as_object().unwrap().clone();
            renamed.remove(key);
            renamed.insert(format!("{key}x"), inner.clone());
            found.push((renamed.into(), format!("{path}.{key}x")));
            for (changed, path) in misspellings(inner, &format!("{path}.{key}")) {
                let mut whole = value.clone();
                whole[key] = changed;
                found.push((whole, path));
            }
        }
        if let Some(first) = value.get(0) {
            found
                .extend(misspellings(first, &format!("{path}[0]")).into_iter().map(|(one, path)| (json!([one]), path)));
        }
        found
    }

    #[test]
    fn any_misspelt_field_fails_the_policy_and_is_named() {
        let requirement = json!([{ "key": "metadata.name", "operator": "In", "values": ["n"] }]);
        let object = json!({ "spec": {
            "cluster": "binding", "scope": "Node", "timeZone": "UTC", "forceReclaim": true, "hardDeadline": true,
            "gracefulReclaimPeriodSeconds": 1, "maxTerminationGraceSeconds": 1, "reclaimNoticeSeconds": 1,
            "evictOverLease": true, "enforceLimits": true,
            "nodeSelector": { "nodeSelectorTerms": [{ "matchExpressions": requirement, "matchFields": requirement }] },
            "timeWindows": [{
                "start": "22:00", "end": "06:00", "days": ["mon"], "dates": ["2027-01-04"],
                "resourceLimits": [{ "resource": "cpu", "quantity": 1, "percent": 50 }],
            }],
            "blackouts": [{ "start": "22:00", "end": "06:00", "days": ["mon"], "dates": ["2027-01-04"], "reason": "sale" }],
            "pausedUntil": "2027-01-01T00:00:00Z", "suspend": true,
            "resourceLimits": [{ "resource": "cpu", "quantity": 1, "percent": 50 }],
        }});
        let terms = |object: &Value| Policy::from_whole_object(&ObjectMeta::default(), object).terms;
        assert!(terms(&object).is_ok());
        let misspelt = misspellings(&object, "");
        assert_eq!(misspelt.len(), 42);
        for (object, path) in misspelt {
            let invalid = terms(&object).unwrap_err();
            assert!(invalid.field == path[1..] && invalid.complaint.contains("unknown field"), "{path}: {invalid}");
        }
    }

    #[test]
    fn reads_reclaim_and_grace_with_their_defaults() {
        for (spec, reclaim_after, max_grace) in [
            (json!({ "gracefulReclaimPeriodSeconds": 30 }), None, 120),
            (json!({ "forceReclaim": true }), Some(0), 120),
            (
                json!({ "forceReclaim": true, "gracefulReclaimPeriodSeconds": 30, "maxTerminationGraceSeconds": 5 }),
                Some(30),
                5,
            ),
        ] {
            let terms = policy("p", 1, spec).terms.unwrap();
            assert_eq!(
                (terms.reclaim_after.map(|after| after.as_secs()), terms.max_grace_seconds),
                (reclaim_after, max_grace)
            );
        }
        let negative = policy("p", 1, json!({ "maxTerminationGraceSeconds": -1 }));
        assert_eq!(negative.terms.unwrap_err().field, "spec.maxTerminationGraceSeconds");
    }
}
