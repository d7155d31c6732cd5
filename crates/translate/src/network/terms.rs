//! What the owner allows on the network, as the worker chart records it on the anchor.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::SignedDuration;
use kubeocean_api::names::{
    DENIED_RANGES_KEY, POLICIES_CONSENT_KEY, RESOLVERS_KEY, SERVICES_CONSENT_KEY, SETTLE_SECONDS_KEY,
};
use serde_json::Value;

use crate::{json, pod::metadata::OwnersPrefixes};

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NetworkTerms {
    pub allows_services: bool,
    pub allows_policies: bool,
    /// How long the worker's nodes may take to apply a new Service.
    pub settle_time: SignedDuration,
    /// The DNS servers for an isolated binding's pods.
    pub resolvers: Vec<IpAddr>,
    pub(super) denied: Vec<IpNet>,
    pub(crate) held_back: OwnersPrefixes,
}

impl NetworkTerms {
    /// A range that cannot be read is left out. The worker's admission policy then refuses what lies in it.
    pub fn read(anchor: &Value) -> Self {
        let data = &anchor["data"];
        let lines = |key: &str| json::text(&data[key]).lines().map(str::trim);
        let settle_seconds: u8 = json::text(&data[SETTLE_SECONDS_KEY]).parse().unwrap_or_default();
        Self {
            allows_services: data[SERVICES_CONSENT_KEY] == "true",
            allows_policies: data[POLICIES_CONSENT_KEY] == "true",
            settle_time: SignedDuration::from_secs(settle_seconds.into()),
            resolvers: lines(RESOLVERS_KEY).filter_map(|line| line.parse().ok()).collect(),
            denied: lines(DENIED_RANGES_KEY).filter_map(|line| Some(line.parse::<IpNet>().ok()?.trunc())).collect(),
            held_back: OwnersPrefixes::read(anchor),
        }
    }

    pub(crate) fn denies(&self, address: IpAddr) -> bool {
        self.denied.iter().any(|range| range.contains(&address))
    }
}
