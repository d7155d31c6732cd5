//! Validates a NodeGroup's spec, and fills in its defaults.

use ipnet::IpNet;
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kubeocean_api::nodegroup::{
    cluster::ClusterSpec,
    group::{GroupSpec, Repair, Template},
};

use crate::{
    error::{Error, Result},
    period::parse_period,
    scaling::Scaling,
};

const DEFAULT_JOIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);
const DEFAULT_TOKEN_TTL: SignedDuration = SignedDuration::from_hours(24);
/// This is longer than a server takes to reboot.
const DEFAULT_REPAIR_AFTER: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub count: usize,
    pub max_surge: usize,
    pub max_unavailable: usize,
    pub join_timeout: SignedDuration,
    pub drain_timeout: Option<SignedDuration>,
    pub health: HealthRules,
    /// `None` when repairs are off.
    pub max_unhealthy: Option<usize>,
    pub scaling: Option<Scaling>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HealthRules {
    pub not_ready_timeout: SignedDuration,
    pub conditions: Vec<ConditionRule>,
}

/// A node condition that calls for a repair once it has had this status for this long.
#[derive(Clone, Debug, PartialEq)]
pub struct ConditionRule {
    pub type_: String,
    pub status: String,
    pub timeout: SignedDuration,
}

impl Settings {
    pub fn parse(spec: &GroupSpec) -> Result<Self> {
        Self::for_count(spec, spec.count.into())
    }

    /// `count` stands in for the spec's own, which an autoscaled group ignores.
    pub fn for_count(spec: &GroupSpec, count: usize) -> Result<Self> {
        validate_template(&spec.template)?;
        let rollout = spec.rollout.clone().unwrap_or_default();
        let repair = spec.repair.clone().unwrap_or_default();
        let surge =
            IntOrPercent::parse("rollout.maxSurge", rollout.max_surge.as_ref())?.unwrap_or(IntOrPercent::Int(1));
        let unavailable = IntOrPercent::parse("rollout.maxUnavailable", rollout.max_unavailable.as_ref())?;
        if surge.is_zero() && unavailable.is_some_and(IntOrPercent::is_zero) {
            return Err(Error::invalid_spec("rollout", "maxSurge and maxUnavailable cannot both be 0"));
        }
        let unhealthy = IntOrPercent::parse("repair.maxUnhealthy", repair.max_unhealthy.as_ref())?
            .unwrap_or(IntOrPercent::Percent(40));
        address_cidrs(spec)?;
        Ok(Self {
            count,
            max_surge: surge.rounded_up(count),
            // Without surge, a percentage that rounds to nothing would stop every rollout.
            max_unavailable: unavailable.map_or(0, |value| value.rounded_down(count)).max(surge.is_zero().into()),
            join_timeout: parse_period("joinTimeout", spec.join_timeout.as_ref())?.unwrap_or(DEFAULT_JOIN_TIMEOUT),
            drain_timeout: parse_period("drain.timeout", spec.drain.as_ref().and_then(|drain| drain.timeout.as_ref()))?,
            health: HealthRules::parse(&repair)?,
            max_unhealthy: repair.enabled.then(|| unhealthy.rounded_up(count)),
            scaling: spec.autoscaling.as_ref().map(Scaling::parse).transpose()?,
        })
    }
}

pub fn address_cidrs(spec: &GroupSpec) -> Result<Vec<IpNet>> {
    let range = |text: &String| {
        let invalid = |_| Error::invalid_spec("addressCIDRs", format!("{text:?} is not like 192.0.2.0/24"));
        text.trim().parse::<IpNet>().map_err(invalid)
    };
    spec.address_cidrs.iter().map(range).collect()
}

pub fn token_ttl(spec: &ClusterSpec) -> Result<SignedDuration> {
    let of_cluster = |error: Error| Error::new(error.kind, format!("the WorkerCluster's {}", error.message));
    Ok(parse_period("tokenTTL", spec.token_ttl.as_ref()).map_err(of_cluster)?.unwrap_or(DEFAULT_TOKEN_TTL))
}

impl Default for HealthRules {
    fn default() -> Self {
        Self { not_ready_timeout: DEFAULT_REPAIR_AFTER, conditions: Vec::new() }
    }
}

impl HealthRules {
    fn parse(repair: &Repair) -> Result<Self> {
        let not_ready_timeout = parse_period("repair.after", repair.after.as_ref())?.unwrap_or(DEFAULT_REPAIR_AFTER);
        let mut conditions = Vec::new();
        for rule in &repair.conditions {
            let timeout = parse_period("repair.conditions.after", rule.after.as_ref())?.unwrap_or(not_ready_timeout);
            let status = rule.status.as_ref().map_or("True".to_owned(), |status| status.to_string().replace('"', ""));
            conditions.push(ConditionRule { type_: rule.type_.trim().to_owned(), status, timeout });
        }
        Ok(Self { not_ready_timeout, conditions })
    }
}

#[derive(Clone, Copy)]
enum IntOrPercent {
    Int(u16),
    Percent(u16),
}

