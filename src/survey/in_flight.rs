//! The releases that a Tiller is in the middle of changing, by the labels of their records.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use jiff::Timestamp;

use super::live_tiller::LiveTiller;
use crate::cluster::inventory::storage_of;
use crate::cluster::{Cluster, created};
use crate::finding::Command;
use crate::release::helm2::Status;
use crate::release::record::{Header, Medium};
use crate::store;

/// The Tiller pods that a restart would cut short.
#[derive(Default)]
pub struct RunningTillers {
    /// Where they keep their records.
    stores: BTreeSet<(Medium, String)>,
    /// When the oldest of the pods was made. What was left unfinished before that is nobody's call.
    since: Timestamp,
}

pub struct ReleaseChange {
    record: Header,
    /// The release's newest revision that is DEPLOYED.
    deployed: Option<u32>,
}

impl RunningTillers {
    pub fn of(state: &LiveTiller) -> Self {
        let pods = state.tillers.iter();
        let since = pods.clone().map(|pod| created(&pod.object)).min().unwrap_or_default();
        let stores = pods.filter_map(|pod| Some((Medium::of(storage_of(&pod.object)?)?, pod.release_namespace()?)));
        Self { stores: stores.collect(), since }
    }

    /// Whether these Tillers were there before a pod that was made at `time`.
    pub fn predates(&self, time: Timestamp) -> bool {
        self.since < time
    }

    pub async fn changes(&self, cluster: &Cluster) -> Result<Vec<ReleaseChange>> {
        let mut changes = Vec::new();
        for (medium, namespace) in &self.stores {
            for history in store::changing_releases(cluster, *medium, namespace).await? {
                let (deployed, changing): (Vec<&Header>, _) =
                    history.records().partition(|record| record.status() == Status::Deployed);
                let deployed = deployed.into_iter().map(Header::revision).max();
                changes.extend(changing.into_iter().map(|record| ReleaseChange { record: record.clone(), deployed }));
            }
        }
        changes.retain(|change| change.began() >= self.since && !change.is_overtaken());
        Ok(changes)
    }
}

impl ReleaseChange {
    pub fn began(&self) -> Timestamp {
        self.record.modified()
    }

    /// What became of it when its Tiller went, and the command that mends it.
    pub fn aftermath(&self, tiller_namespace: &str) -> String {
        format!(
            "the restart cut {self}, which stays {}. To mend it: {}",
            self.record.status().name(),
            self.cure().for_tiller_in(tiller_namespace)
        )
    }

    /// A crash left it behind, and the release has been deployed since.
    fn is_overtaken(&self) -> bool {
        self.deployed > Some(self.record.revision())
    }

    fn cure(&self) -> Command {
        let (name, revision) = (self.record.release(), self.record.revision());
        match (self.record.status(), self.deployed) {
            // A first revision has no history to lose, and its name must be free for the next install.
            (Status::PendingInstall, _) if revision == 1 => Command::helm2("delete --purge").arg(name),
            (Status::PendingInstall | Status::Deleting, _) => Command::helm2("delete").arg(name),
            // To Helm, 0 is the revision before the last.
            (_, deployed) => Command::helm2("rollback").arg(name).arg(deployed.unwrap_or_default()),
        }
    }
}

impl fmt::Display for ReleaseChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.record.status() {
            Status::PendingInstall => "install",
            Status::PendingUpgrade => "upgrade",
            Status::PendingRollback => "rollback",
            _ => "deletion",
        };
        let (name, revision) = (self.record.release(), self.record.revision());
        write!(formatter, "the {action} of release {name} (revision {revision})")
    }
}

pub fn enumerate(changes: &[ReleaseChange]) -> String {
    changes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_first_install_is_mended_by_a_purge() {
        for (status, revision, deployed, cure) in [
            ("PENDING_UPGRADE", "7", Some(5), "helm rollback shop 5"),
            ("PENDING_ROLLBACK", "7", None, "helm rollback shop 0"),
            ("PENDING_INSTALL", "1", None, "helm delete --purge shop"),
            ("PENDING_INSTALL", "4", None, "helm delete shop"),
            ("DELETING", "1", None, "helm delete shop"),
        ] {
            let record = json!({"metadata": {"labels": {"NAME": "shop", "STATUS": status, "VERSION": revision}}});
            let change = ReleaseChange { record: Header::of(Medium::Secret, &record), deployed };
            assert!(change.cure().to_string() == cure && !change.is_overtaken(), "{}", change.cure());
            assert!(ReleaseChange { deployed: Some(8), ..change }.is_overtaken());
        }
    }
}
