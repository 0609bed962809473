use anyhow::Result;
use clap::{ArgGroup, Args};

use super::Outcome;
use super::connection::Target;
use super::options::{ConsentOptions, help};
use super::terminal::Terminal;
use crate::ledger::resource::Access;
use crate::ops::grant::Grantees;
use crate::steps::login::Via;

/// Let someone get a certificate for a Tiller, and port-forward to it
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard grant -n team --group developers")]
#[command(group(ArgGroup::new("subject").required(true).multiple(true)))]
#[command(mut_arg("dry_run", help("Show what would be made, and change nothing")))]
#[command(mut_arg("yes", help("Do not ask, even in kube-system")))]
pub struct Grant {
    /// A Kubernetes user; repeat for more
    #[arg(long = "user", value_name = "NAME", group = "subject")]
    users: Vec<String>,
    /// A Kubernetes group; repeat for more
    #[arg(long = "group", value_name = "NAME", group = "subject")]
    groups: Vec<String>,
    /// A ServiceAccount; repeat for more
    #[arg(long = "service-account", value_name = "[NS/]NAME", group = "subject")]
    service_accounts: Vec<String>,
    /// Allow only helm list, status and history, through the gate. It replaces their full grant
    #[arg(long)]
    view: bool,
    /// With csr, also give the cluster-wide right to make CertificateSigningRequests
    #[arg(long, value_enum, default_value_t)]
    via: Via,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    target: Target,
}

impl Grant {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        let Self { users, groups, service_accounts, via, .. } = self;
        let grantees = Grantees {
            users,
            groups,
            service_accounts,
            via,
            access: if self.view { Access::View } else { Access::Full },
        };
        grantees.grant(&cluster, &namespace, &Terminal, self.consent.into()).await?;
        Ok(Outcome::Fine)
    }
}
