//! `prepare`: for each release, a chart and values whose upgrade with plain Helm 3 or 4 changes nothing.

mod fitting;
mod folder;
mod helmfile;
mod outcome;
mod report;
mod saved;
mod subject;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use self::fitting::Fitting;
pub use self::folder::HELMFILE;
use self::folder::{ClusterIdentity, Folder};
use self::outcome::Outcome;
pub use self::report::{Prepared, Report, Saving};
use self::saved::{CHART, Saved, VALUES};
use self::subject::Subject;
use crate::cluster::Cluster;
use crate::cluster::connect::ConnectionNames;
use crate::finding::{Command, Fix};
use crate::json::text;
use crate::plan::Console;
pub use crate::steps::migration::MigrateOptions;
pub use crate::steps::rehearsal::Helm;
use crate::steps::rehearsal::{
    Candidate, Capabilities, Effect, EffectKind, PrivateFolder, Rehearser, ReleaseToRehearse, Skipped, until_signal,
};
use crate::text::{explain, some_of};

const OTHER_CHART: &str = "Helm 3 has upgraded it to another chart, so Tiller's would roll it back";

pub struct Preparation {
    /// The releases, and what to do about those that escalate.
    pub chosen: MigrateOptions,
    pub dir: PathBuf,
    pub helm: Helm,
    pub connection: ConnectionNames,
}

/// What the releases of one run share.
struct Run<'a> {
    preparation: &'a Preparation,
    rehearser: Rehearser<'a>,
    capabilities: Capabilities,
    folder: Folder,
}

impl Preparation {
    pub async fn run(&self, cluster: &Cluster, console: &dyn Console) -> Result<Report> {
        until_signal(
            self.prepare_all(cluster, console),
            "each release that was saved is whole. Run it again for the rest",
        )
        .await
    }

    /// The plain Helm command for a release that has been saved.
    pub fn upgrade_command(&self, release: &Prepared) -> Command {
        // Without a slash, Helm takes the folder's name for a chart in a repository.
        let folder: PathBuf =
            PathBuf::from(".").join(&self.dir).join(&release.namespace).join(&release.name).components().collect();
        let [chart, values] = [CHART, VALUES].map(|name| folder.join(name).display().to_string());
        // Helm cuts the argument of -f at each comma that is not in quotes.
        let values = if values.contains([',', '"']) { format!("\"{}\"", values.replace('"', "\"\"")) } else { values };
        Command::helm3("upgrade")
            .args([&release.name, &chart])
            .words("-n")
            .arg(&release.namespace)
            .words("-f")
            .arg(values)
    }

    async fn prepare_all(&self, cluster: &Cluster, console: &dyn Console) -> Result<Report> {
        let rehearser = Rehearser::new(cluster, &self.helm, &self.chosen, false).await?;
        let capabilities = Capabilities {
            kube_version: text(&cluster.get_path("/version").await?["gitVersion"]).to_owned(),
            api_versions: rehearser.candidates.converter.served().api_versions().collect(),
        };
        let identity = ClusterIdentity::read(cluster, &self.connection.context, &self.connection.server).await?;
        let mut run = Run { preparation: self, rehearser, capabilities, folder: Folder::open(&self.dir, identity)? };
        let mut report = Report::default();
        for result in run.rehearser.each("Preparing", console, async |candidate| run.prepare(candidate).await).await {
            match result {
                Ok(prepared) => report.releases.push(prepared),
                Err(skipped) => report.skipped.push(skipped),
            }
        }
        run.add_orphans(&mut report)?;
        report.unlisted = run.folder.write_helmfile(&report.releases)?;
        Ok(report)
    }
}

