use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::Outcome;
use super::by_fix::{self, Found};
use super::connection::{ReleaseNamespace, Target};
use super::terminal::{self, ReportFormat, Terminal};
use crate::files;
use crate::finding::Command;
use crate::ops::rehearse::{EffectKind, Helm, Rehearsal, Rehearsed, Report};

/// Show what the first Helm 3 or 4 upgrade of each release would do, and change nothing
#[derive(Args)]
#[command(after_help = "Examples:\n  tillerguard rehearse -n kube-system\n  \
                        tillerguard rehearse -n kube-system shop --chart ./shop -f values.yaml")]
pub struct Rehearse {
    /// The releases [default: all of this Tiller's]
    #[arg(value_name = "RELEASE")]
    releases: Vec<String>,
    /// Upgrade one release to this chart, a folder or an archive [default: the one that it stores]
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
    /// A file of values; repeat for more. With --chart, -f and --set replace the release's values, as in Helm
    #[arg(long, short = 'f', value_name = "FILE")]
    values: Vec<PathBuf>,
    /// A value, as for Helm; repeat for more
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Helm 3 or 4 [default: the first of helm, helm3 and helm4 that is one]
    #[arg(long, value_name = "PATH")]
    helm: Option<PathBuf>,
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    #[command(flatten)]
    within: ReleaseNamespace,
    #[command(flatten)]
    target: Target,
}

impl Rehearse {
    pub async fn run(self) -> Result<Outcome> {
        let is_for_one = self.chart.is_some() || !self.values.is_empty() || !self.settings.is_empty();
        ensure!(!is_for_one || self.releases.len() == 1, "--chart, -f and --set are for one release: name it");
        ensure!(self.settings.iter().all(|setting| setting.contains('=')), "write each --set as KEY=VALUE");
        let find = |path: &PathBuf| {
            let fault =
                || format!("--chart {} must be a folder or an archive; `helm pull` fetches one", path.display());
            path.canonicalize().with_context(fault)
        };
        let chart = self.chart.as_ref().map(find).transpose()?;
        let read = |path: &PathBuf| files::read_text(path).with_context(|| format!("-f {}", path.display()));
        let values = self.values.iter().map(read).collect::<Result<_>>()?;
        let helm = Helm::find(self.helm.as_deref()).await?;
        let (cluster, tiller_namespace) = self.target.connect().await?;

        let rehearsal = Rehearsal {
            tiller_namespace,
            releases: self.releases,
            release_namespace: self.within.release_namespace,
            chart,
            values,
            settings: self.settings,
            helm,
        };
        let report = rehearsal.run(&cluster, &Terminal).await?;
        match self.output {
            ReportFormat::Json => terminal::json(&report)?,
            ReportFormat::Text => print(&report, &rehearsal)?,
        }
        Ok(report.releases.iter().map(outcome).max().unwrap_or_default())
    }
}

fn outcome(release: &Rehearsed) -> Outcome {
    Outcome::of(release.error.is_some(), release.needs_attention())
}

fn print(report: &Report, rehearsal: &Rehearsal) -> Result<()> {
    let mut found = Vec::new();
    for Rehearsed { name, namespace, effects, error, .. } in &report.releases {
        let kinds: Vec<String> =
            effects.chunk_by(|one, next| one.kind == next.kind).map(|alike| alike[0].kind.to_string()).collect();
        match error {
            Some(error) => terminal::line(&format!("{name}: could not be rehearsed: {error}"))?,
            None if effects.is_empty() => terminal::line(&format!("{name} (in {namespace}): no effect"))?,
            None => terminal::line(&format!("{name} (in {namespace}): {}", kinds.join(", ")))?,
        }
        found.extend(effects.iter().map(|effect| Found {
            release: name.clone(),
            name: effect.kind.to_string(),
            object: effect.object.clone(),
            message: &effect.message,
            fix: &effect.fix,
        }));
    }
    for skipped in &report.skipped {
        terminal::line(&format!("{}: skipped: {}", skipped.name, skipped.reason))?;
    }
    by_fix::print(&found)?;
    terminal::line("")?;
    let mut releases_by_effect: BTreeMap<EffectKind, usize> = BTreeMap::new();
    for release in &report.releases {
        for alike in release.effects.chunk_by(|one, next| one.kind == next.kind) {
            *releases_by_effect.entry(alike[0].kind).or_default() += 1;
        }
    }
    if !releases_by_effect.is_empty() {
        let counts: Vec<String> = releases_by_effect.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
        terminal::line(&format!("Releases by effect: {}.", counts.join(", ")))?;
    }
    if rehearsal.chart.is_none() && releases_by_effect.keys().any(|kind| *kind != EffectKind::Untried) {
        let prepare = Command::prepare(&rehearsal.tiller_namespace).args(&rehearsal.releases);
        terminal::line("To save charts whose upgrade changes nothing:")?;
        terminal::line(&format!("  {}", prepare.for_releases_in(rehearsal.release_namespace.as_deref())))?;
    }
    let count = |wanted| report.releases.iter().filter(|release| outcome(release) == wanted).count();
    terminal::line(&format!(
        "{} of {} ready to upgrade with Helm {}, {} to look at first, {} not rehearsed, {} skipped. Nothing was changed.",
        count(Outcome::Fine),
        report.releases.len() + report.skipped.len(),
        rehearsal.helm.version,
        count(Outcome::Findings),
        count(Outcome::Failed),
        report.skipped.len()
    ))
}
