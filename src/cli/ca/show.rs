use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::connection::Target;
use crate::cli::terminal::{self, ReportFormat};
use crate::ops::ca;

/// Show a namespace's CAs and what each does. No key is printed
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard ca show -n team")]
pub struct Show {
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    #[command(flatten)]
    target: Target,
}

impl Show {
    pub async fn run(self) -> Result<()> {
        let (cluster, namespace) = self.target.connect().await?;
        let lineage = ca::lineage(&cluster, &namespace).await?;
        if self.output == ReportFormat::Json {
            let authorities = lineage.roles().map(|role| {
                json!({
                    "subject": role.certificate.subject_text(), "keyId": role.certificate.key_id(),
                    "notAfter": role.certificate.not_after,
                    "trustedForClients": role.is_trusted, "servesUntil": role.serves_until,
                    "certificate": role.certificate.pem(),
                })
            });
            return terminal::json(&json!({"namespace": namespace, "authorities": authorities.collect::<Value>()}));
        }
        let rows = lineage.roles().map(|role| {
            [
                role.certificate.key_id(),
                role.certificate.not_after.to_string(),
                if role.is_trusted { "trusted" } else { "retired" }.into(),
                role.serves_until.map_or("-".into(), |until| until.to_string()),
                role.certificate.subject_text(),
            ]
        });
        terminal::table(["KEY", "ENDS", "FOR CLIENTS", "IN CA.PEM UNTIL", "SUBJECT"], rows)
    }
}
