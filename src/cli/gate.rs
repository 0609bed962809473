use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::connection::Connection;
use super::serve::start_logging;
use crate::ops::services::{self, GateSettings};
use crate::policy::gate::{KEY_FILE, PROBE_PORT, TILLER_ADDRESS, TLS_FOLDER};

/// Run the gate in Tiller's pod. The webhook adds it there after setup --gate
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard gate --listen=127.0.0.1:44134")]
pub struct Gate {
    /// Where Helm's calls arrive. With no host, on every address
    #[arg(long, value_name = "[HOST]:PORT", default_value = "127.0.0.1:44134")]
    listen: String,
    /// Where the kubelet's readiness probe connects
    #[arg(long, value_name = "[HOST]:PORT", default_value_t = format!(":{PROBE_PORT}"))]
    probe_listen: String,
    /// Where Tiller listens
    #[arg(long, value_name = "ADDR", default_value = TILLER_ADDRESS)]
    tiller_addr: SocketAddr,
    /// The folder of Secret tillerguard-tls
    #[arg(long, value_name = "DIR", default_value = TLS_FOLDER)]
    tls_dir: PathBuf,
    /// The pod's own key and certificate, which are all that Tiller trusts
    #[arg(long, value_name = "FILE", default_value = KEY_FILE)]
    key_file: PathBuf,
    /// Write --key-file and exit
    #[arg(long)]
    make_key: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Gate {
    pub async fn run(self) -> Result<Outcome> {
        let Self { listen, probe_listen, tiller_addr: tiller, tls_dir: tls_folder, key_file, .. } = self;
        if self.make_key {
            services::make_key(&key_file)?;
        } else {
            start_logging();
            let settings = GateSettings { listen, probe_listen, tiller, tls_folder, key_file };
            services::gate(self.connection.client().await?, settings).await?;
        }
        Ok(Outcome::Fine)
    }
}
