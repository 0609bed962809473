//! kubectl's connection flags, and errors from the cluster in words that say what to do.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::names::is_dns_label;
use crate::pki::Certificate;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The API server's address
    #[arg(long, short, value_name = "URL")]
    server: Option<axum::http::Uri>,
    /// The CA that verifies the API server
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// A bearer token to log in with
    #[arg(long)]
    token: Option<String>,
}

/// A connection, and the namespace of one Tiller.
#[derive(Args)]
pub struct Target {
    /// Tiller's namespace [default: the context's]
    #[arg(long, short, env = "TILLER_NAMESPACE", value_parser = namespace_name)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Target {
    /// The CAs by which the API server is verified.
    pub async fn server_authorities(&self) -> Result<Vec<Certificate>> {
        self.connection.config().await?.root_cert.into_iter().flatten().map(Certificate::from_der).collect()
    }

    pub async fn connect(&self) -> Result<(Client, String)> {
        let client = self.connection.connect().await?;
        let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace());
        let namespace = namespace_name(namespace).map_err(|fault| anyhow!("the context's namespace: {fault}"))?;
        Ok((client, namespace))
    }
}

impl Connection {
    /// A client that is known to reach its server.
    pub async fn connect(&self) -> Result<Client> {
        let config = self.config().await?;
        let address = config.cluster_url.clone();
        let client = Client::try_from(config).context("the credentials for the cluster can't be used")?;
        let advice = || format!("can't reach the API server at {address}; check --server, --context and your network");
        match tokio::time::timeout(Duration::from_secs(30), client.apiserver_version()).await.with_context(advice)? {
            Err(kube::Error::Api(status)) if status.code == 401 => Err(anyhow!(
                "the API server at {address} does not accept your credentials; log in to the cluster again"
            )),
            Ok(_) | Err(kube::Error::Api(_)) => Ok(client),
            Err(error) => Err(error).with_context(advice),
        }
    }

    /// A client for a service, which must start whether or not the server is there yet.
    pub async fn client(&self) -> Result<Client> {
        Client::try_from(self.config().await?).context("the credentials for the cluster can't be used")
    }

    async fn config(&self) -> Result<Config> {
        let mut config = match (self.stored_config().await, &self.server) {
            (Ok(config), _) => config,
            (Err(_), Some(server)) if self.kubeconfig.is_none() && self.context.is_none() => {
                Config::new(server.clone())
            }
            (Err(error), _) => {
                return Err(error.context("no cluster to talk to: give --kubeconfig, or --server and --token"));
            }
        };
        if let Some(server) = &self.server {
            config.cluster_url = server.clone();
        }
        if let Some(path) = &self.certificate_authority {
            let read = || Certificate::all_from_pem(super::documents::read_text(path)?);
            let authorities = read().with_context(|| format!("--certificate-authority {}", path.display()))?;
            anyhow::ensure!(!authorities.is_empty(), "--certificate-authority {} holds no certificate", path.display());
            config.root_cert = Some(authorities.iter().map(|authority| authority.der().to_vec()).collect());
            config.root_cert_file = None;
            config.accept_invalid_certs = false;
        }
        if let Some(token) = &self.token {
            // A client certificate from the kubeconfig would outrank the token, and we would act as someone else.
            config.auth_info = kube::config::AuthInfo { token: Some(token.clone().into()), ..Default::default() };
        }
        // kube would also retry a 503 from an absent signer, and a disruption budget's 429, for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        Ok(config)
    }

    async fn stored_config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}

pub fn namespace_name(name: &str) -> Result<String, String> {
    let fault = "a namespace's name has at most 63 lower-case letters, digits and inner dashes";
    if is_dns_label(name) { Ok(name.to_owned()) } else { Err(fault.to_owned()) }
}
