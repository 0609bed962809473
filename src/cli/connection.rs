//! The flags that choose a cluster and a Tiller's namespace.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use kube::Client;

pub use crate::cluster::connect::{ConnectionNames, Credential};
use crate::cluster::connect::{KubectlFlags, Plugin, Settings, client_for, verified};
use crate::cluster::{Cluster, cluster_name};
use crate::finding::adopt_cluster_name;
use crate::names::is_dns_label;
use crate::pki::Certificate;

#[derive(Args)]
pub struct Connection {
    #[command(flatten)]
    flags: Box<KubectlFlags>,
    /// Whether a credential plugin is told that nobody can answer it.
    #[arg(skip)]
    is_unattended: bool,
    /// What that plugin has given already.
    #[arg(skip)]
    issued: Option<Box<Credential>>,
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

/// Teams leave a Tiller one at a time.
#[derive(Args)]
pub struct ReleaseNamespace {
    /// Only the releases that are deployed in this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_name)]
    pub release_namespace: Option<String>,
}

/// For a report on the whole cluster, unless it is told otherwise.
#[derive(Args)]
pub struct Narrowing {
    /// Look at one namespace only
    #[arg(long, short, value_parser = namespace_name)]
    pub namespace: Option<String>,
    /// Look at every namespace, which is the default
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
}

impl Scope {
    /// The namespace is `None` for all.
    pub async fn connect(&self) -> Result<(Cluster, Option<String>)> {
        if self.all_namespaces {
            return Ok((self.target.connection.connect().await?, None));
        }
        self.target.connect().await.map(|(cluster, namespace)| (cluster, Some(namespace)))
    }
}

impl Target {
    /// An empty variable counts as unset. An empty -n is refused, since it is most likely a script's slip.
    pub fn named_namespace(&self) -> Option<String> {
        self.namespace.clone().or_else(|| std::env::var("TILLER_NAMESPACE").ok().filter(|name| !name.is_empty()))
    }

    pub fn names(&self) -> ConnectionNames {
        self.connection.names()
    }

    pub fn departs_from_context(&self) -> bool {
        self.connection.flags.depart_from_context()
    }

    pub fn kubeconfig_and_context(&self) -> (Option<PathBuf>, Option<String>) {
        (self.connection.flags.kubeconfig.clone(), self.connection.flags.context.clone())
    }

    /// The CAs by which the API server is verified.
    pub fn server_authorities(&self) -> Result<Vec<Certificate>> {
        self.connection.flags.server_authorities()
    }

    pub async fn connect(&self) -> Result<(Cluster, String)> {
        let (cluster, default_namespace) = self.connection.open().await?;
        let namespace = match self.named_namespace() {
            Some(name) => namespace_name(&name).map_err(|fault| anyhow!("TILLER_NAMESPACE: {fault}"))?,
            None => namespace_name(&default_namespace).map_err(|fault| anyhow!("the context's namespace: {fault}"))?,
        };
        Ok((cluster, namespace))
    }
}

impl Connection {
    /// A cluster whose server is known to answer.
    pub async fn connect(&self) -> Result<Cluster> {
        Ok(self.open().await?.0)
    }

    /// Returns the cluster, and the context's namespace.
    async fn open(&self) -> Result<(Cluster, String)> {
        self.flags.for_advice().adopt();
        let client = self.client().await?;
        let (ConnectionNames { context, server, .. }, namespace) =
            (self.names(), client.default_namespace().to_owned());
        adopt_cluster_name(if context.is_empty() { &server } else { &context });
        let cluster = verified(client, &server, self.flags.request_timeout).await?;
        Ok((cluster.named(&cluster_name(&context, &server)), namespace))
    }

    pub fn names(&self) -> ConnectionNames {
        self.flags.names()
    }

    pub fn request_timeout(&self) -> Option<Duration> {
        self.flags.request_timeout
    }

    /// These flags, with those of `other` where one is not given.
    pub fn or(&self, other: &Self) -> Self {
        let flags = Box::new(self.flags.clone().or(*other.flags.clone()));
        Self { flags, is_unattended: self.is_unattended, issued: None }
    }

    pub fn is_one_of_several_contexts(&self) -> Result<bool> {
        self.flags.is_one_of_several_contexts()
    }

    /// The same flags with each context of the kubeconfig.
    pub fn each_context(&self) -> Result<Vec<Self>> {
        Ok(self.flags.contexts()?.iter().map(|context| self.with_context(context)).collect())
    }

    /// One cluster of many, for which nobody is asked anything.
    pub fn with_context(&self, context: &str) -> Self {
        let mut flags = self.flags.clone();
        flags.context = Some(context.to_owned());
        Self { flags, is_unattended: true, issued: None }
    }

    /// The user's credential plugin. A fault in the kubeconfig is left for `connect` to name.
    pub fn plugin(&self) -> Option<Plugin> {
        Plugin::of(&self.settings().ok()?).ok()?
    }

    pub fn with_credential(self, issued: Option<Credential>) -> Self {
        Self { issued: issued.map(Box::new), ..self }
    }

    /// A client for a service, which must start whether or not the server is there yet.
    pub async fn client(&self) -> Result<Client> {
        Box::pin(client_for(self.settings()?, self.issued.as_deref().cloned())).await
    }

    fn settings(&self) -> Result<Settings> {
        Ok(Settings { is_unattended: self.is_unattended, ..self.flags.settings()? })
    }
}

pub fn namespace_name(name: &str) -> Result<String, String> {
    let fault = "a namespace's name has at most 63 lower-case letters, digits and inner dashes";
    if is_dns_label(name) { Ok(name.to_owned()) } else { Err(fault.to_owned()) }
}
