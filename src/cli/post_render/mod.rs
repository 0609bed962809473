use std::io::{IsTerminal, stdin};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::connection::{Connection, namespace_name};
use super::{Outcome, documents, terminal};
use crate::ops::leaving::post_render;
use crate::release::manifest::Manifest;
use crate::yaml::YamlReader;

/// Fit an old chart to this cluster and its live objects, as a post-renderer of Helm 3 or 4
#[derive(Args)]
#[command(after_help = "Example:\n  helm upgrade shop ./shop -n apps --post-renderer=tillerguard \\\n    \
                        --post-renderer-args=post-render --post-renderer-args=--namespace=apps\n\n\
                        Helm 4 needs a plugin first: helm plugin install examples/helm-plugin")]
pub struct PostRender {
    /// The release's namespace, not Tiller's
    #[arg(long, short, value_parser = namespace_name)]
    namespace: String,
    #[command(flatten)]
    connection: Connection,
}

impl PostRender {
    pub async fn run(self) -> Result<Outcome> {
        ensure!(!stdin().is_terminal(), "it reads what Helm renders from standard input; see post-render --help");
        let text = documents::read_text(Path::new("-")).context("standard input")?;
        let rendered = Manifest::read(&text, &mut YamlReader::default());
        if let Some(fault) = rendered.faults().next() {
            bail!("standard input can't be read as YAML: {fault}");
        }
        let cluster = self.connection.connect().await?;
        terminal::raw(&post_render::run(&cluster, &self.namespace, &rendered).await?)?;
        Ok(Outcome::Fine)
    }
}
