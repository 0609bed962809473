use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::http::{Request, header};
use clap::Args;
use kube::Client;

use super::connection::Target;
use super::{Outcome, terminal};
use crate::files::write_private;
use crate::pki::{Certificate, KeyAlgorithm, new_request};
use crate::signer::resource::{ClientCertificate, Spec, Status, collection_path};
use crate::text::shell_word;

const HELM_FILES: [&str; 3] = ["ca.pem", "cert.pem", "key.pem"];

/// Get a Helm client certificate, for a key that never leaves this machine
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard login -n team && . ~/.helm/env && helm list")]
pub struct Login {
    /// The folder for ca.pem, cert.pem, key.pem and env [default: ~/.helm]
    #[arg(long, env = "HELM_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// How long the certificate should last, such as 8h [default: the signer's, 720h]
    #[arg(long, value_parser = humantime::parse_duration)]
    lifetime: Option<Duration>,
    /// Overwrite another Tiller's files without asking
    #[arg(long, short)]
    yes: bool,
    /// Check the right to a certificate, but issue and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

impl Login {
    pub async fn run(self) -> Result<Outcome> {
        let home = self.home.clone().or_else(|| Some(std::env::home_dir()?.join(".helm")));
        let home = std::path::absolute(home.context("there is no home folder: give --home")?)?;
        let (client, namespace) = self.target.connect().await?;
        let (key, request) = new_request(KeyAlgorithm::P256)?;
        let seconds = self.lifetime.map(|lifetime| i64::try_from(lifetime.as_secs()).unwrap_or(i64::MAX));
        let request = ClientCertificate::new(&namespace, Spec::for_request(&request, seconds));

        if self.dry_run || HELM_FILES.iter().any(|name| home.join(name).exists()) {
            let preview = submit(&client, &namespace, &request, true).await?;
            let is_foreign = holds_another_tillers_files(&home, &preview);
            if self.dry_run {
                let verb =
                    if is_foreign { "ask before replacing another Tiller's files" } else { "write Helm's files" };
                terminal::line(&format!(
                    "{} may log in to {namespace}. This would {verb} in {}.",
                    preview.username,
                    home.display()
                ))?;
                return Ok(Outcome::Fine);
            }
            if is_foreign {
                let question = format!(
                    "{} holds another Tiller's files; --home DIR would keep both. Overwrite them?",
                    home.display()
                );
                terminal::confirm(&question, self.yes)?;
            }
        }

        let Status { certificate, ca, username, .. } = submit(&client, &namespace, &request, false).await?;
        let (certificate, ca) = certificate.zip(ca).context("the signer's reply holds no certificate")?;
        let not_after = Certificate::from_pem(&certificate.0).context("the signer's reply")?.not_after;
        let env = env_file(&namespace, &home);
        write_private(
            &home,
            &[("key.pem", key.as_bytes()), ("cert.pem", &certificate.0), ("ca.pem", &ca.0), ("env", env.as_bytes())],
        )?;
        terminal::line(&format!(
            "Logged in to the Tiller of {namespace} as {username}, until {not_after}. Next, run:"
        ))?;
        terminal::line(&format!("  . {}", shell_word(&home.join("env").to_string_lossy())))?;
        terminal::line("  helm list")?;
        Ok(Outcome::Fine)
    }
}

async fn submit(client: &Client, namespace: &str, object: &ClientCertificate, is_dry_run: bool) -> Result<Status> {
    let path = collection_path(namespace) + if is_dry_run { "?dryRun=All" } else { "" };
    let request =
        Request::post(path).header(header::CONTENT_TYPE, "application/json").body(serde_json::to_vec(object)?)?;
    let reply: ClientCertificate = client.request(request).await.map_err(|error| {
        let kube::Error::Api(status) = &error else { return anyhow!(error) };
        let advice = match status.code {
            403 => format!("Ask an admin of {namespace} for the right to create clientcertificates.tillerguard.dev"),
            404 if !status.message.contains("namespace") => {
                "Is tillerguard installed? See: kubectl get apiservice v1.tillerguard.dev".into()
            }
            503 => "The signer is not available. See: kubectl -n tillerguard-system get pods".into(),
            _ => return anyhow!("no certificate for {namespace} ({}): {}", status.code, status.message),
        };
        anyhow!("no certificate for {namespace} ({}): {}\n{advice}", status.code, status.message.trim())
    })?;
    Ok(reply.status)
}

/// Files are this Tiller's only if their CA is one of its own.
fn holds_another_tillers_files(home: &Path, preview: &Status) -> bool {
    let parse = |pem: &[u8]| Certificate::all_from_pem(pem).unwrap_or_default();
    let held = parse(&std::fs::read(home.join("ca.pem")).unwrap_or_default());
    let current = preview.ca.as_ref().map(|ca| parse(&ca.0)).unwrap_or_default();
    HELM_FILES.iter().any(|name| home.join(name).exists()) && !held.iter().any(|authority| current.contains(authority))
}

fn env_file(namespace: &str, home: &Path) -> String {
    let file = |name: &str| shell_word(&home.join(name).to_string_lossy());
    format!(
        "export TILLER_NAMESPACE={namespace}\nexport HELM_TLS_ENABLE=true\nexport HELM_TLS_VERIFY=true\n\
         export HELM_TLS_CA_CERT={}\nexport HELM_TLS_CERT={}\nexport HELM_TLS_KEY={}\n",
        file("ca.pem"),
        file("cert.pem"),
        file("key.pem")
    )
}
