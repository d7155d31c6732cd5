//! A group's spec, checked and with its defaults filled in.

use ipnet::IpNet;
use jiff::{SignedDuration, Span, SpanRelativeTo};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kubeocean_api::nodegroup::{
    Period,
    cluster::ClusterSpec,
    group::{GroupSpec, Repair, Template},
};

use crate::problem::Problem;

const JOIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);
const TOKEN_TTL: SignedDuration = SignedDuration::from_hours(24);
/// Longer than a server takes to reboot.
const REPAIR_AFTER: SignedDuration = SignedDuration::from_mins(15);
const LONGEST_PERIOD: SignedDuration = SignedDuration::from_hours(365 * 24);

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
}

#[derive(Clone, Debug, PartialEq)]
pub struct HealthRules {
    pub not_ready_for: SignedDuration,
    /// A condition's type, its bad status, and how long that may last.
    pub conditions: Vec<(String, String, SignedDuration)>,
}

impl Settings {
    pub fn read(spec: &GroupSpec) -> Result<Self, Problem> {
        check_template(&spec.template)?;
        let count = usize::from(spec.count);
        let rollout = spec.rollout.clone().unwrap_or_default();
        let repair = spec.repair.clone().unwrap_or_default();
        let surge = Share::read("rollout.maxSurge", rollout.max_surge.as_ref())?.unwrap_or(Share::Machines(1));
        let unavailable = Share::read("rollout.maxUnavailable", rollout.max_unavailable.as_ref())?;
        if surge.is_zero() && unavailable.is_some_and(Share::is_zero) {
            return Err(Problem::invalid_spec("rollout", "maxSurge and maxUnavailable cannot both be 0"));
        }
        let unhealthy =
            Share::read("repair.maxUnhealthy", repair.max_unhealthy.as_ref())?.unwrap_or(Share::Percent(40));
        address_ranges(spec)?;
        Ok(Self {
            count,
            max_surge: surge.rounded_up(count),
            // Without surge, a percentage that rounds to nothing would stop every rollout.
            max_unavailable: unavailable.map_or(0, |share| share.rounded_down(count)).max(surge.is_zero().into()),
            join_timeout: period("joinTimeout", spec.join_timeout.as_ref())?.unwrap_or(JOIN_TIMEOUT),
            drain_timeout: period("drain.timeout", spec.drain.as_ref().and_then(|drain| drain.timeout.as_ref()))?,
            health: HealthRules::read(&repair)?,
            max_unhealthy: repair.enabled.then(|| unhealthy.rounded_up(count)),
        })
    }
}

pub fn address_ranges(spec: &GroupSpec) -> Result<Vec<IpNet>, Problem> {
    let range = |text: &String| {
        let invalid = |_| Problem::invalid_spec("addressCIDRs", format!("{text:?} is not like 192.0.2.0/24"));
        text.trim().parse::<IpNet>().map_err(invalid)
    };
    spec.address_cidrs.iter().map(range).collect()
}

pub fn token_ttl(spec: &ClusterSpec) -> Result<SignedDuration, Problem> {
    let of_cluster =
        |problem: Problem| Problem::new(&problem.reason, format!("the WorkerCluster's {}", problem.message));
    Ok(period("tokenTTL", spec.token_ttl.as_ref()).map_err(of_cluster)?.unwrap_or(TOKEN_TTL))
}

impl Default for HealthRules {
    fn default() -> Self {
        Self { not_ready_for: REPAIR_AFTER, conditions: Vec::new() }
    }
}

impl HealthRules {
    fn read(repair: &Repair) -> Result<Self, Problem> {
        let not_ready_for = period("repair.after", repair.after.as_ref())?.unwrap_or(REPAIR_AFTER);
        let mut conditions = Vec::new();
        for rule in &repair.conditions {
            let after = period("repair.conditions.after", rule.after.as_ref())?.unwrap_or(not_ready_for);
            let status = rule.status.as_ref().map_or("True".to_owned(), |status| status.to_string().replace('"', ""));
            conditions.push((rule.type_.trim().to_owned(), status, after));
        }
        Ok(Self { not_ready_for, conditions })
    }
}

