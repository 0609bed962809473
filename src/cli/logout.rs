use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::connection::Target;
use super::terminal::Terminal;
use crate::ops::logout;
use crate::steps::login::LoginLocation;

/// Destroy your Helm key, and give up its certificate's place. It is no revocation, and Tiller does not restart
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard logout -n team")]
pub struct Logout {
    #[arg(help = "The folder that login wrote to [default: $HELM_HOME, or ~/.helm]")]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    /// The Secret that login wrote to, which is left empty
    #[arg(long, value_name = "[NS/]NAME")]
    secret: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accepted as by every command that writes; logout asks nothing
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

impl Logout {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = match (self.target.connect().await, self.target.named_namespace()) {
            (Err(cause), Some(namespace)) if self.secret.is_none() && !self.dry_run => {
                return Err(logout::without_cluster(&namespace, &LoginLocation::in_folder(self.home)?, cause).await?);
            }
            (connected, _) => connected?,
        };
        let home = LoginLocation::choose(self.home, self.secret.as_deref(), &cluster, &namespace)?;
        logout::run(&cluster, &namespace, &home, &Terminal, self.dry_run).await?;
        Ok(Outcome::Fine)
    }
}
