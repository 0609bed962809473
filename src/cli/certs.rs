use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::connection::Scope;
use super::terminal::{ReportFormat, Terminal};
use super::{Outcome, terminal};
use crate::ledger::resource::{COLUMNS, ClientCertificate};
use crate::ops::certs;
use crate::plan::Console;

/// List who has a certificate for a Tiller, and whose was revoked
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard certs -n team")]
pub struct Certs {
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    #[command(flatten)]
    scope: Scope,
}

impl Certs {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.scope.connect().await?;
        let certificates = certs::certificates(&cluster, namespace.as_deref(), |fault| Terminal.warn(fault)).await?;
        match self.output {
            ReportFormat::Json => {
                terminal::json(&json!({"certificates": certificates.iter().map(entry).collect::<Value>()}))?
            }
            ReportFormat::Text if certificates.is_empty() => {
                let place = namespace.as_deref().unwrap_or("any namespace");
                terminal::line(&format!("No certificate in {place}."))?
            }
            ReportFormat::Text if namespace.is_none() => {
                let mut header = COLUMNS;
                header[0] = "NAMESPACE";
                let row = |certificate: &ClientCertificate| {
                    let mut cells = certificate.cells();
                    certificate.namespace().clone_into(&mut cells[0]);
                    cells
                };
                terminal::table(header, certificates.iter().map(row))?;
            }
            ReportFormat::Text => {
                let [_, header @ ..] = COLUMNS;
                terminal::table(
                    header,
                    certificates.iter().map(ClientCertificate::cells).map(|[_, cells @ ..]| cells),
                )?;
            }
        }
        Ok(Outcome::Fine)
    }
}

fn entry(ClientCertificate { metadata, status, .. }: &ClientCertificate) -> Value {
    json!({
        "name": metadata.name, "namespace": metadata.namespace, "username": status.username, "serial": status.serial,
        "issued": metadata.creation_timestamp, "notAfter": status.not_after, "revoked": status.revoked,
        "door": status.door, "loggedOut": status.is_logged_out(), "viewOnly": status.view_only,
    })
}
