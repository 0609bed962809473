//! The releases that a Tiller is in the middle of changing, by the labels of their records.

use std::fmt;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;

use super::state::TillerState;
use crate::cluster::inventory::storage_of;
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, created, label};
use crate::text::shell_word;
use crate::tiller::Storage;

const UNFINISHED: &str = "OWNER=TILLER,STATUS in (PENDING_INSTALL,PENDING_UPGRADE,PENDING_ROLLBACK,DELETING)";

/// Where some running Tillers keep their records.
#[derive(Default)]
pub struct RecordPlaces {
    places: Vec<(Kind, String)>,
    /// When the oldest of the pods was made. What was left unfinished before that is nobody's call.
    since: Timestamp,
}

pub struct ReleaseChange {
    record: Value,
    /// The release's newest revision that is DEPLOYED.
    deployed: Option<u32>,
}

impl RecordPlaces {
    pub fn of(state: &TillerState) -> Self {
        let mut places = Vec::new();
        for found in &state.tillers {
            let kind = match storage_of(&found.object) {
                Some(Storage::Secret) => kinds::SECRET,
                Some(Storage::ConfigMap) => kinds::CONFIG_MAP,
                _ => continue,
            };
            places.extend(found.release_namespace().map(|name| (kind, name)).filter(|place| !places.contains(place)));
        }
        Self { places, since: state.tillers.iter().map(|found| created(&found.object)).min().unwrap_or_default() }
    }

    /// Whether these Tillers were there before a pod that was made at `time`.
    pub fn predates(&self, time: Timestamp) -> bool {
        self.since < time
    }

    pub async fn changes(&self, cluster: &Cluster) -> Result<Vec<ReleaseChange>> {
        let mut changes = Vec::new();
        for (kind, namespace) in &self.places {
            let records = cluster.list(kind.all_in(namespace).labelled(UNFINISHED).metadata()).await?;
            for record in records {
                let selector = format!("OWNER=TILLER,STATUS=DEPLOYED,NAME={}", label(&record, "NAME"));
                let deployed = cluster.list(kind.all_in(namespace).labelled(&selector).metadata()).await?;
                changes.push(ReleaseChange { deployed: deployed.iter().filter_map(revision).max(), record });
            }
        }
        changes.retain(|change| change.began() >= self.since && !change.is_overtaken());
        Ok(changes)
    }
}

impl ReleaseChange {
    pub fn began(&self) -> Timestamp {
        let modified = label(&self.record, "MODIFIED_AT").parse().ok().and_then(|at| Timestamp::from_second(at).ok());
        modified.unwrap_or_default().max(created(&self.record))
    }

    /// What became of it when its Tiller went, and the command that mends it.
    pub fn aftermath(&self, tiller_namespace: &str) -> String {
        format!(
            "the restart cut {self}, which stays {}. To mend it: {} --tiller-namespace {tiller_namespace}",
            label(&self.record, "STATUS"),
            self.cure()
        )
    }

    /// A crash left it behind, and the release has been deployed since.
    fn is_overtaken(&self) -> bool {
        self.deployed > revision(&self.record)
    }

    fn cure(&self) -> String {
        let (name, revision) = (shell_word(label(&self.record, "NAME")), label(&self.record, "VERSION"));
        match (label(&self.record, "STATUS"), self.deployed) {
            // A first revision has no history to lose, and its name must be free for the next install.
            ("PENDING_INSTALL", _) if revision == "1" => format!("helm delete --purge {name}"),
            ("PENDING_INSTALL" | "DELETING", _) => format!("helm delete {name}"),
            // To Helm, 0 is the revision before the last.
            (_, deployed) => format!("helm rollback {name} {}", deployed.unwrap_or_default()),
        }
    }
}

impl fmt::Display for ReleaseChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match label(&self.record, "STATUS") {
            "PENDING_INSTALL" => "install",
            "PENDING_UPGRADE" => "upgrade",
            "PENDING_ROLLBACK" => "rollback",
            _ => "deletion",
        };
        let [name, revision] = ["NAME", "VERSION"].map(|key| label(&self.record, key));
        write!(formatter, "the {action} of release {name} (revision {revision})")
    }
}

fn revision(record: &Value) -> Option<u32> {
    label(record, "VERSION").parse().ok()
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
            let change = ReleaseChange { record, deployed };
            assert!(change.cure() == cure && !change.is_overtaken(), "{}", change.cure());
            assert!(ReleaseChange { deployed: Some(8), ..change }.is_overtaken());
        }
    }
}
