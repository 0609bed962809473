//! Prometheus metrics. No label holds a user's text, but for the names of namespaces that have a CA.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use axum::http::header;
use axum::response::IntoResponse;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const COUNT: usize> = [(&'static str, &'static str); COUNT];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    decisions: Family::default(),
    findings: Family::default(),
    admission_seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_1, 4.0, 9))),
    namespaces: Family::default(),
    issued: Family::default(),
    refused: Family::default(),
    failing_namespaces: Gauge::default(),
    watch_synced: Family::default(),
    watch_errors: Family::default(),
    ends: Mutex::default(),
    refreshers: Mutex::default(),
});

pub struct Metrics {
    pub decisions: Family<Labels<3>, Counter>,
    pub findings: Family<Labels<3>, Counter>,
    pub admission_seconds: Family<Labels<1>, Histogram>,
    pub namespaces: Family<Labels<1>, Gauge>,
    pub issued: Family<Labels<1>, Counter>,
    pub refused: Family<Labels<2>, Counter>,
    pub failing_namespaces: Gauge,
    pub watch_synced: Family<Labels<1>, Gauge>,
    pub watch_errors: Family<Labels<1>, Counter>,
    /// When certificates end, by namespace and sort of certificate.
    ends: Mutex<BTreeMap<(String, &'static str), Timestamp>>,
    refreshers: Mutex<Vec<Box<dyn Fn() + Send>>>,
}

impl Metrics {
    pub fn set_end(&self, namespace: &str, certificate: &'static str, end: Timestamp) {
        lock(&self.ends).insert((namespace.to_owned(), certificate), end);
    }

    pub fn forget_ends(&self, namespace: &str) {
        lock(&self.ends).retain(|(known, _), _| known != namespace);
    }

    /// For a gauge that is cheaper to work out when it is asked for.
    pub fn before_each_scrape(&self, refresh: impl Fn() + Send + 'static) {
        lock(&self.refreshers).push(Box::new(refresh));
    }

    fn encode(&self) -> String {
        lock(&self.refreshers).iter().for_each(|refresh| refresh());
        let expiry = Family::<[(&'static str, String); 2], Gauge>::default();
        for ((namespace, certificate), end) in lock(&self.ends).iter() {
            let labels = [("certificate", (*certificate).to_owned()), ("in_namespace", namespace.clone())];
            expiry.get_or_create(&labels).set(end.duration_since(Timestamp::now()).as_secs());
        }
        let mut registry = Registry::with_prefix("tillerguard");
        registry.register("decisions", "Admission calls about a Tiller", self.decisions.clone());
        registry.register("findings", "Rules broken in those calls", self.findings.clone());
        registry.register(
            "admission_duration_seconds",
            "Time to answer an admission call",
            self.admission_seconds.clone(),
        );
        registry.register("namespaces", "Namespaces in each mode, apart from our own", self.namespaces.clone());
        registry.register("certificates_issued", "Client certificates issued", self.issued.clone());
        registry.register("certificates_refused", "Requests for a certificate that got none", self.refused.clone());
        registry.register("certificate_expiry_seconds", "Time until a certificate ends", expiry);
        registry.register(
            "failing_namespaces",
            "Namespaces that the signer can't look after",
            self.failing_namespaces.clone(),
        );
        registry.register("watch_synced", "Whether a watch has read its first list", self.watch_synced.clone());
        registry.register("watch_errors", "Failures of a watch", self.watch_errors.clone());
        let mut text = String::new();
        // Writing to a String can't fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

pub(super) async fn scrape() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.encode())
}

/// What these locks guard is whole after every step, so a poisoned one is still good.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
