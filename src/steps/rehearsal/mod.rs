//! The user's own Helm upgrades each release through a proxy that turns every write into a dry run.

mod advice;
mod effects;
mod escalation;
mod exposure;
pub mod fields;
mod folder;
mod helm;
mod proxy;
mod rehearser;
mod report;
mod services;
mod source;

use std::path::PathBuf;

use anyhow::{Result, bail};

pub use self::advice::Templates;
pub use self::effects::{as_stored, is_repeated_job};
use self::escalation::Untrusted;
pub use self::folder::PrivateFolder;
pub use self::helm::{Capabilities, Helm, UpgradeArguments};
pub use self::proxy::redact::SecretValues;
pub use self::proxy::{Outcome, Write};
pub use self::rehearser::{Attempt, Rehearser, until_signal};
pub use self::report::{Effect, EffectKind, Rehearsed, Report, Skipped};
pub use self::source::{Candidate, ReleaseToRehearse, Upgrade};
use crate::cluster::Cluster;
use crate::plan::Console;
use crate::release::helm3::content::HelmRecord;
use crate::steps::migration::MigrateOptions;
use crate::text::explain;

pub struct Rehearsal {
    pub tiller_namespace: String,
    /// Empty for all.
    pub releases: Vec<String>,
    /// Only the releases that are deployed there.
    pub release_namespace: Option<String>,
    /// Replaces the stored chart. The path is absolute, so that Helm can't take it for a chart in a repository.
    pub chart: Option<PathBuf>,
    /// The text of each `-f`.
    pub values: Vec<String>,
    /// Each `--set`.
    pub settings: Vec<String>,
    pub helm: Helm,
}

impl Rehearsal {
    pub async fn run(&self, cluster: &Cluster, console: &dyn Console) -> Result<Report> {
        until_signal(self.rehearse_all(cluster, console), "nothing was changed").await
    }

    async fn rehearse_all(&self, cluster: &Cluster, console: &dyn Console) -> Result<Report> {
        let chosen = MigrateOptions {
            tiller_namespace: self.tiller_namespace.clone(),
            releases: self.releases.clone(),
            release_namespace: self.release_namespace.clone(),
            ..<_>::default()
        };
        let rehearser = Rehearser::new(cluster, &self.helm, &chosen, self.chart.is_some()).await?;
        let mut report = Report::default();
        for result in rehearser.each("Rehearsing", console, async |one| self.rehearse(&rehearser, one).await).await {
            match result {
                Ok(rehearsed) => report.releases.push(rehearsed),
                Err(skipped) => report.skipped.push(skipped),
            }
        }
        Ok(report)
    }

    async fn rehearse(&self, rehearser: &Rehearser<'_>, candidate: &Candidate) -> Result<Rehearsed, Skipped> {
        const UPGRADED: &str = "Helm 3 has upgraded it already; give --chart to rehearse its next upgrade";
        let (candidates, has_chart) = (&rehearser.candidates, self.chart.is_some());
        let mut rehearsed = Rehearsed { name: candidate.name().to_owned(), ..Rehearsed::default() };
        let outcome = match candidates.read(&rehearser.upstream.cluster, candidate).await {
            Ok(ReleaseToRehearse::Skipped(reason)) => return Err(Skipped { name: rehearsed.name, reason }),
            Ok(ReleaseToRehearse::Upgrade(upgrade)) if !upgrade.is_first && !has_chart => {
                return Err(Skipped { name: rehearsed.name, reason: UPGRADED });
            }
            Ok(ReleaseToRehearse::Upgrade(upgrade)) => {
                let untrusted = candidates.untrusted(candidate, &upgrade.current, has_chart);
                self.upgrade(rehearser, *upgrade, untrusted, &mut rehearsed).await
            }
            Err(error) => Err(error),
        };
        rehearsed.error = outcome.err().as_ref().map(explain);
        Ok(rehearsed)
    }

    async fn upgrade(
        &self,
        rehearser: &Rehearser<'_>,
        upgrade: Upgrade,
        untrusted: Option<Untrusted>,
        rehearsed: &mut Rehearsed,
    ) -> Result<()> {
        let Upgrade { namespace, stored, current: current_secret, overlay, .. } = upgrade;
        rehearsed.namespace.clone_from(&namespace);
        let (name, current) = (&rehearsed.name, HelmRecord::of_secret(&current_secret)?);
        let folder = PrivateFolder::new()?;
        let mut values = Vec::new();
        let chart = match (&self.chart, stored) {
            (Some(chart), _) => chart.clone(),
            (None, Some(stored)) => folder.save_chart(&stored, &mut values)?,
            (None, None) => bail!("Helm 2's record of its chart is gone; give --chart"),
        };
        for (index, text) in self.values.iter().enumerate() {
            values.push(folder.write(&format!("values-{index}.yaml"), text.as_bytes())?);
        }

        let arguments = UpgradeArguments {
            name,
            namespace: &namespace,
            chart: &chart,
            values,
            settings: &self.settings,
            has_post_renderer: true,
        };
        let mut attempt = rehearser.upgrade(&arguments, &current, overlay, &folder).await?;
        attempt.log.secrets.learn_from_arguments(&self.values, &self.settings);
        let log = &attempt.log;
        let mut templates = Templates::new(&chart, log.record.as_ref().unwrap_or(&current));
        let trial = exposure::Trial::of(templates.values_behind_secrets(&log.writes));
        if let Some((trial, record)) = trial.zip(log.record.as_ref()) {
            let values = vec![folder.write("trial-values.json", record.config.to_string().as_bytes())?];
            let arguments = UpgradeArguments { values, settings: &trial.settings(), ..arguments };
            let rendered = rehearser.render_again(&attempt, &arguments, &folder).await?;
            templates.exposures = rendered.map(|record| trial.exposures(&record)).unwrap_or_default();
        }
        rehearsed.effects = rehearser.effects(&attempt, &current, (&namespace, name), &templates).await?;
        if let Some(untrusted) = untrusted {
            rehearsed.effects.extend(untrusted.effects(&rehearser.upstream, &namespace, &current_secret, log).await?);
        }
        rehearsed.effects.sort();
        rehearsed.effects.dedup();
        rehearsed.changes = effects::changes(&log.writes);
        Ok(())
    }
}