impl Run<'_> {
    async fn prepare(&self, candidate: &Candidate) -> Result<Prepared, Skipped> {
        let mut prepared = Prepared { name: candidate.name().to_owned(), ..Prepared::default() };
        match self.prepare_or_skip(candidate, &mut prepared).await {
            Ok(Some(reason)) => return Err(Skipped { name: prepared.name, reason }),
            Ok(None) => {}
            Err(error) => prepared.error = Some(explain(&error)),
        }
        prepared.effects.sort();
        prepared.effects.dedup();
        Ok(prepared)
    }

    /// Returns why the release is skipped, if it is.
    async fn prepare_or_skip(&self, candidate: &Candidate, prepared: &mut Prepared) -> Result<Option<&'static str>> {
        let Candidate::OfTiller(history) = candidate else { bail!("Tiller has no record of it") };
        let upgrade = match self.rehearser.candidates.read(&self.rehearser.upstream.cluster, candidate).await? {
            ReleaseToRehearse::Skipped(reason) => return Ok(Some(reason)),
            ReleaseToRehearse::Upgrade(upgrade) => *upgrade,
        };
        (prepared.namespace, prepared.is_migrated) = (upgrade.namespace.clone(), upgrade.overlay.is_none());
        let saved = Saved::read(&self.folder, &prepared.namespace, &prepared.name)?;
        let subject = Subject::read(&self.rehearser, &self.preparation.chosen, history, upgrade, prepared).await?;
        let has_same_chart = subject.runs_stored_chart(saved.as_ref());
        match &saved {
            Some(saved) if self.check_saved(&subject, saved, has_same_chart, prepared).await? => return Ok(None),
            None if !has_same_chart => return Ok(Some(OTHER_CHART)),
            _ => {}
        }
        prepared.is_stale = saved.is_some();
        let chart = subject.original_chart().await?;
        let fitted = Fitting::new(&subject, &chart, &self.capabilities, &mut prepared.notes).await?.run().await?;
        let refused = chart.refused.iter().map(|file| format!("left out the file {:?}: {}", file.path, file.reason));
        prepared.notes.extend(refused.chain(fitted.notes));
        if !chart.private_files.is_empty() {
            prepared.notes.push(format!(
                "git will ignore {}, where a value of the release stands",
                some_of(&chart.private_files)
            ));
        }
        Saved::write(
            &self.folder,
            &subject.namespace,
            &chart,
            &fitted.draft,
            subject.origin.clone(),
            fitted.templates.clone(),
        )?;
        prepared.saving = if saved.is_some() { Saving::SavedAgain } else { Saving::Saved };
        (prepared.templates, prepared.is_stale) = (fitted.templates, false);
        fitted.outcome.add_to(prepared);
        Ok(None)
    }

    /// Rehearses what an earlier run has saved, and reports on it. Returns false if it must be made again instead.
    async fn check_saved(
        &self,
        subject: &Subject<'_>,
        saved: &Saved,
        has_same_chart: bool,
        prepared: &mut Prepared,
    ) -> Result<bool> {
        let (then, now, path) = (&saved.state.origin, &subject.origin, saved.path.display());
        ensure!(
            then.tiller_namespace == now.tiller_namespace,
            "{path} holds a release of the Tiller of {}; give this Tiller another --dir",
            then.tiller_namespace
        );
        let can_be_redone = saved.edited.is_empty() && has_same_chart;
        if can_be_redone && (saved.values.is_none() || !then.is_same_in_tiller(now)) {
            return Ok(false);
        }
        prepared.is_stale = !has_same_chart || !then.is_same_in_tiller(now);
        let values = saved.values.as_ref().with_context(|| {
            format!("{path} lacks its {VALUES}, and its chart is not made again, since it has moved on. Put that file back, or remove the folder")
        })?;
        let chart = std::path::absolute(saved.path.join(CHART))?;
        let attempt = subject.rehearse(&chart, values, &PrivateFolder::new()?).await?;
        let outcome = Outcome::of(subject, &attempt, &chart, saved.edited.is_empty()).await?;
        if can_be_redone && outcome.changes_something {
            return Ok(false);
        }
        // After Helm 3's upgrade to this very chart, the change may be one that the user is about to make.
        prepared.is_stale &= outcome.changes_something;
        if prepared.is_stale || (outcome.changes_something && then != now) {
            let cause = if has_same_chart {
                "the release has been upgraded since it was saved"
            } else {
                "Helm 3 runs another chart now"
            };
            let fix = format!("bring {path} up to date yourself, or remove it and run this again");
            prepared.effects.push(stale(
                prepared,
                &format!("{cause}, and an upgrade to the saved chart may roll it back"),
                fix,
            ));
        }
        if !saved.edited.is_empty() {
            prepared.notes.push(format!(
                "you have edited {}, so its files were rehearsed and left as they are",
                some_of(&saved.edited)
            ));
        }
        prepared.templates = saved.state.templates.clone();
        outcome.add_to(prepared);
        Ok(true)
    }

    /// Reports each saved release that Tiller has deleted or purged, or Helm 3 has uninstalled.
    fn add_orphans(&self, report: &mut Report) -> Result<()> {
        let MigrateOptions { tiller_namespace, releases, release_namespace, .. } = &self.preparation.chosen;
        for (namespace, name) in self.folder.releases()? {
            let is_chosen = (releases.is_empty() || releases.contains(&name))
                && release_namespace.as_ref().is_none_or(|own| *own == namespace);
            let is_it =
                |release: &Prepared| release.name == name && ["", &namespace].contains(&release.namespace.as_str());
            if !is_chosen || report.releases.iter().any(is_it) {
                continue;
            }
            let saved = Saved::read(&self.folder, &namespace, &name).ok().flatten();
            if let Some(saved) = saved.filter(|saved| saved.state.origin.tiller_namespace == *tiller_namespace) {
                report.skipped.retain(|skipped| skipped.name != name);
                let mut orphan = Prepared { name, namespace, is_migrated: true, is_stale: true, ..Prepared::default() };
                let fix = format!("remove {}, and run this again", saved.path.display());
                orphan.effects.push(stale(
                    &orphan,
                    "it is no longer deployed there, and an upgrade with --install would bring it back",
                    fix,
                ));
                report.releases.push(orphan);
            }
        }
        Ok(())
    }
}

fn stale(Prepared { name, namespace, .. }: &Prepared, message: &str, fix: String) -> Effect {
    Effect {
        kind: EffectKind::UndoesLiveChange,
        object: format!("Release {namespace}/{name}"),
        fields: Vec::new(),
        message: format!("its saved chart is stale: {message}"),
        fix: Fix::from(fix),
    }
}