fn period(field: &str, period: Option<&Period>) -> Result<Option<SignedDuration>, Problem> {
    let Some(Period(text)) = period else { return Ok(None) };
    let span = text.trim().to_ascii_lowercase().parse::<Span>();
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match length {
        Ok(length) if (SignedDuration::from_secs(1)..=LONGEST_PERIOD).contains(&length) => Ok(Some(length)),
        _ => Err(Problem::invalid_spec(field, format!("{text:?} is not a time between 1s and 365d, such as 1h30m"))),
    }
}

#[derive(Clone, Copy)]
enum Share {
    Machines(u16),
    Percent(u16),
}

impl Share {
    fn read(field: &str, value: Option<&IntOrString>) -> Result<Option<Self>, Problem> {
        let text = match value {
            None => return Ok(None),
            Some(IntOrString::Int(number)) => number.to_string(),
            Some(IntOrString::String(text)) => text.trim().to_owned(),
        };
        let share = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().filter(|machines| *machines <= 1000).map(Self::Machines),
        };
        let invalid = || Problem::invalid_spec(field, format!("{text:?} is neither 0 to 1000 nor 0% to 100%"));
        share.map(Some).ok_or_else(invalid)
    }

    fn is_zero(self) -> bool {
        matches!(self, Self::Machines(0) | Self::Percent(0))
    }

    fn hundredths(self, count: usize) -> usize {
        match self {
            Self::Machines(machines) => usize::from(machines) * 100,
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

/// The worker would refuse these only after a machine has been provisioned.
pub fn check_template(template: &Template) -> Result<(), Problem> {
    let labels = template.labels.iter().map(|(key, value)| ("template.labels", key, value));
    let taints = template.taints.iter().map(|taint| ("template.taints", &taint.key, &taint.value));
    for (field, key, value) in labels.chain(taints) {
        let (prefix, name) = key.split_once('/').map_or((None, key.as_str()), |(prefix, name)| (Some(prefix), name));
        if !is_word(name) || !prefix.is_none_or(is_dns_name) {
            return Err(Problem::invalid_spec(field, format!("{key:?} is not a valid key")));
        }
        if !value.is_empty() && !is_word(value) {
            return Err(Problem::invalid_spec(field, format!("{value:?} is not a valid value for {key}")));
        }
    }
    for (index, taint) in template.taints.iter().enumerate() {
        if template.taints[..index].iter().any(|earlier| earlier.key == taint.key && earlier.effect == taint.effect) {
            return Err(Problem::invalid_spec("template.taints", format!("{} is listed twice", taint.key)));
        }
    }
    Ok(())
}

fn is_word(text: &str) -> bool {
    let plain = |letter: char| letter.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|letter| plain(letter) || "-_.".contains(letter))
}

pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253
        && !text.contains(|letter: char| letter == '_' || letter.is_ascii_uppercase())
        && text.split('.').all(is_word)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(mut spec: Value) -> Result<Settings, Problem> {
        (spec["clusterRef"], spec["provider"], spec["count"]) = (json!({ "name": "c" }), json!({}), json!(5));
        Settings::read(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn periods_mean_what_they_look_like() {
        for (text, seconds) in
            [("90s", 90), ("1h30m", 5400), (" 15 minutes ", 900), ("1.5h", 5400), ("2d", 172_800), ("15M", 900)]
        {
            assert_eq!(read(json!({ "joinTimeout": text })).unwrap().join_timeout.as_secs(), seconds, "{text}");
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
            let settings = read(json!({ "rollout": rollout })).unwrap();
            assert_eq!((settings.max_surge, settings.max_unavailable), expected, "{rollout}");
        }
    }

    #[test]
    fn repair_is_off_until_enabled_and_then_waits_out_a_reboot() {
        assert_eq!(read(json!({})).unwrap().max_unhealthy, None);
        let settings = read(json!({ "repair": { "enabled": true } })).unwrap();
        assert_eq!((settings.max_unhealthy, settings.health.not_ready_for.as_mins()), (Some(2), 15));
    }

    #[test]
    fn a_conditions_status_needs_no_quotes() {
        let conditions =
            json!([{ "type": "A" }, { "type": "A", "status": false }, { "type": "A", "status": "Unknown" }]);
        let rules = read(json!({ "repair": { "enabled": true, "conditions": conditions } })).unwrap().health;
        assert_eq!(
            rules.conditions.iter().map(|(_, status, _)| status).collect::<Vec<_>>(),
            ["True", "false", "Unknown"]
        );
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
            let message = read(spec).unwrap_err().message;
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
