use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use super::{Outcome, serve, terminal};
use crate::files::write_private;
use crate::pki::{Profile, Usage, new_request};
use crate::policy::Mode;
use crate::server::{CertificateSlot, ClientCertificates, Health, Listener};
use crate::signer::resource::{ClientCertificate, Spec, collection_path};
use crate::signer::{self, Folder, FrontProxy};
use crate::text::shell_word;
use crate::webhook::{self, Namespaces};

const FRONT_PROXY: &str = "front-proxy-client";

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
        let health = Health::default();
        health.stop_on_signal(Duration::ZERO)?;
        let webhook = Listener::bind(self.webhook_addr).await?;
        let signer = Listener::bind(self.signer_addr).await?;
        let (slot, front_proxy) = self.write_files()?;
        let folder = Arc::new(Folder::new(self.dir.join("namespaces"), Profile::default()));
        health.set_ready();
        self.print_guide(webhook.address, signer.address)?;
        tokio::join!(
            webhook.serve(
                webhook::routes(Namespaces::Fixed(self.default_mode)),
                slot.clone(),
                ClientCertificates::NotAsked,
                health.clone()
            ),
            signer.serve(signer::routes(folder, front_proxy), slot, ClientCertificates::Optional, health),
        );
        Ok(Outcome::Fine)
    }

    fn write_files(&self) -> Result<(Arc<CertificateSlot>, FrontProxy)> {
        let (profile, now) = (Profile::default(), Timestamp::now());
        let serving = Folder::open_lineage(&self.dir.join("serving-ca"), "dev", &profile)?;
        let front_proxy = Folder::open_lineage(&self.dir.join("front-proxy-ca"), "front-proxy", &profile)?;
        let (serving, front_proxy) = (serving.server_issuer(), front_proxy.client_issuer());

        let addresses = [self.webhook_addr, self.signer_addr].map(|address| address.ip().to_string());
        let names: Vec<String> =
            ["localhost", "127.0.0.1", "::1"].map(String::from).into_iter().chain(addresses).collect();
        let server = serving.new_identity("localhost", Usage::Server { names: &names }, &profile, now)?;
        let proxy = front_proxy.new_identity(FRONT_PROXY, Usage::Client, &profile, now)?;
        let (key, request) = new_request(profile.key_algorithm)?;
        let request = ClientCertificate::new("team", Spec::for_request(&request, None));
        write_private(
            &self.dir,
            &[
                ("ca.crt", serving.certificate.pem().as_bytes()),
                ("front-proxy-client.crt", proxy.certificate.pem().as_bytes()),
                ("front-proxy-client.key", proxy.key_pem.as_bytes()),
                ("review-unsafe.json", include_bytes!("../../examples/review-unsafe.json")),
                ("review-safe.json", include_bytes!("../../examples/review-safe.json")),
                ("certificate-request.json", &serde_json::to_vec_pretty(&request)?),
                ("certificate-request.key", key.as_bytes()),
            ],
        )?;
        Ok((CertificateSlot::new(&server)?, FrontProxy::fixed(front_proxy.certificate.clone(), FRONT_PROXY)))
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
