//! The API server, as the proxies of one run share it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Response, StatusCode};
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::request::{Parameters, Resource};
use super::{status, unanswered};
use crate::cluster::{Cluster, refusal_code};
use crate::json::{items, text};
use crate::pki::{Authority, Profile, Usage};
use crate::server::CertificateSlot;
use crate::survey::conversion::Converter;

/// These count as the API server's own when the user may not list `APIService` objects.
const BUILT_IN_GROUPS: &[&str] = &[
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "extensions",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

pub struct Upstream {
    pub cluster: Cluster,
    pub converter: Converter,
    pub(super) minor_version: u32,
    pub(super) certificate: Arc<CertificateSlot>,
    pub(super) authority: String,
    /// Each group and version that the API server serves itself. `None` if the user may not ask.
    local_versions: Option<BTreeSet<(String, String)>>,
    /// Each Helm and each post-renderer asks for the same megabytes.
    discovered: Mutex<HashMap<String, Response<Bytes>>>,
}

impl Upstream {
    pub async fn new(cluster: &Cluster, converter: Converter, minor_version: u32) -> Result<Self> {
        let (profile, now) = (Profile::default(), Timestamp::now());
        let authority = Authority::generate("rehearsal", &profile, now)?;
        let identity =
            authority.new_identity("proxy", Usage::Server { names: &["127.0.0.1".into()] }, &profile, now)?;
        Ok(Self {
            cluster: cluster.clone(),
            converter,
            minor_version,
            certificate: CertificateSlot::new(&identity)?,
            authority: authority.certificate.pem(),
            local_versions: local_versions(cluster).await?,
            discovered: Mutex::default(),
        })
    }

    /// An aggregated API server may ignore `dryRun`, and so really write.
    pub(super) fn honours_dry_run(&self, resource: &Resource) -> bool {
        let version = resource.api_version.rsplit('/').next().unwrap_or_default();
        match &self.local_versions {
            Some(local) => local.contains(&(resource.group().to_owned(), version.to_owned())),
            None => BUILT_IN_GROUPS.contains(&resource.group()),
        }
    }

    pub(super) async fn discover(&self, path: &str, query: &Parameters, headers: HeaderMap) -> Result<Response<Bytes>> {
        let key = format!("{path} {query:?} {headers:?}");
        if let Some(known) = self.discovered.lock().await.get(&key) {
            return Ok(known.clone());
        }
        if self.is_down(path) {
            return Ok(status(StatusCode::SERVICE_UNAVAILABLE, "this aggregated API does not answer"));
        }
        let reply = unanswered::ask(&self.cluster, &Method::GET, path, query, headers, Bytes::new()).await?;
        if reply.status().is_success() {
            self.discovered.lock().await.insert(key, reply.clone());
        }
        Ok(reply)
    }

    /// Many clusters have an aggregated API that is down for good, and a real upgrade does without it too.
    fn is_down(&self, discovery_path: &str) -> bool {
        discovery_path.strip_prefix("/apis/").is_some_and(|api_version| {
            let resource = Resource { api_version: api_version.to_owned(), ..Resource::default() };
            self.converter.served().is_silent(api_version) && !self.honours_dry_run(&resource)
        })
    }
}

async fn local_versions(cluster: &Cluster) -> Result<Option<BTreeSet<(String, String)>>> {
    let services = match cluster.get_path("/apis/apiregistration.k8s.io/v1/apiservices").await {
        Err(error) if refusal_code(&error) == Some(403) => return Ok(None),
        listed => listed.context("could not ask the API server which groups it serves itself")?,
    };
    let local =
        items(&services["items"]).iter().map(|service| &service["spec"]).filter(|spec| spec["service"].is_null());
    Ok(Some(local.map(|spec| (text(&spec["group"]).to_owned(), text(&spec["version"]).to_owned())).collect()))
}