impl IntOrPercent {
    fn parse(field: &str, value: Option<&IntOrString>) -> Result<Option<Self>> {
        let text = match value {
            None => return Ok(None),
            Some(IntOrString::Int(number)) => number.to_string(),
            Some(IntOrString::String(text)) => text.trim().to_owned(),
        };
        let value = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().filter(|machines| *machines <= 1000).map(Self::Int),
        };
        let invalid = || Error::invalid_spec(field, format!("{text:?} is neither 0 to 1000 nor 0% to 100%"));
        value.map(Some).ok_or_else(invalid)
    }

    fn is_zero(self) -> bool {
        matches!(self, Self::Int(0) | Self::Percent(0))
    }

    fn hundredths(self, count: usize) -> usize {
        match self {
            Self::Int(machines) => usize::from(machines) * 100,
            Self::Percent(percent) => usize::from(percent) * count,
        }
    }

    fn rounded_up(self, count: usize) -> usize {
        self.hundredths(count).div_ceil(100)
    }

    fn rounded_down(self, count: usize) -> usize {
        self.hundredths(count) / 100
    }
}

/// Validates the labels and taints now. The worker would refuse them only after a machine has been provisioned.
pub fn validate_template(template: &Template) -> Result<()> {
    let labels = template.labels.iter().map(|(key, value)| ("template.labels", key, value));
    let taints = template.taints.iter().map(|taint| ("template.taints", &taint.key, &taint.value));
    for (field, key, value) in labels.chain(taints) {
        let (prefix, name) = key.split_once('/').map_or((None, key.as_str()), |(prefix, name)| (Some(prefix), name));
        if !is_label_value(name) || !prefix.is_none_or(is_dns_name) {
            return Err(Error::invalid_spec(field, format!("{key:?} is not a valid key")));
        }
        if !value.is_empty() && !is_label_value(value) {
            return Err(Error::invalid_spec(field, format!("{value:?} is not a valid value for {key}")));
        }
    }
    for (index, taint) in template.taints.iter().enumerate() {
        if template.taints[..index].iter().any(|earlier| earlier.key == taint.key && earlier.effect == taint.effect) {
            return Err(Error::invalid_spec("template.taints", format!("{} is listed twice", taint.key)));
        }
    }
    Ok(())
}

fn is_label_value(text: &str) -> bool {
    let plain = |letter: char| letter.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|letter| plain(letter) || "-_.".contains(letter))
}

pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253
        && !text.contains(|letter: char| letter == '_' || letter.is_ascii_uppercase())
        && text.split('.').all(is_label_value)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(mut spec: Value) -> Result<Settings> {
        (spec["clusterRef"], spec["provider"], spec["count"]) = (json!({ "name": "c" }), json!({}), json!(5));
        Settings::parse(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn common_spellings_of_a_period_are_accepted() {
        for (text, seconds) in
            [("90s", 90), ("1h30m", 5400), (" 15 minutes ", 900), ("1.5h", 5400), ("2d", 172_800), ("15M", 900)]
        {
            assert_eq!(parse(json!({ "joinTimeout": text })).unwrap().join_timeout.as_secs(), seconds, "{text}");
        }
    }

    #[test]
    fn surge_rounds_up_and_unavailability_down_but_never_both_to_nothing() {
        for (rollout, expected) in [
            (json!({}), (1, 0)),
            (json!({ "maxSurge": "25%", "maxUnavailable": "39 %" }), (2, 1)),
            (json!({ "maxSurge": 0 }), (0, 1)),
            (json!({ "maxSurge": "0", "maxUnavailable": "10%" }), (0, 1)),
        ] {
            let settings = parse(json!({ "rollout": rollout })).unwrap();
            assert_eq!((settings.max_surge, settings.max_unavailable), expected, "{rollout}");
        }
    }

    #[test]
    fn repair_is_off_until_enabled_and_then_waits_out_a_reboot() {
        assert_eq!(parse(json!({})).unwrap().max_unhealthy, None);
        let settings = parse(json!({ "repair": { "enabled": true } })).unwrap();
        assert_eq!((settings.max_unhealthy, settings.health.not_ready_timeout.as_mins()), (Some(2), 15));
    }

    #[test]
    fn a_conditions_status_needs_no_quotes() {
        let conditions =
            json!([{ "type": "A" }, { "type": "A", "status": false }, { "type": "A", "status": "Unknown" }]);
        let rules = parse(json!({ "repair": { "enabled": true, "conditions": conditions } })).unwrap().health;
        assert_eq!(rules.conditions.iter().map(|rule| &rule.status).collect::<Vec<_>>(), ["True", "false", "Unknown"]);
    }

    #[test]
    fn a_bad_value_is_named_with_its_field() {
        let taint = json!({ "key": "a", "effect": "NoSchedule" });
        for (spec, expected) in [
            (json!({ "joinTimeout": "0s" }), "spec.joinTimeout: \"0s\""),
            (json!({ "drain": { "timeout": "1 month" } }), "spec.drain.timeout: \"1 month\""),
            (json!({ "rollout": { "maxSurge": -1 } }), "spec.rollout.maxSurge: \"-1\""),
            (json!({ "rollout": { "maxSurge": 0, "maxUnavailable": "0%" } }), "spec.rollout: maxSurge and"),
            (json!({ "addressCIDRs": ["10.0.0.1"] }), "spec.addressCIDRs: \"10.0.0.1\""),
            (json!({ "template": { "labels": { "a b": "c" } } }), "spec.template.labels: \"a b\""),
            (json!({ "template": { "labels": { "a/b": "$(c)" } } }), "spec.template.labels: \"$(c)\""),
            (json!({ "template": { "taints": [taint, taint] } }), "spec.template.taints: a is listed twice"),
        ] {
            let message = parse(spec).unwrap_err().message;
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
