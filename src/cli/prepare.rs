use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::connection::{ReleaseNamespace, Target};
use super::terminal::{self, ReportFormat, Terminal};
use crate::finding::Command;
use crate::ops::prepare::{HELMFILE, Helm, MigrateOptions, Preparation, Prepared, Report, Saving};
use crate::text::some_of;

/// Save each release's chart and values, so that an upgrade with plain Helm 3 or 4 changes nothing
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard prepare -n kube-system --dir releases")]
pub struct Prepare {
    /// The releases [default: all of this Tiller's]
    #[arg(value_name = "RELEASE")]
    releases: Vec<String>,
    /// The folder for the charts, the values and a helmfile. It is for one cluster
    #[arg(long)]
    dir: PathBuf,
    /// Keep this release whole, though it holds what Tiller may not write; repeat it for others
    #[arg(long, value_name = "RELEASE")]
    allow_escalation: Vec<String>,
    /// Go on without what Tiller may not write of this release; repeat it for others
    #[arg(long, value_name = "RELEASE")]
    drop_escalation: Vec<String>,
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

impl Prepare {
    pub async fn run(self) -> Result<Outcome> {
        let helm = Helm::find(self.helm.as_deref()).await?;
        let (cluster, tiller_namespace) = self.target.connect().await?;
        let chosen = MigrateOptions {
            tiller_namespace,
            releases: self.releases,
            release_namespace: self.within.release_namespace,
            history: None,
            allow_escalation: self.allow_escalation,
            drop_escalation: self.drop_escalation,
        };
        let preparation = Preparation { chosen, dir: self.dir, helm, connection: self.target.names() };
        let report = preparation.run(&cluster, &Terminal).await?;
        match self.output {
            ReportFormat::Json => terminal::json(&report)?,
            ReportFormat::Text => print(&report, &preparation)?,
        }
        if !report.unlisted.is_empty() {
            let helmfile = preparation.dir.join(HELMFILE);
            terminal::note(&format!(
                "{} is yours, and was left as it is. It lacks {}",
                helmfile.display(),
                some_of(&report.unlisted)
            ));
        }
        if report.releases.iter().any(|release| release.saving != Saving::LeftAlone) {
            let values = preparation.dir.join("*/*/values.yaml");
            let note = format!(
                "The passwords are in {}. Git ignores those files, so keep them somewhere safe.",
                values.display()
            );
            match self.output {
                ReportFormat::Json => terminal::note(&note),
                ReportFormat::Text => terminal::line(&note)?,
            }
        }
        Ok(report.releases.iter().map(outcome).max().unwrap_or_default())
    }
}

fn outcome(release: &Prepared) -> Outcome {
    Outcome::of(release.error.is_some(), release.needs_attention())
}

fn print(report: &Report, preparation: &Preparation) -> Result<()> {
    for release in &report.releases {
        print_release(release)?;
    }
    for skipped in &report.skipped {
        terminal::line(&format!("{}: skipped: {}", skipped.name, skipped.reason))?;
    }
    let with = |wanted| report.releases.iter().filter(move |release| outcome(release) == wanted);
    let (ready, total) = (with(Outcome::Fine).count(), report.releases.len() + report.skipped.len());
    terminal::line("")?;
    terminal::line(&format!(
        "{ready} of {total} ready to upgrade with Helm {}, {} to look at first, {} not prepared, {} skipped. \
         The cluster was not changed.",
        preparation.helm.version,
        with(Outcome::Findings).count(),
        with(Outcome::Failed).count(),
        report.skipped.len()
    ))?;
    if ready == 0 {
        return Ok(());
    }
    if with(Outcome::Fine).any(|release| !release.is_migrated) {
        terminal::line("First hand the releases to Helm 3:")?;
        terminal::line(&format!("  {}", migrate_command(&preparation.chosen)))?;
    }
    terminal::line("Upgrade with Helm 3 or 4:")?;
    for release in with(Outcome::Fine) {
        terminal::line(&format!("  {}", preparation.upgrade_command(release)))?;
    }
    terminal::line(&format!(
        "{} lists the saved releases for helmfile, but for any that is stale.",
        preparation.dir.join(HELMFILE).display()
    ))
}

fn print_release(
    Prepared { name, namespace, effects, templates, kept, notes, error, saving, .. }: &Prepared,
) -> Result<()> {
    if let Some(error) = error {
        return terminal::line(&format!("{name}: could not be prepared: {error}"));
    }
    let counts = format!("{} templates edited and {} replaced", templates.edited.len(), templates.replaced.len());
    let state = match saving {
        Saving::Saved => format!("saved, with {counts}"),
        Saving::SavedAgain => format!("it had gone stale, and was saved again, with {counts}"),
        Saving::LeftAlone => "as it was saved".to_owned(),
    };
    terminal::line(&format!(
        "{name} (in {namespace}): {state}{}",
        if effects.is_empty() { "; no effect" } else { "" }
    ))?;
    for kept in kept {
        let what = if kept.fields.is_empty() { "it was deleted, and stays away".into() } else { some_of(&kept.fields) };
        terminal::line(&format!("  kept: {}: {what}", kept.object))?;
    }
    for note in notes {
        terminal::line(&format!("  note: {note}"))?;
    }
    for effect in effects {
        terminal::line(&format!("  {}: {}: {}", effect.kind, effect.object, effect.message))?;
        terminal::line(&format!("    fix: {}", effect.fix))?;
    }
    Ok(())
}

/// For the same releases, with the same choices.
fn migrate_command(chosen: &MigrateOptions) -> Command {
    let command = Command::ours_in(&chosen.tiller_namespace, "migrate").args(&chosen.releases);
    let mut command = command.for_releases_in(chosen.release_namespace.as_deref());
    for (flag, names) in
        [("--allow-escalation", &chosen.allow_escalation), ("--drop-escalation", &chosen.drop_escalation)]
    {
        command = names.iter().fold(command, |command, name| command.words(flag).arg(name));
    }
    command
}
