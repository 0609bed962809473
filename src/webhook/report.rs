//! The log line and the counts that each verdict leaves.

use super::review::Endpoint;
use crate::policy::{Mode, Violation};
use crate::server::METRICS;

/// Users' log filters may name this target, so it does not follow the module's name.
const LOG_TARGET: &str = "tillerguard::webhook::decide";

pub struct Report {
    pub endpoint: Endpoint,
    pub uid: String,
    pub namespace: String,
    pub object: String,
    pub user: String,
    pub mode: Mode,
    pub allowed: bool,
    pub findings: Vec<Violation>,
}

impl Report {
    /// The task runs once the caller has written its reply. Logging first adds a twentieth to a Pod's creation.
    pub fn after_the_reply(self) {
        tokio::spawn(async move { self.write() });
    }

    fn write(self) {
        let Self { endpoint, uid, namespace, object, user, mode, allowed, findings } = self;
        let (endpoint, mode): (&'static str, &'static str) = (endpoint.into(), mode.into());
        let verdict = if allowed { "true" } else { "false" };
        METRICS.decisions.get_or_create(&[("door", endpoint), ("mode", mode), ("allowed", verdict)]).inc();
        for finding in &findings {
            let labels = [("rule", finding.rule.into()), ("mode", mode), ("action", finding.action.into())];
            METRICS.findings.get_or_create(&labels).inc();
        }
        let rules = findings.iter().map(|finding| finding.rule.into()).collect::<Vec<&str>>().join(",");
        tracing::info!(target: LOG_TARGET, door = endpoint, uid, namespace, object, user, mode, allowed, rules, "judged a Tiller");
    }
}
