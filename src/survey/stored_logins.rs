//! The Secrets that `login --secret` has written, and whose certificate each holds.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::cluster::rbac::Account;
use crate::cluster::{Cluster, Namespaces, Query, annotation, kinds, name_of, namespace_of, parse};
use crate::concurrent;
use crate::pki::Certificate;
use crate::server::secret;

/// On a login's Secret, this names the namespace of the Tiller that it opens.
pub const TILLER_ANNOTATION: &str = "tillerguard.dev/tiller-namespace";
pub const ADVICE: &str = "give that client a login of its own, as examples/machine-login.yaml does";

pub struct StoredLogin {
    pub tiller_namespace: String,
    /// Its namespace and name.
    pub secret: String,
    pub username: String,
    pub serial: String,
}

impl StoredLogin {
    pub fn is_a_persons(&self) -> bool {
        Account::of_username(&self.username).is_none()
    }
}

/// Finds the logins for these namespaces' Tillers, as far as the user may read Secrets. No command depends on that.
pub async fn find(cluster: &Cluster, tiller_namespaces: &BTreeSet<&str>) -> Vec<StoredLogin> {
    let mut written = Vec::new();
    let query = Query { fields: "type=kubernetes.io/tls", ..kinds::SECRET.all_in(Namespaces::All).metadata() };
    let visit = |json: &str| {
        let found = parse(json)?;
        written.extend(tiller_namespaces.contains(annotation(&found, TILLER_ANNOTATION)).then_some(found));
        Ok(())
    };
    let _ = cluster.for_each_in(query, tiller_namespaces, visit).await;
    let read = async |found: &Value| {
        let (namespace, name) = (namespace_of(found), name_of(found));
        let stored = cluster.get(kinds::SECRET, namespace, name).await.ok().flatten();
        let stored = stored.and_then(|stored| serde_json::from_value::<Secret>(stored).ok());
        let certificate = stored.and_then(|stored| Certificate::from_pem(secret::file(&stored, "tls.crt")).ok());
        Ok(certificate.map(|certificate| StoredLogin {
            tiller_namespace: annotation(found, TILLER_ANNOTATION).to_owned(),
            secret: format!("{namespace}/{name}"),
            username: certificate.common_name().unwrap_or_default(),
            serial: certificate.serial(),
        }))
    };
    concurrent::all(&written, read).await.unwrap_or_default().into_iter().flatten().collect()
}
