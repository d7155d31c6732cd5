//! Validates `spec.autoscaling`, and fills in its defaults.

use jiff::{SignedDuration, Timestamp};
use kubeocean_api::{
    nodegroup::autoscaling::Autoscaling,
    policy::{ScheduledMinimum, TimeWindow},
};
use kubeocean_leasing::{
    Quantity, Resources,
    resources::{CPU, EPHEMERAL_STORAGE, HUGEPAGES, MEMORY, PODS},
    schedule::Schedule,
};
use serde_json::json;

use crate::{
    error::{Error, Result},
    period::parse_period,
};

const DEFAULT_SCALE_DOWN_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// A kubelet's default.
const DEFAULT_PODS: u8 = 110;

#[derive(Clone, Debug, PartialEq)]
pub struct Scaling {
    min: usize,
    schedules: Vec<(usize, Schedule)>,
    pub max: usize,
    /// `None` unless the owner has opted in.
    pub borrowed_max: Option<usize>,
    pub scale_down_after: SignedDuration,
    pub priority: i32,
    /// `spec.autoscaling.capacity`, as it was given.
    declared: Resources,
}

impl Scaling {
    pub fn parse(spec: &Autoscaling) -> Result<Self> {
        let at_most_max = |field: &str, min: u16| match min <= spec.max {
            true => Ok(usize::from(min)),
            false => Err(Error::invalid_spec(field, format!("{min} is above max, which is {}", spec.max))),
        };
        let schedule = |(index, entry): (usize, &ScheduledMinimum)| {
            let field = format!("autoscaling.schedules[{index}]");
            let ScheduledMinimum { min, start, end, days, dates } = entry.clone();
            let window = TimeWindow { start, end, days, dates, ..TimeWindow::default() };
            let schedule = Schedule::read(&[window], spec.time_zone.as_deref()).map_err(|invalid| {
                let own = match invalid.field.strip_prefix("spec.timeWindows") {
                    Some(rest) => format!("{field}{}", rest.trim_start_matches("[0]")),
                    None => "autoscaling.timeZone".to_owned(),
                };
                Error::invalid_spec(&own, format!("{:?} {}", invalid.value, invalid.complaint))
            })?;
            Ok((at_most_max(&format!("{field}.min"), min)?, schedule))
        };
        let after = parse_period("autoscaling.scaleDownAfter", spec.scale_down_after.as_ref())?;
        Ok(Self {
            min: at_most_max("autoscaling.min", spec.min.unwrap_or(0))?,
            schedules: spec.schedules.iter().enumerate().map(schedule).collect::<Result<_>>()?,
            max: spec.max.into(),
            borrowed_max: spec.borrowed.as_ref().map(|borrowed| borrowed.max.into()),
            scale_down_after: after.unwrap_or(DEFAULT_SCALE_DOWN_AFTER),
            priority: spec.priority.unwrap_or(0),
            declared: declared_capacity(spec)?,
        })
    }

    pub fn min_at(&self, now: Timestamp) -> usize {
        let open = self.schedules.iter().filter(|(_, schedule)| schedule.is_open(now));
        open.map(|(min, _)| *min).fold(self.min, usize::max)
    }

    /// What a new node will have for pods, if that is known.
    pub fn room(&self, measured: Option<Resources>) -> Option<Resources> {
        let assumed =
            || Resources::from_json(&json!({ PODS: DEFAULT_PODS, EPHEMERAL_STORAGE: i64::MAX }), Quantity::ZERO);
        let Some(mut room) = measured else {
            let mut room = assumed();
            self.declared.iter().for_each(|(name, amount)| room.set(name, amount));
            return (!self.declared.is_zero()).then_some(room);
        };
        // A device shows up some time after its node, and the node may have been measured before that.
        for (name, amount) in self.declared.iter().filter(|(name, _)| name.contains('/')) {
            if room.get(name) == Quantity::ZERO {
                room.set(name, amount);
            }
        }
        Some(room)
    }
}

fn declared_capacity(spec: &Autoscaling) -> Result<Resources> {
    const FIELD: &str = "autoscaling.capacity";
    let capacity = Resources::from_json(&json!(spec.capacity), Quantity::ZERO);
    let is_resource = |name: &str| {
        [CPU, MEMORY, PODS, EPHEMERAL_STORAGE].contains(&name) || name.starts_with(HUGEPAGES) || name.contains('/')
    };
    if let Some((name, _)) = capacity.iter().find(|(name, _)| !is_resource(name)) {
        let known = "use cpu, memory, pods, ephemeral-storage, hugepages-<size> or a name with a domain";
        return Err(Error::invalid_spec(FIELD, format!("{name:?} is not a resource: {known}")));
    }
    match [CPU, MEMORY].into_iter().find(|name| capacity.get(name) == Quantity::ZERO) {
        Some(missing) if !spec.capacity.is_empty() => Err(Error::invalid_spec(FIELD, format!("give {missing} too"))),
        _ => Ok(capacity),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn parse(mut spec: Value) -> Result<Scaling> {
        spec["max"] = json!(5);
        Scaling::parse(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn the_highest_minimum_of_the_open_schedules_holds() {
        let schedules = json!([
            { "min": 2, "start": "8:00", "end": "17:59", "days": ["mon", "Tuesday"] },
            { "min": 4, "dates": ["2027-01-05"] },
        ]);
        let scaling = parse(json!({ "min": 1, "timeZone": "Europe/Berlin", "schedules": schedules })).unwrap();
        for (time, expected) in [
            ("2027-01-04T06:59:59Z", 1),
            ("2027-01-04T07:00:00Z", 2),
            ("2027-01-05T07:00:00Z", 4),
            ("2027-01-06T07:00:00Z", 1),
        ] {
            assert_eq!(scaling.min_at(time.parse().unwrap()), expected, "{time}");
        }
    }

    #[test]
    fn a_measured_node_replaces_the_declared_capacity_but_for_missing_devices() {
        let scaling = parse(json!({ "capacity": { "cpu": 8, "memory": "8Gi", "example.com/gpu": "1" } })).unwrap();
        let amounts =
            |room: Option<Resources>| [CPU, PODS, "example.com/gpu"].map(|it| room.as_ref().unwrap().get(it).decimal());
        assert_eq!(amounts(scaling.room(None)), ["8", "110", "1"]);
        let measured = Resources::from_json(&json!({ "cpu": 4, "pods": 30 }), Quantity::ZERO);
        assert_eq!(amounts(scaling.room(Some(measured))), ["4", "30", "1"]);
        assert_eq!(parse(json!({})).unwrap().room(None), None);
    }

    #[test]
    fn a_bad_value_is_named_with_its_field() {
        for (spec, expected) in [
            (json!({ "min": 6 }), "min: 6 is above max"),
            (json!({ "schedules": [{ "min": 1 }, { "min": 6 }] }), "schedules[1].min: 6 is above max"),
            (json!({ "schedules": [{ "min": 1 }, { "min": 1, "start": "25:00" }] }), "schedules[1].start: \"25:00\""),
            (json!({ "schedules": [{ "min": 1 }], "timeZone": "Mars" }), "timeZone: \"Mars\""),
            (json!({ "scaleDownAfter": "0s" }), "scaleDownAfter: \"0s\""),
            (json!({ "capacity": { "cpus": 1, "memory": 1 } }), "capacity: \"cpus\" is not a resource"),
            (json!({ "capacity": { "cpu": 1 } }), "capacity: give memory too"),
        ] {
            let message = parse(spec).unwrap_err().message;
            assert!(message.starts_with(&format!("spec.autoscaling.{expected}")), "{message}");
        }
    }
}
