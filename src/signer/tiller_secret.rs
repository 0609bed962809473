//! Secret `tillerguard-tls`: what it should hold, and making it so.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};

use super::cluster::Cluster;
use super::events::{self, Notice};
use super::issue::Backend;
use crate::names::{PRODUCT, TLS_SECRET};
use crate::pki::{Identity, Lineage, Usage, bundle};
use crate::server::secret::{self, Files};

/// Returns when Tiller's certificate is next due for renewal.
pub async fn reconcile(cluster: &Cluster, namespace: &str, lineage: &Lineage) -> Result<Timestamp> {
    let api = Api::<Secret>::namespaced(cluster.client.clone(), namespace);
    let describe = || format!("could not keep Secret {namespace}/{TLS_SECRET}");
    let existing = api.get_opt(TLS_SECRET).await.with_context(describe)?;
    let (profile, now) = (cluster.profile(), Timestamp::now());
    let names = profile.tiller_names(namespace);
    let issuer = lineage.server_issuer();

    let held =
        existing.as_ref().map(|held| Identity::from_pem(secret::file(held, "tls.crt"), secret::file(held, "tls.key")));
    let ours =
        held.and_then(Result::ok).filter(|held| held.serves(&names, [&issuer.certificate], held.certificate.not_after));
    // Renewing gains nothing once the certificate ends with its CA.
    let due = |identity: &Identity| match identity.certificate.not_after {
        end if end < issuer.certificate.not_after => end - profile.renew_before,
        end => end,
    };
    let identity = match &ours {
        Some(held) if now < due(held) => held.clone(),
        _ => issuer.new_identity("tiller", Usage::Server { names: &names }, profile, now)?,
    };
    let trust = bundle(lineage.client_authorities());
    let data = Some(secret::data(files(&identity, &trust)));

    match existing {
        Some(existing) if existing.data == data => {}
        Some(existing) => {
            let was_edited = ours.is_none_or(|held| secret::files(&existing) != files(&held, &trust));
            let version = existing.resource_version().unwrap_or_default();
            let written = api
                .replace(TLS_SECRET, &PostParams::default(), &Secret { data, ..existing })
                .await
                .with_context(describe)?;
            let (reason, message) = if was_edited {
                ("EditOverwritten", "This Secret is written by tillerguard, which has undone a change to it")
            } else {
                ("Renewed", "Tiller's certificate was renewed")
            };
            tracing::info!(namespace, reason, "rewrote Tiller's Secret");
            let about = events::reference("Secret", namespace, TLS_SECRET, written.uid());
            events::publish(
                &cluster.client,
                Notice { about, is_warning: was_edited, reason, message, occurrence: &version },
            )
            .await;
        }
        None => {
            // RBAC can limit an apply to one name, which it can't do for a create.
            let secret = Secret { metadata: secret::stored(TLS_SECRET, &[]), data, ..Secret::default() };
            api.patch(TLS_SECRET, &PatchParams::apply(PRODUCT).force(), &Patch::Apply(&secret))
                .await
                .with_context(describe)?;
            tracing::info!(namespace, "wrote Tiller's Secret");
        }
    }
    Ok(due(&identity))
}

fn files(identity: &Identity, trust: &str) -> Files {
    [("tls.crt", identity.certificate.pem().as_str()), ("tls.key", &identity.key_pem), ("ca.crt", trust)]
        .map(|(name, text)| (name.to_owned(), text.into()))
        .into()
}
