//! Short ways to write test inputs.

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Resources, policy::Policy};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

/// Reads `cpu=1,memory=2Gi`.
pub fn resources(list: &str) -> Resources {
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, amount)| (name.to_owned(), amount.parse().unwrap())).collect()
}

pub fn policy(name: &str, created: i64, mut spec: Value) -> Policy {
    spec["cluster"] = "binding".into();
    Policy::read(name, Timestamp::from_second(created).unwrap(), &spec)
}
