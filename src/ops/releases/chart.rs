//! `releases chart`: the chart that a release stores.

use anyhow::{Context, Result};

use crate::cluster::Cluster;
use crate::cluster::discovery::discover;
use crate::cluster::inventory::Inventory;
use crate::finding::Finding;
use crate::release::convert::chart_files::ChartFiles;
use crate::release::convert::revision::Revision;
use crate::release::helm2::given_values::GivenStrings;
use crate::release::helm2::{Release, Status};
use crate::store::{self, StoreSnapshot};
use crate::survey::escalation::RightsByStore;
use crate::survey::stored_escalations::StoredEscalations;

/// With no number, the deployed revision or else the newest. That of a migrated release is among those set aside.
/// The findings are what in it is beyond Tiller's rights.
pub async fn stored(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    revision: Option<u32>,
) -> Result<(Release, ChartFiles, Vec<Finding>)> {
    let records = StoreSnapshot::read(cluster, namespace).await?;
    records.ensure_has(cluster, &[name.to_owned()]).await?;
    let history = records.history(name).with_context(|| format!("there is no release {name}"))?;
    // In a diverged release, Tiller's own records are only those of a pipeline that was left behind.
    let held = if history.migrated.is_empty() { &history.live } else { &history.migrated };
    let header = match revision {
        Some(number) => held.iter().find(|header| header.revision() == number).with_context(|| {
            let kept: Vec<String> = held.iter().map(|header| header.revision().to_string()).collect();
            format!("{name} has no revision {number}; it has {}", kept.join(", "))
        })?,
        None => {
            held.iter().rfind(|header| header.status() == Status::Deployed).or(held.last()).unwrap_or(history.newest())
        }
    };
    let release = store::fetch(cluster, header).await?.release()?;
    anyhow::ensure!(!release.chart.metadata.name.is_empty(), "{header} stores no chart; try another --revision");
    let mut given = GivenStrings::default();
    for other in held.iter().filter(|other| *other != header) {
        // A damaged record must not keep the chart from its owner.
        if let Ok(other) = store::fetch(cluster, other).await?.release() {
            given.add(&other.config);
        }
    }
    let files = ChartFiles::of(&release, given)?;
    let rights = RightsByStore::read(cluster, Inventory::take(cluster, namespace).await?).await?;
    let revision = Revision::read(release);
    let escalations = StoredEscalations::read(cluster, &discover(cluster).await?, &rights, history, &revision).await?;
    Ok((revision.release, files, escalations.findings))
}
