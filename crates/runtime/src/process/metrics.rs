//! Metrics that can be declared as statics and used without a panic.

use std::sync::OnceLock;

use parking_lot::Mutex;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts,
    core::{MetricVec, MetricVecBuilder},
};

pub(crate) static API_CALLS: Counter =
    Counter::new("kubeocean_api_calls_total", "API calls, by outcome.", &["verb", "resource", "result"]);
pub(crate) static RECONCILES: Counter =
    Counter::new("kubeocean_reconciles_total", "Reconciles, by work queue.", &["queue", "result"]);
pub(crate) static QUEUE_DEPTH: Gauge = Gauge::new("kubeocean_queue_depth", "Keys waiting, by work queue.", &["queue"]);
pub(crate) static LEADER: Gauge = Gauge::new("kubeocean_leader", "Whether this replica is doing the work.", &[]);

static REFRESHERS: Mutex<Vec<Box<dyn Fn() + Send>>> = Mutex::new(Vec::new());

/// For metrics that are cheaper to work out when asked for than to keep current.
pub fn before_each_scrape(refresh: impl Fn() + Send + 'static) {
    REFRESHERS.lock().push(Box::new(refresh));
}

pub fn scrape() -> prometheus::Result<String> {
    REFRESHERS.lock().iter().for_each(|refresh| refresh());
    prometheus::TextEncoder::new().encode_to_string(&prometheus::gather())
}

pub type Counter = Family<CounterVec>;
pub type Gauge = Family<GaugeVec>;
pub type Histogram = Family<HistogramVec>;

/// Registered at first use.
pub struct Family<V> {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    registered: OnceLock<Option<V>>,
}

impl<B: MetricVecBuilder + 'static> Family<MetricVec<B>> {
    pub const fn new(name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        Self { name, help, labels, registered: OnceLock::new() }
    }

    fn series(
        &self,
        labels: &[&str],
        make: impl Fn(Opts, &[&str]) -> prometheus::Result<MetricVec<B>>,
    ) -> Option<B::M> {
        let register = || {
            let family = make(Opts::new(self.name, self.help), self.labels)?;
            prometheus::register(Box::new(family.clone())).map(|()| family)
        };
        let report = |error: &prometheus::Error| tracing::error!(metric = self.name, %error, "cannot register");
        let family = self.registered.get_or_init(|| register().inspect_err(report).ok()).as_ref()?;
        family.get_metric_with_label_values(labels).ok()
    }

    /// Drops the series of something that is gone.
    pub fn remove(&self, labels: &[&str]) {
        // The only error is that there was no such series.
        let _ = self.registered.get().and_then(Option::as_ref).map(|family| family.remove_label_values(labels));
    }

    pub fn clear(&self) {
        self.registered.get().and_then(Option::as_ref).inspect(|family| family.reset());
    }
}

impl Counter {
    pub fn increment(&self, labels: &[&str]) {
        self.add(labels, 1.0);
    }

    pub fn add(&self, labels: &[&str], amount: f64) {
        self.series(labels, CounterVec::new).inspect(|counter| counter.inc_by(amount.max(0.0)));
    }
}

impl Gauge {
    pub fn set(&self, labels: &[&str], count: usize) {
        self.set_amount(labels, count as f64);
    }

    pub fn set_amount(&self, labels: &[&str], amount: f64) {
        self.series(labels, GaugeVec::new).inspect(|gauge| gauge.set(amount));
    }
}

impl Histogram {
    /// Prometheus' default buckets.
    pub const SHORT: &[f64] = prometheus::DEFAULT_BUCKETS;

    pub fn observe(&self, labels: &[&str], buckets: &[f64], value: f64) {
        let make = |options, labels: &[&str]| {
            HistogramVec::new(HistogramOpts::from(options).buckets(buckets.to_vec()), labels)
        };
        self.series(labels, make).inspect(|histogram| histogram.observe(value));
    }
}
