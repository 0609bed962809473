//! The log line and the counts that each verdict leaves.

use super::decide::Door;
use crate::policy::{Finding, Mode};
use crate::server::METRICS;

/// Log filters may name it.
const LOG_TARGET: &str = "tillerguard::webhook::decide";

pub struct Report {
    pub door: Door,
    pub uid: String,
    pub namespace: String,
    pub object: String,
    pub user: String,
    pub mode: Mode,
    pub allowed: bool,
    pub findings: Vec<Finding>,
}

impl Report {
    /// The task runs once the caller has written its reply. Logging first adds a twentieth to a Pod's creation.
    pub fn after_the_reply(self) {
        tokio::spawn(async move { self.write() });
    }

    fn write(self) {
        let Self { door, uid, namespace, object, user, mode, allowed, findings } = self;
        let (door, mode): (&'static str, &'static str) = (door.into(), mode.into());
        let verdict = if allowed { "true" } else { "false" };
        METRICS.decisions.get_or_create(&[("door", door), ("mode", mode), ("allowed", verdict)]).inc();
        for finding in &findings {
            let labels = [("rule", finding.rule.into()), ("mode", mode), ("action", finding.action.into())];
            METRICS.findings.get_or_create(&labels).inc();
        }
        let rules = findings.iter().map(|finding| finding.rule.into()).collect::<Vec<&str>>().join(",");
        tracing::info!(target: LOG_TARGET, door, uid, namespace, object, user, mode, allowed, rules, "judged a Tiller");
    }
}
