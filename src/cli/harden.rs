use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::documents::{self, Detail, Document};
use super::terminal::ObjectsFormat;
use super::{Outcome, terminal};
use crate::policy::Mode;

/// Print manifests with the webhook's patch applied
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard harden tiller.yaml > hardened.yaml")]
pub struct Harden {
    /// Patch as in a namespace with this mode
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    #[arg(long, short, value_enum, default_value_t = ObjectsFormat::Yaml)]
    output: ObjectsFormat,
    /// YAML or JSON files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Harden {
    pub fn run(self) -> Result<Outcome> {
        documents::judge_all(&self.files, self.mode, Detail::WholeDocuments, |source, documents| {
            for Document { mut value, workloads } in documents {
                for workload in workloads {
                    let pod = value.pointer_mut(&workload.pointer).context("the pod has moved")?;
                    json_patch::patch(pod, &workload.verdict.patch)?;
                    if !workload.verdict.findings.is_empty() {
                        workload.report(source).iter().for_each(|line| terminal::note(line));
                    }
                }
                self.output.print(&value)?;
            }
            Ok(())
        })
    }
}
