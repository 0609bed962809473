//! The releases to rehearse, and each as Helm 3 sees it once it is migrated.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::escalation::Untrusted;
use crate::cluster::{Cluster, Namespaces, label};
use crate::finding::Command;
use crate::names::is_dns_label;
use crate::release::escalation::Screen;
use crate::release::helm2::{Release, Status};
use crate::release::record::tombstone::Departure;
use crate::steps::migration::{MigrateOptions, MigrationPreview, MigrationPreviewer};
use crate::store::helm3::{self, Helm3Revision};
use crate::store::{self, History, Outlines, ReleaseInBothHelms, ReleaseState, StoreSnapshot};
use crate::survey::conversion::Converter;
use crate::survey::escalation::{escalation_fix, was_escalation_decided};
use crate::survey::first_upgrade;

pub struct Candidates {
    pub all: Vec<Candidate>,
    pub converter: Converter,
    /// `None` when Tiller has no record of the release.
    previews: Option<MigrationPreviewer>,
}

pub enum Candidate {
    OfTiller(Box<History>),
    /// Only Helm 3 has records of it.
    Retired {
        name: String,
        namespace: String,
    },
}

pub enum ReleaseToRehearse {
    Upgrade(Box<Upgrade>),
    Skipped(&'static str),
}

pub struct Upgrade {
    pub namespace: String,
    /// Helm 2's revision, for its chart and values.
    pub stored: Option<Release>,
    /// The Secret of the Helm 3 record that the upgrade starts from.
    pub current: Value,
    /// Whether what runs is still what Tiller rendered.
    pub is_first: bool,
    /// `None` once the release is migrated.
    pub overlay: Option<MigrationPreview>,
}

impl Candidates {
    /// With no name, all of Tiller's releases.
    pub async fn find(cluster: &Cluster, chosen: &MigrateOptions, has_chart: bool) -> Result<Self> {
        let (store, names) = (chosen.tiller_namespace.as_str(), chosen.releases.as_slice());
        let stores = Outlines::read(cluster, store).await.complete()?;
        let histories = || stores.iter().flat_map(StoreSnapshot::histories);
        let has_left =
            |history: &History| matches!(history.departure(), Some(Departure::Migrated | Departure::Abandoned));
        let is_retired = histories().any(has_left) && histories().all(|history| history.revisions().is_empty());
        let in_backup = || {
            let import =
                Command::ours_in(store, "releases import").words("--file").arg(Command::backup_of_retire(store));
            format!(
                "the Tiller of {store} is retired, and its records, which hold the charts, are in the backup that \
                 `retire` wrote. To get them back, give that file to: {import}"
            )
        };
        if let [name] = names
            && !stores.iter().flat_map(StoreSnapshot::releases).any(|held| held.name == *name)
            && let Some(namespace) =
                helm3_namespace(cluster, chosen.release_namespace.as_deref().unwrap_or(store), name).await?
        {
            let fault = format!("only Helm 3 has records of {name}, and they don't hold the whole chart");
            ensure!(
                has_chart || !is_retired,
                "{fault}: {}. Or rehearse with a chart of yours: give --chart",
                in_backup()
            );
            ensure!(has_chart, "{fault}. To rehearse with a chart of yours, give --chart");
            let all = vec![Candidate::Retired { name: name.clone(), namespace }];
            return Ok(Self { all, converter: Converter::new(cluster).await?, previews: None });
        }
        ensure!(!is_retired, in_backup());
        let previews = MigrationPreviewer::read(cluster, chosen).await?;
        let all = previews.records().releases().map(|history| Candidate::OfTiller(Box::new(history.clone()))).collect();
        Ok(Self { all, converter: previews.converter().clone(), previews: Some(previews) })
    }

    /// What holds a release to its Tiller's rights.
    pub fn screen(&self, history: &History) -> Screen {
        let screen = |previews: &MigrationPreviewer| previews.rights().screen(&history.tiller_namespace);
        self.previews.as_ref().map_or_else(|| Screen::new(<_>::default()), screen)
    }

    /// `None` if the release is Helm 3's alone. `current` is the Secret of the record that the upgrade starts from.
    pub fn untrusted(&self, candidate: &Candidate, current: &Value, has_chart: bool) -> Option<Untrusted> {
        let Candidate::OfTiller(history) = candidate else { return None };
        let is_converted =
            label(current, "version").parse().is_ok_and(|number: u32| number <= history.newest().revision());
        Some(Untrusted {
            screen: self.screen(history),
            fix_of_record: (is_converted && !was_escalation_decided(history)).then(|| escalation_fix(history)),
            is_stored_chart: !has_chart,
        })
    }

