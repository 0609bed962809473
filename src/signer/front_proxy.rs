//! Who is asking. The API server says so in headers, which count only on its own mutual TLS connection.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::{HeaderMap, StatusCode};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use percent_encoding::percent_decode_str;
use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::UnixTime;
use rustls::server::WebPkiClientVerifier;

use crate::names::CLUSTER_TRUST;
use crate::pki::Certificate;
use crate::server::Refusal;
use crate::server::{Mirror, Peer, named};
use crate::text::explain;

/// A person or ServiceAccount whom the API server has authenticated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// As a certificate's record knows them.
    pub fn recorded(name: &str, groups: &[String]) -> Self {
        Self { name: name.to_owned(), groups: groups.to_vec(), ..Self::default() }
    }
}

#[derive(Clone)]
pub enum FrontProxy {
    Fixed(Arc<Trust>),
    Watched(Mirror<Result<Arc<Trust>, String>>),
}

#[derive(PartialEq)]
pub struct Trust {
    authorities: Vec<Certificate>,
    /// The common names that the front proxy's certificate may have. Empty allows any.
    allowed_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub fn watch(client: &Client) -> Self {
        let api = Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
        Self::Watched(Mirror::spawn("front-proxy", api, named(CLUSTER_TRUST), |config_map| {
            let trust = Trust::read(config_map).map(Arc::new).map_err(|error| explain(&error));
            Some(
                trust.inspect_err(|error| tracing::error!(error, "ConfigMap kube-system/{CLUSTER_TRUST} is of no use")),
            )
        }))
    }

    /// Trusts one front proxy, with the headers that clusters use by convention.
    pub fn fixed(authority: Certificate, allowed_name: &str) -> Self {
        Self::Fixed(Arc::new(Trust {
            authorities: vec![authority],
            allowed_names: vec![allowed_name.into()],
            username_headers: vec!["X-Remote-User".into()],
            uid_headers: vec!["X-Remote-Uid".into()],
            group_headers: vec!["X-Remote-Group".into()],
            extra_prefixes: vec!["X-Remote-Extra-".into()],
        }))
    }

    pub async fn synced(&self) {
        if let Self::Watched(mirror) = self {
            mirror.synced().await;
        }
    }

    pub fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<User, Refusal> {
        let trust = match self {
            Self::Fixed(trust) => Ok(trust.clone()),
            Self::Watched(mirror) => mirror
                .read(|all| all.values().next().cloned())
                .flatten()
                .unwrap_or_else(|| Err("it can't be read".into())),
        };
        let trust = trust.map_err(|error| unauthorized(&format!("ConfigMap kube-system/{CLUSTER_TRUST}: {error}")))?;
        trust.verify(peer)?;
        trust.user(headers)
    }
}

impl Trust {
    fn read(config_map: &ConfigMap) -> Result<Self> {
        let value = |key: &str| {
            config_map.data.as_ref()?.get(&format!("requestheader-{key}")).filter(|value| !value.is_empty())
        };
        let list = |key: &str| -> Result<Vec<String>> {
            let parsed: Option<Vec<String>> = serde_json::from_str(value(key).map_or("null", String::as_str))
                .with_context(|| format!("requestheader-{key} is not a JSON list"))?;
            Ok(parsed.unwrap_or_default())
        };
        // Never `client-ca-file`: that CA signs every user's login.
        let authorities = value("client-ca-file").context("the API server has no --requestheader-client-ca-file")?;
        Ok(Self {
            authorities: Certificate::all_from_pem(authorities)?,
            allowed_names: list("allowed-names")?,
            username_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    fn verify(&self, peer: &Peer) -> Result<(), Refusal> {
        let (leaf, intermediates) =
            peer.0.split_first().ok_or_else(|| unauthorized("there is no client certificate"))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities.iter().map(|authority| authority.der().clone()));
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into()).build();
        let verifier = verifier.map_err(|_| unauthorized("the cluster has no usable front-proxy CA"))?;
        verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).map_err(|error| {
            unauthorized(&format!("the client certificate is not from the front-proxy CA: {error}"))
        })?;
        let name = Certificate::from_der(leaf.to_vec()).ok().and_then(|leaf| leaf.common_name());
        if self.allowed_names.is_empty() || name.is_some_and(|name| self.allowed_names.contains(&name)) {
            Ok(())
        } else {
            Err(unauthorized("the client certificate's name is not one that may speak for users"))
        }
    }

    fn user(&self, headers: &HeaderMap) -> Result<User, Refusal> {
        let values = |name: &str| -> Result<Vec<String>, Refusal> {
            let texts = headers.get_all(name).iter().map(|value| String::from_utf8(value.as_bytes().to_vec()));
            texts.collect::<Result<_, _>>().map_err(|_| unauthorized("an identity header is not UTF-8"))
        };
        let all = |names: &[String]| names.iter().map(|name| values(name)).collect::<Result<Vec<_>, _>>();
        let first = |names: &[String]| all(names).map(|found| found.into_iter().find(|values| !values.is_empty()));

        let name = match first(&self.username_headers)?.as_deref() {
            Some([name]) if !name.is_empty() && name != "system:anonymous" => name.clone(),
            _ => return Err(unauthorized("the request must name exactly one user")),
        };
        let mut extra: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for prefix in &self.extra_prefixes {
            for header in headers.keys() {
                if let Some(key) = header.as_str().strip_prefix(&prefix.to_ascii_lowercase()) {
                    let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
                    extra.entry(key).or_default().extend(values(header.as_str())?);
                }
            }
        }
        let uid = first(&self.uid_headers)?.and_then(|values| values.into_iter().next());
        Ok(User { name, uid, groups: all(&self.group_headers)?.concat(), extra })
    }
}

fn unauthorized(reason: &str) -> Refusal {
    let message = format!("the signer can't tell who is asking: {reason}. Ask through the API server, with kubectl");
    Refusal::new(StatusCode::UNAUTHORIZED, message)
}
