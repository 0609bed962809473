mod backup;
mod import;
mod rotate;
mod show;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};

use super::Outcome;
use super::connection::Target;
use crate::cluster::refusal_code;
use crate::ledger::namespace::NamespaceId;
use crate::ledger::store::{Store, StoredLineage};

/// Show, import, export or rotate a namespace's CA. For cluster administrators
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard ca export -n team --file team-ca.json")]
pub struct Ca {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Show(show::Show),
    Import(import::Import),
    Export(backup::Export),
    Rotate(rotate::Rotate),
}

impl Ca {
    pub async fn run(self) -> Result<Outcome> {
        let done = match self.command {
            Command::Show(command) => command.run().await,
            Command::Import(command) => command.run().await,
            Command::Export(command) => command.run().await,
            Command::Rotate(command) => command.run().await,
        };
        done.map(|()| Outcome::Fine).map_err(|error| match refusal_code(&error) {
            Some(403) => {
                error.context("the ca commands are for cluster administrators, since the CAs are in tillerguard-system")
            }
            Some(409) => error.context("the signer changed the CA in the meantime; run this again"),
            _ => error,
        })
    }
}

async fn open(target: &Target) -> Result<(Store, NamespaceId)> {
    let (client, name) = target.connect().await?;
    let namespace =
        NamespaceId::find(&client, &name).await?.with_context(|| format!("namespace {name} does not exist"))?;
    Ok((Store(client), namespace))
}

async fn existing_lineage(store: &Store, namespace: &NamespaceId) -> Result<StoredLineage> {
    let absent = || {
        format!(
            "{} has no CA: the first hardened Tiller or login makes one, and ca import brings yours",
            namespace.name
        )
    };
    store.lineage(namespace).await?.with_context(absent)
}