    pub async fn read(&self, cluster: &Cluster, candidate: &Candidate) -> Result<ReleaseToRehearse> {
        let history = match candidate {
            Candidate::OfTiller(history) => history,
            Candidate::Retired { name, namespace } => {
                return migrated(cluster, namespace, &helm3_revisions(cluster, namespace.into(), name).await?, None)
                    .await;
            }
        };
        let newest = store::fetch(cluster, history.newest()).await?.release()?;
        let (namespace, is_deleted) =
            (newest.namespace.clone(), matches!(newest.status(), Status::Deleted | Status::Deleting));
        ensure!(is_dns_label(&namespace), "{} names no valid namespace", history.newest());
        let stored = match history.deployed().filter(|deployed| *deployed != history.newest()) {
            Some(header) => store::fetch(cluster, header).await?.release()?,
            None => newest,
        };
        if history.state() == ReleaseState::Migrated {
            let in_helm3 = helm3_revisions(cluster, Namespaces::One(&namespace), &history.name).await?;
            let release = ReleaseInBothHelms::new(history, &namespace, in_helm3).with_state(cluster).await?;
            history.ensure_finished(release.state())?;
            let mut source = migrated(cluster, &namespace, &release.helm3, Some(stored)).await?;
            if let ReleaseToRehearse::Upgrade(upgrade) = &mut source {
                upgrade.is_first = first_upgrade::is_ahead(cluster, history, &release.helm3).await?;
            }
            return Ok(source);
        }
        history.ensure_finished(history.state())?;
        if is_deleted {
            return Ok(ReleaseToRehearse::Skipped("it is deleted"));
        }
        let previews = self.previews.as_ref().context("Tiller's records were not read")?;
        let preview = previews.of(history).await.context("migrate would refuse it")?;
        // The deployed revision comes first, or else the newest is the only one.
        let current = preview.records.first().context("it has no revision")?.clone();
        let stored = Some(Release { namespace: namespace.clone(), ..stored });
        Ok(ReleaseToRehearse::Upgrade(Box::new(Upgrade {
            namespace,
            stored,
            current,
            is_first: true,
            overlay: Some(preview),
        })))
    }
}

impl Candidate {
    pub fn name(&self) -> &str {
        match self {
            Self::OfTiller(history) => &history.name,
            Self::Retired { name, .. } => name,
        }
    }
}

/// `stored` is Helm 2's current revision, if Tiller has a record of it.
async fn migrated(
    cluster: &Cluster,
    namespace: &str,
    revisions: &[Helm3Revision],
    stored: Option<Release>,
) -> Result<ReleaseToRehearse> {
    let Some(newest) = revisions.last().filter(|newest| newest.status != Status::Deleted) else {
        return Ok(ReleaseToRehearse::Skipped("it is uninstalled"));
    };
    let current = revisions.iter().rfind(|revision| revision.status == Status::Deployed).unwrap_or(newest);
    let current = store::fetch(cluster, &current.header).await?.to_object();
    Ok(ReleaseToRehearse::Upgrade(Box::new(Upgrade {
        namespace: namespace.to_owned(),
        stored,
        current,
        is_first: false,
        overlay: None,
    })))
}

/// Oldest first.
async fn helm3_revisions(cluster: &Cluster, namespaces: Namespaces<'_>, name: &str) -> Result<Vec<Helm3Revision>> {
    if !name.split('.').all(is_dns_label) {
        return Ok(Vec::new());
    }
    helm3::revisions(cluster, namespaces, name).await.context("Helm 3's records are Secrets in the release's namespace")
}

/// `given` if the release is there, or else the only namespace that has it, as far as the user's rights reach.
async fn helm3_namespace(cluster: &Cluster, given: &str, name: &str) -> Result<Option<String>> {
    for scope in [Namespaces::One(given), Namespaces::All] {
        let records = helm3_revisions(cluster, scope, name).await.unwrap_or_default();
        let found = Vec::from_iter(records.into_iter().map(|record| record.header.namespace).collect::<BTreeSet<_>>());
        match found.as_slice() {
            [] => {}
            [only] => return Ok(Some(only.clone())),
            _ => bail!("Helm 3 has several releases named {name}: give -n {}", found.join(" or -n ")),
        }
    }
    Ok(None)
}
