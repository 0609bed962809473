//! Both services with no cluster, and their state in a folder.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::files::write_private;
use crate::ledger::resource::{ClientCertificate, Spec};
use crate::pki::{Profile, Usage, new_request};
use crate::policy::Mode;
use crate::server::{CertificateSlot, ClientCertificates, Health, Listener};
use crate::signer::{self, Folder, FrontProxy};
use crate::webhook::{self, Namespaces};

const FRONT_PROXY: &str = "front-proxy-client";

pub struct DevServers<'a> {
    pub dir: &'a Path,
    pub webhook_addr: SocketAddr,
    pub signer_addr: SocketAddr,
    pub default_mode: Mode,
}

impl DevServers<'_> {
    /// `announce` is told where the webhook and the signer listen.
    pub async fn serve(&self, announce: impl FnOnce(SocketAddr, SocketAddr) -> Result<()>) -> Result<()> {
        let health = Health::default();
        health.stop_on_signal(Duration::ZERO)?;
        let webhook = Listener::bind(self.webhook_addr).await?;
        let signer = Listener::bind(self.signer_addr).await?;
        let (slot, front_proxy) = self.write_files()?;
        let folder = Arc::new(Folder::new(self.dir.join("namespaces"), Profile::default()));
        health.set_ready();
        announce(webhook.address, signer.address)?;
        tokio::join!(
            webhook.serve(
                webhook::routes(Namespaces::Fixed(self.default_mode)),
                slot.clone(),
                ClientCertificates::NotAsked,
                health.clone()
            ),
            signer.serve(signer::routes(folder, front_proxy), slot, ClientCertificates::Optional, health),
        );
        Ok(())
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
            self.dir,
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
}
