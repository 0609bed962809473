use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::connection::Target;
use super::options::{self, ApplicationOptions};
use super::terminal::{ReportFormat, Terminal};
use super::{Outcome, terminal};
use crate::ledger::resource::Access;
use crate::ops::login::check::{self, CheckVerdict};
use crate::ops::login::{self, LoggedIn};
use crate::plan::Consent;
use crate::steps::login::LoginLocation;
use crate::survey::stored_logins::ADVICE;

/// Get a Helm client certificate, for a key that is made here. It does nothing while the one you have is good
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard login -n team && . ~/.helm/env && helm list")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Login {
    #[arg(help = "The folder for ca.pem, cert.pem, key.pem and env [default: $HELM_HOME, or ~/.helm]")]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    /// Write a kubernetes.io/tls Secret instead, for a client inside the cluster
    #[arg(long, value_name = "[NS/]NAME", conflicts_with = "check")]
    secret: Option<String>,
    #[command(flatten)]
    certificate: ApplicationOptions,
    /// Get a new certificate even if the present one is good
    #[arg(long)]
    renew: bool,
    /// Try a real handshake with Tiller, and name what stands in its way
    #[arg(long, conflicts_with_all = ["renew", "dry_run"])]
    check: bool,
    /// With --via csr: how long to wait for approval
    #[arg(long, default_value = "10m", value_parser = options::duration)]
    timeout: Duration,
    /// json is a flat map of strings, as Terraform's external data source takes
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    /// Overwrite another Tiller's files without asking
    #[arg(long, short)]
    yes: bool,
    /// Check the right to a certificate, but issue and write nothing
    #[arg(long, conflicts_with = "output")]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

impl Login {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        let home = LoginLocation::choose(self.home.clone(), self.secret.as_deref(), &cluster, &namespace)?;
        if self.check {
            return self.print_cause(&namespace, check::run(&cluster, &namespace, &home).await?);
        }
        let Self { renew, dry_run, yes, .. } = self;
        let application = self.certificate.application(self.timeout);
        let consent = Consent { dry_run, yes };
        if let Some(logged_in) =
            login::log_in(&application, &cluster, &namespace, &home, renew, &Terminal, consent).await?
        {
            self.print_login(&namespace, &home, &logged_in)?;
        }
        Ok(Outcome::Fine)
    }

    fn print_cause(&self, namespace: &str, CheckVerdict { name, message }: CheckVerdict) -> Result<Outcome> {
        match self.output {
            ReportFormat::Text => terminal::line(&format!("{name}: {message}"))?,
            ReportFormat::Json => terminal::json(&json!({"namespace": namespace, "cause": name, "message": message}))?,
        }
        Ok(if name == "ok" { Outcome::Fine } else { Outcome::Findings })
    }

    fn print_login(
        &self,
        namespace: &str,
        home: &LoginLocation,
        LoggedIn { certificate, is_new }: &LoggedIn,
    ) -> Result<()> {
        let (user, not_after) = (certificate.common_name().unwrap_or_default(), certificate.not_after);
        if self.output == ReportFormat::Json {
            let serial = certificate.serial();
            let mut result =
                json!({"namespace": namespace, "username": user, "serial": serial, "not_after": not_after});
            result["access"] = json!(Access::of(certificate));
            json_patch::merge(&mut result, &home.locations());
            return terminal::json(&result);
        }
        let state = if *is_new { "Logged in" } else { "Already logged in" };
        terminal::line(&format!("{state} to the Tiller of {namespace} as {user}, until {not_after}."))?;
        if certificate.is_for_viewing() {
            terminal::line("You may only look: helm list, status and history.")?;
        }
        if self.secret.is_some() && !user.starts_with("system:serviceaccount:") {
            terminal::note(&format!(
                "warning: its client stops when this ends, or {user} is revoked. Better: {ADVICE}"
            ));
        }
        home.next_steps(namespace).iter().try_for_each(|line| terminal::line(line))
    }
}
