//! Metrics that can be declared as statics and used without a panic.

use std::sync::OnceLock;

use prometheus::{IntCounterVec, IntGaugeVec, Opts, core::Collector};

pub(crate) static API_CALLS: Counter = Counter::new(
    "kubeocean_api_calls_total",
    "API calls, other than those of watches.",
    &["verb", "resource", "result"],
);
pub(crate) static RECONCILES: Counter =
    Counter::new("kubeocean_reconciles_total", "Reconciles, by work queue.", &["queue", "result"]);
pub(crate) static LEADER: Gauge = Gauge::new("kubeocean_leader", "1 on the replica that is doing the work.", &[]);

pub type Counter = Family<IntCounterVec>;
pub type Gauge = Family<IntGaugeVec>;

/// Registered at first use.
pub struct Family<V> {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    registered: OnceLock<Option<V>>,
}

impl<V: Collector + Clone + 'static> Family<V> {
    pub const fn new(name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        Self { name, help, labels, registered: OnceLock::new() }
    }

    fn family(&self, make: fn(Opts, &[&str]) -> prometheus::Result<V>) -> Option<&V> {
        let register = || {
            let family = make(Opts::new(self.name, self.help), self.labels)?;
            prometheus::register(Box::new(family.clone())).map(|()| family)
        };
        let report = |error: &prometheus::Error| tracing::error!(metric = self.name, %error, "cannot register");
        self.registered.get_or_init(|| register().inspect_err(report).ok()).as_ref()
    }
}

impl Counter {
    pub fn increment(&self, labels: &[&str]) {
        if let Some(Ok(counter)) =
            self.family(IntCounterVec::new).map(|family| family.get_metric_with_label_values(labels))
        {
            counter.inc();
        }
    }

    /// Drops the series of something that is gone.
    pub fn remove(&self, labels: &[&str]) {
        // The only error is that there was no such series.
        let _ = self.family(IntCounterVec::new).map(|family| family.remove_label_values(labels));
    }
}

impl Gauge {
    pub fn set(&self, labels: &[&str], value: usize) {
        if let Some(Ok(gauge)) = self.family(IntGaugeVec::new).map(|family| family.get_metric_with_label_values(labels))
        {
            gauge.set(value.try_into().unwrap_or(i64::MAX));
        }
    }
}
