use anyhow::Result;
use clap::Args;

use crate::cli::connection::Target;
use crate::cli::options::{CertificateOptions, ConsentOptions, RestartWait, help};
use crate::cli::terminal::Terminal;
use crate::ops::ca::rotate::Rotation;

/// Give a namespace a new CA key. Recorded certificates keep working until they end
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard ca rotate -n team")]
#[command(mut_arg("dry_run", help("Say what would happen, and change nothing")))]
#[command(mut_arg("yes", help("Do not ask")))]
#[command(mut_arg("no_wait", |flag| flag.requires("revoke_all")))]
#[command(mut_arg("no_wait", help("With --revoke-all: return once it is recorded, before Tiller has restarted")))]
#[command(mut_arg("timeout", help("With --revoke-all: how long to wait for Tiller's restart")))]
pub struct Rotate {
    /// Revoke every certificate and drop the old CA at once, as after a leak. Everyone must log in again
    #[arg(long)]
    revoke_all: bool,
    #[command(flatten)]
    wait: RestartWait,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    certificates: CertificateOptions,
    #[command(flatten)]
    target: Target,
}

impl Rotate {
    pub async fn run(self) -> Result<()> {
        let (cluster, namespace) = self.target.connect().await?;
        let rotation = Rotation {
            revoke_all: self.revoke_all,
            profile: self.certificates.profile(),
            timeout: self.wait.timeout(),
        };
        rotation.run(&cluster, &namespace, &Terminal, self.consent.into()).await
    }
}
