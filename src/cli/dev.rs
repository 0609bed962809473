use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Outcome, serve, terminal};
use crate::ledger::resource::collection_path;
use crate::ops::dev::DevServers;
use crate::policy::Mode;
use crate::text::shell_word;

/// Run both services with no cluster, and print curl lines to try
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard dev --dir /tmp/tillerguard --default-mode repair")]
pub struct Dev {
    /// The folder for certificates, keys and sample requests
    #[arg(long, default_value = "certs-dev")]
    dir: PathBuf,
    /// The webhook's address
    #[arg(long, default_value = "127.0.0.1:8443")]
    webhook_addr: SocketAddr,
    /// The signer's address
    #[arg(long, default_value = "127.0.0.1:9443")]
    signer_addr: SocketAddr,
    /// The mode of every namespace
    #[arg(long, value_enum, default_value_t)]
    default_mode: Mode,
}

impl Dev {
    pub async fn run(self) -> Result<Outcome> {
        serve::start_logging();
        let Self { webhook_addr, signer_addr, default_mode, .. } = self;
        let servers = DevServers { dir: &self.dir, webhook_addr, signer_addr, default_mode };
        servers.serve(|webhook, signer| self.print_guide(webhook, signer)).await?;
        Ok(Outcome::Fine)
    }

    fn print_guide(&self, webhook: SocketAddr, signer: SocketAddr) -> Result<()> {
        let file = |name: &str| shell_word(&self.dir.join(name).to_string_lossy());
        let curl = format!("curl -sS --cacert {} -H 'Content-Type: application/json'", file("ca.crt"));
        let url = |address: SocketAddr, path: &str| shell_word(&format!("https://{address}{path}"));
        terminal::raw(&format!(
            "webhook: https://{webhook}\nsigner:  https://{signer}\n\n\
             An unsafe Tiller is refused:\n  {curl} -d @{} {}\n\
             A safe one gets the patch:\n  {curl} -d @{} {}\n\
             A user gets a certificate:\n  {curl} --cert {} --key {} -H 'X-Remote-User: developer' -d @{} {}\n\n\
             Ctrl-C stops both.\n",
            file("review-unsafe.json"),
            url(webhook, "/validate"),
            file("review-safe.json"),
            url(webhook, "/mutate"),
            file("front-proxy-client.crt"),
            file("front-proxy-client.key"),
            file("certificate-request.json"),
            url(signer, &collection_path("team")),
        ))
    }
}
