//! What a release's stored revision and chart hold that is beyond Tiller's rights, with what to do about each.

use anyhow::Result;

use super::escalation::{self, RightsByStore, escalation_fix, was_escalation_allowed, was_escalation_decided};
use crate::cluster::Cluster;
use crate::finding::{Command, Finding};
use crate::release::convert::revision::Revision;
use crate::release::manifest::{Manifest, api_version_of};
use crate::release::served::Served;
use crate::store::History;

#[derive(Default)]
pub struct StoredEscalations {
    pub findings: Vec<Finding>,
    /// Whether `migrate` must be told what to do about them.
    pub needs_choice: bool,
}

impl StoredEscalations {
    pub async fn read(
        cluster: &Cluster,
        served: &Served,
        rights: &RightsByStore,
        history: &History,
        revision: &Revision,
    ) -> Result<Self> {
        let (mut screen, mut found) = (rights.screen(&history.tiller_namespace), Self::default());
        if was_escalation_allowed(history) {
            return Ok(found);
        }
        let rehearse = Command::ours_in(&history.tiller_namespace, "rehearse").arg(&history.name);
        // `migrate` refuses a manifest that it can't read, and one with an API that does not answer.
        let is_silent = |object| served.is_silent(api_version_of(object));
        if revision.manifest.check().is_ok() && !revision.manifests().flat_map(Manifest::objects).any(is_silent) {
            let losses = escalation::losses(cluster, served, &mut screen, revision).await?;
            found.needs_choice = !losses.is_empty() && history.deployed().is_some() && !was_escalation_decided(history);
            let fix = if found.needs_choice {
                escalation_fix(history)
            } else {
                "migrate keeps it out of Helm 3's records; take it out of the chart too, before you upgrade".into()
            };
            found.findings.extend(losses.into_iter().map(|loss| loss.with_fix(fix.clone())));
        }
        found
            .findings
            .extend(screen.chart_findings(revision, served).into_iter().map(|one| one.with_fix(rehearse.clone())));
        Ok(found)
    }
}
