use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::cli::connection::Target;
use crate::cli::options::{self, CertificateOptions};
use crate::cli::terminal::Terminal;
use crate::cluster::Cluster;
use crate::ops::ca::rotate::Rotation;
use crate::plan::Consent;

/// Give a namespace a new CA key. Recorded certificates keep working until they end
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard ca rotate -n team")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Rotate {
    /// Revoke every certificate and drop the old CA at once, as after a leak. Everyone must log in again
    #[arg(long)]
    revoke_all: bool,
    /// With --revoke-all: return once it is recorded, before Tiller has restarted
    #[arg(long, requires = "revoke_all")]
    no_wait: bool,
    /// With --revoke-all: how long to wait for Tiller's restart
    #[arg(long, default_value = "8m", value_parser = options::duration)]
    timeout: Duration,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    certificates: CertificateOptions,
    #[command(flatten)]
    target: Target,
}

impl Rotate {
    pub async fn run(self) -> Result<()> {
        let (client, namespace) = self.target.connect().await?;
        let rotation = Rotation {
            revoke_all: self.revoke_all,
            profile: self.certificates.profile(),
            timeout: (!self.no_wait).then_some(self.timeout),
        };
        rotation
            .run(&Cluster::new(client), &namespace, &Terminal, Consent { dry_run: self.dry_run, yes: self.yes })
            .await
    }
}
