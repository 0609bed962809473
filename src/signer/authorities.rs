//! The Secrets in our namespace that hold each namespace's CA.

use anyhow::{Context, Result};
use axum::http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::PostParams;
use kube::{Api, Client};

use super::status::Refusal;
use crate::names::{SYSTEM_NAMESPACE, TLS_SECRET};
use crate::pki::{Lineage, Profile};
use crate::server::secret;

pub const KIND_LABEL: &str = "tillerguard.dev/kind";
pub const NAMESPACE_LABEL: &str = "tillerguard.dev/namespace";
pub const UID_LABEL: &str = "tillerguard.dev/namespace-uid";

/// A namespace that is deleted and made again may have new owners, so it counts as another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceId {
    pub name: String,
    pub uid: String,
}

impl NamespaceId {
    /// `None` when the namespace is gone or going.
    pub async fn find(client: &Client, name: &str) -> Result<Option<Self>> {
        let found = Api::<Namespace>::all(client.clone()).get_metadata_opt(name).await;
        let found = found.with_context(|| format!("could not read Namespace {name}"))?;
        let metadata =
            found.map(|namespace| namespace.metadata).filter(|metadata| metadata.deletion_timestamp.is_none());
        Ok(metadata.and_then(|metadata| Some(Self { name: name.to_owned(), uid: metadata.uid? })))
    }

    pub fn labels(&self) -> [(&str, &str); 2] {
        [(NAMESPACE_LABEL, &self.name), (UID_LABEL, &self.uid)]
    }

    fn secret_name(&self) -> String {
        format!("ca.{}.{}", self.name, self.uid)
    }
}

pub struct Authorities {
    client: Client,
}

impl Authorities {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    pub async fn get(&self, namespace: &NamespaceId) -> Result<Option<Lineage>> {
        let name = namespace.secret_name();
        let stored = self.api().get_opt(&name).await;
        let stored = stored.with_context(|| format!("could not read the CA in Secret {SYSTEM_NAMESPACE}/{name}"))?;
        stored.map(|stored| Lineage::from_files(&secret::files(&stored))).transpose().with_context(|| {
            format!("the CA in Secret {SYSTEM_NAMESPACE}/{name} can't be used; restore it from a backup")
        })
    }

    /// Makes the CA on first need. Creation is atomic, so replicas that race end up with the same one.
    pub async fn get_or_create(&self, namespace: &NamespaceId, profile: &Profile) -> Result<Lineage> {
        if let Some(lineage) = self.get(namespace).await? {
            return Ok(lineage);
        }
        let tiller_secrets = Api::<Secret>::namespaced(self.client.clone(), &namespace.name);
        let tiller_secret = tiller_secrets.get_metadata_opt(TLS_SECRET).await;
        if tiller_secret.with_context(|| format!("could not read Secret {}/{TLS_SECRET}", namespace.name))?.is_none() {
            let lineage = Lineage::generate(&namespace.name, profile, Timestamp::now())?;
            let labels = [[(KIND_LABEL, "ca")].as_slice(), &namespace.labels()].concat();
            let metadata = secret::stored(&namespace.secret_name(), &labels);
            let secret = Secret { metadata, data: Some(secret::data(lineage.to_files())), ..Secret::default() };
            match self.api().create(&PostParams::default(), &secret).await {
                Ok(_) => {
                    tracing::info!(namespace = namespace.name, "made a CA");
                    return Ok(lineage);
                }
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                Err(error) => return Err(error).context(format!("could not store a CA in {SYSTEM_NAMESPACE}")),
            }
        }
        // The other replica may have written both objects since our first look.
        self.get(namespace).await?.ok_or_else(|| lost(namespace).into())
    }

    fn api(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), SYSTEM_NAMESPACE)
    }
}

fn lost(namespace: &NamespaceId) -> Refusal {
    let NamespaceId { name, .. } = namespace;
    let message = format!(
        "Secret {name}/{TLS_SECRET} exists, but its CA, Secret {SYSTEM_NAMESPACE}/{}, is gone. Nothing was replaced. \
         Restore that Secret; or delete {TLS_SECRET} and restart Tiller, after which everyone must log in again",
        namespace.secret_name()
    );
    Refusal::new(StatusCode::CONFLICT, message)
}
