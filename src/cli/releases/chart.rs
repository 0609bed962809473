use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use crate::cli::connection::Target;
use crate::cli::{Outcome, terminal};
use crate::finding::Command;
use crate::ops::releases::chart;
use crate::release::convert::chart_files::{ChartFiles, RELEASE_VALUES, RefusedFile};
use crate::release::convert::hazards::{POST_RENDER_FLAGS, POST_RENDER_NAMESPACE};
use crate::text::some_of;

/// Save the chart that a release stores, with its subcharts and the release's values
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard releases chart -n kube-system shop --dir shop")]
pub struct Chart {
    release: String,
    /// The chart's folder, which must be new or empty
    #[arg(long)]
    dir: PathBuf,
    /// [default: the deployed one]
    #[arg(long, value_name = "N")]
    revision: Option<u32>,
    #[command(flatten)]
    target: Target,
}

impl Chart {
    pub async fn run(self) -> Result<Outcome> {
        let is_free = !self.dir.exists() || fs::read_dir(&self.dir).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_free, "{} is not an empty folder, so nothing was written; give a new --dir", self.dir.display());
        let (cluster, namespace) = self.target.connect().await?;
        let (release, chart, escalations) = chart::stored(&cluster, &namespace, &self.release, self.revision).await?;
        save(&chart, &self.dir)?;

        for RefusedFile { path, reason } in &chart.refused {
            terminal::note(&format!("left out {path:?}: {reason}"));
        }
        if chart.has_blanked_values {
            terminal::note(&format!(
                "values.yaml is blank where it held what the release was given; {RELEASE_VALUES} has those values"
            ));
        }
        if !chart.ignored.is_empty() {
            terminal::note(&format!(
                "git will ignore {}, where a value of the release stands. If a template reads such a file, keep it \
                 with {RELEASE_VALUES}",
                some_of(&chart.ignored)
            ));
        }
        if !chart.to_review.is_empty() {
            terminal::note(&format!(
                "the chart's author wrote a word that is also a value of the release into {}. Git will take that, \
                 since the chart needs it",
                some_of(&chart.to_review)
            ));
        }
        // Without a slash, Helm takes the folder's name for a chart in a repository.
        let folder = Path::new(".").join(&self.dir).components().collect::<PathBuf>();
        let [values, folder] = [folder.join(RELEASE_VALUES), folder].map(|path| path.display().to_string());
        terminal::line(&format!("Saved {} of revision {} in {folder}.", release.chart_label(), release.version))?;
        if !escalations.is_empty() {
            for finding in &escalations {
                terminal::line(&format!("{}: {}: {}", finding.rule, finding.object, finding.message))?;
            }
            terminal::line(
                "Helm 3 would do that with your rights. Read those templates, and take out what you don't trust.",
            )?;
            terminal::line("To see all that the stored chart would do:")?;
            terminal::line(&format!("  {}", Command::ours_in(&namespace, "rehearse").arg(&release.name)))?;
            return Ok(Outcome::Findings);
        }
        terminal::line("Once the release is migrated, upgrade it with:")?;
        let upgrade = Command::helm3("upgrade").args([&release.name, &folder, "-n", &release.namespace, "-f", &values]);
        let upgrade = upgrade.words(POST_RENDER_FLAGS).pair(POST_RENDER_NAMESPACE, &release.namespace);
        terminal::line(&format!("  {upgrade}"))?;
        Ok(if chart.refused.is_empty() { Outcome::Fine } else { Outcome::Findings })
    }
}

/// Whole or not at all. `folder` is new or empty.
fn save(chart: &ChartFiles, folder: &Path) -> Result<()> {
    let is_new = !folder.exists();
    let Err(error) = write_files(chart, folder) else { return Ok(()) };
    for path in chart.files.keys() {
        let _ = match path.split_once('/') {
            Some((top, _)) => fs::remove_dir_all(folder.join(top)),
            None => fs::remove_file(folder.join(path)),
        };
    }
    if is_new {
        let _ = fs::remove_dir(folder);
    }
    Err(error.context("the chart was not saved"))
}

/// For its owner alone, since values hold passwords. `Chart.yaml` comes last, so Helm never takes half a chart.
fn write_files(chart: &ChartFiles, folder: &Path) -> Result<()> {
    let (last, first): (Vec<_>, Vec<_>) = chart.files.iter().partition(|(path, _)| *path == "Chart.yaml");
    for (path, content) in first.into_iter().chain(last) {
        let (below, name) = path.rsplit_once('/').unwrap_or(("", path));
        crate::files::write_private(&folder.join(below), &[(name, content)])?;
    }
    Ok(())
}
