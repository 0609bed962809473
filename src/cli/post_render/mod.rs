mod helms_cluster;
mod plugin;

use std::fs::{self, File};
use std::io::{IsTerminal, Write, stdin};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::connection::{Connection, namespace_name};
use super::{Outcome, terminal};
use crate::files;
use crate::ops::post_render::{self, FittedManifest};
use crate::release::convert::selector_change::{self, RenderFailure};
use crate::release::manifest::Manifest;
use crate::text::{explain, printable};
use crate::yaml::YamlReader;

/// Fit an old chart to this cluster and its live objects, as a post-renderer of Helm 3 or 4
#[derive(Args)]
#[command(after_help = "Example:\n  helm upgrade shop ./shop -n apps --post-renderer=tillerguard \\\n    \
                        --post-renderer-args=post-render --post-renderer-args=--namespace=apps\n\n\
                        Helm 4 needs a plugin first: tillerguard post-render --write-plugin ~/helm4-plugins\n\
                        It reads the cluster that Helm's flags choose, or HELM_KUBECONTEXT, HELM_KUBETOKEN and the like.")]
pub struct PostRender {
    /// The release's namespace, not Tiller's
    #[arg(long, short, value_parser = namespace_name, required_unless_present = "write_plugin")]
    namespace: Option<String>,
    /// Only write the plugin that Helm 4 needs, into a folder of its own
    #[arg(long, value_name = "DIR", conflicts_with = "namespace")]
    write_plugin: Option<PathBuf>,
    /// Pass a changed selector on to Helm, for a chart whose hook deletes the workload first
    #[arg(long)]
    allow_selector_change: bool,
    /// Write why it has failed to this file, as JSON for rehearse
    #[arg(long, hide = true)]
    failure_file: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

impl PostRender {
    pub async fn run(self) -> Result<Outcome> {
        if let Some(folder) = &self.write_plugin {
            return plugin::write(folder).map(|()| Outcome::Fine);
        }
        let namespace = self.namespace.as_deref().context("give --namespace")?;
        let fitted = match self.fit(namespace).await {
            Ok(fitted) => fitted,
            Err(error) => {
                repeat_failure(&format!("error: {}", explain(&error)));
                return self.record(&RenderFailure::Error(format!("post-render: {}", explain(&error)))).and(Err(error));
            }
        };
        if fitted.is_namespace_missing {
            let warning = format!(
                "warning: namespace {namespace} does not exist, so post-render found no live object there. Unless \
                 this install makes it, check --namespace and --context"
            );
            terminal::note(&warning);
            repeat_on_terminal(&warning);
        }
        if fitted.selector_changes.is_empty() || self.allow_selector_change {
            return terminal::raw(&fitted.manifest).map(|()| Outcome::Fine);
        }
        let changes = fitted.selector_changes;
        let refusals = changes.iter().map(|change| format!("refused: {} {}", change.workload, change.message));
        let mut advice = selector_change::advice(&changes, |command| format!("  {command}"));
        advice[0].insert_str(0, "Nothing was changed. ");
        for line in refusals.chain(advice) {
            terminal::note(&line);
            repeat_failure(&line);
        }
        self.record(&RenderFailure::SelectorChanges(changes)).map(|()| Outcome::Findings)
    }

    fn record(&self, failure: &RenderFailure) -> Result<()> {
        self.failure_file.as_ref().map_or(Ok(()), |path| Ok(fs::write(path, serde_json::to_vec(failure)?)?))
    }

    async fn fit(&self, namespace: &str) -> Result<FittedManifest> {
        ensure!(!stdin().is_terminal(), "it reads what Helm renders from standard input; see post-render --help");
        let text = files::read_text(Path::new("-")).context("standard input")?;
        let rendered = Manifest::read(&text, &mut YamlReader::default());
        if let Some(fault) = rendered.faults().next() {
            bail!("standard input can't be read as YAML: {fault}");
        }
        post_render::run(&helms_cluster::connection(&self.connection)?.connect().await?, namespace, &rendered).await
    }
}

/// Helm 3 shows why a post-renderer failed. Helm 4 does not.
fn repeat_failure(line: &str) {
    if plugin::is_caller() {
        repeat_on_terminal(line);
    }
}

/// Helm reads a post-renderer's standard error through a pipe, and mostly drops it.
fn repeat_on_terminal(line: &str) {
    if fs::metadata("/dev/stderr").is_ok_and(|stderr| stderr.file_type().is_fifo())
        && let Ok(mut terminal) = File::options().write(true).open("/dev/tty")
    {
        let _ = writeln!(terminal, "{}", printable(line));
    }
}
