use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::connection::Target;
use super::terminal::ReportFormat;
use super::{Outcome, terminal};

/// Print the version of this program
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard version -o json")]
#[command(mut_args(|flag| if flag.get_id() == "output" { flag } else { flag.hide(true) }))]
pub struct Version {
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    /// This and the cluster's flags are kubectl's habits. No cluster is asked
    #[arg(long)]
    client: bool,
    #[command(flatten)]
    target: Target,
}

impl Version {
    pub fn run(self) -> Result<Outcome> {
        let version = env!("CARGO_PKG_VERSION");
        match self.output {
            ReportFormat::Text => terminal::line(&format!("tillerguard {version}"))?,
            ReportFormat::Json => terminal::json(&json!({"version": version}))?,
        }
        Ok(Outcome::Fine)
    }
}
