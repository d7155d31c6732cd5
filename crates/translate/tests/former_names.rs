//! Code that was written against the names of 0.2.0 still compiles, and gets the same results.
#![expect(deprecated, reason = "the deprecated names are the subject")]

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_leasing::{
    Resources,
    policy::Ranking,
    reclaim::{Tenant, over_lease},
    report::Situation,
    standing::{ClosedSince, Standing, WITHDRAWAL_PERIOD, Withdrawal},
};
use kubeocean_translate::pod::{PhysicalPod, VirtualPod, events};
use serde_json::Value;

#[test]
fn the_former_names_still_work() {
    let now = Timestamp::UNIX_EPOCH;
    let (standing, due) = Standing::decide(Err(Withdrawal::Stopped), ClosedSince::default(), now);
    assert!(matches!(standing, Standing::Withdrawn { evicting: false, .. }));
    assert_eq!((standing.closure(), due), (Some("the owner has stopped lending"), Some(now + WITHDRAWAL_PERIOD)));

    let tenant = Tenant { key: "team/app".to_owned(), priority: 0, created: now, requests: &Resources::default() };
    assert_eq!(over_lease(vec![tenant], &Resources::default()), [""; 0]);
    assert_eq!(events::WORTH_RETELLING, events::FORWARDED_EVENTS);

    let _ = Situation { ranking: Ranking::new([]), nodes: Vec::new(), halted: None, now };
    let _: fn(&ObjectMeta, &Value, &VirtualPod, &PhysicalPod) -> Value = events::retell;
}
