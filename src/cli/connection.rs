//! kubectl's connection flags, and errors from the cluster in words that say what to do.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::names::is_dns_label;
use crate::ops::reach;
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
    #[arg(help = "Tiller's namespace [default: $TILLER_NAMESPACE, or the context's]")]
    #[arg(long, short, value_parser = namespace_name)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

/// A connection, and the namespace of one Tiller or of all.
#[derive(Args)]
pub struct Scope {
    /// Every namespace that has a Tiller
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    target: Target,
}

impl Scope {
    /// The namespace is empty for all.
    pub async fn connect(&self) -> Result<(Client, String)> {
        if self.all_namespaces {
            return Ok((self.target.connection.connect().await?, String::new()));
        }
        self.target.connect().await
    }
}

impl Target {
    pub fn kubeconfig_and_context(&self) -> (Option<PathBuf>, Option<String>) {
        (self.connection.kubeconfig.clone(), self.connection.context.clone())
    }

    /// The CAs by which the API server is verified.
    pub async fn server_authorities(&self) -> Result<Vec<Certificate>> {
        self.connection.config().await?.root_cert.into_iter().flatten().map(Certificate::from_der).collect()
    }

    pub async fn connect(&self) -> Result<(Client, String)> {
        let client = self.connection.connect().await?;
        // An empty variable counts as unset. An empty -n is refused, since it is most likely a script's slip.
        let variable = std::env::var("TILLER_NAMESPACE").ok().filter(|name| !name.is_empty());
        let (name, source) = match (&self.namespace, &variable) {
            (Some(name), _) => (name.as_str(), "-n"),
            (None, Some(name)) => (name.as_str(), "TILLER_NAMESPACE"),
            (None, None) => (client.default_namespace(), "the context's namespace"),
        };
        let namespace = namespace_name(name).map_err(|fault| anyhow!("{source}: {fault}"))?;
        Ok((client, namespace))
    }
}

impl Connection {
    /// A client that is known to reach its server.
    pub async fn connect(&self) -> Result<Client> {
        let config = self.config().await?;
        let address = config.cluster_url.clone();
        let client = Client::try_from(config).context("the credentials for the cluster can't be used")?;
        reach::verified(client, &address.to_string()).await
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
