//! Secret `tillerguard-tls`: what it should hold, and making it so.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};

use crate::ledger::pending_restart::PendingRestart;
use crate::ledger::record::Record;
use crate::ledger::trust;
use crate::names::{PRODUCT, TLS_SECRET};
use crate::pki::{Certificate, Identity, Lineage, Usage, bundle, earlier, fingerprint};
use crate::server::METRICS;
use crate::server::secret::{self, Files};
use crate::signer::events::{self, Notice};
use crate::signer::in_cluster::InCluster;

/// Of the files as we last wrote them. It only chooses the Event's words: the files themselves are always checked.
const CHECKSUM_ANNOTATION: &str = "tillerguard.dev/checksum";

pub enum Held {
    Secret(Box<Secret>),
    /// The Secret is missing. The value names the pods that still run on one that was lost.
    Nothing(PendingRestart),
}

/// Returns the Secret as it now is, and when Tiller's certificate is next due for renewal.
pub async fn reconcile(
    signer: &InCluster,
    namespace: &str,
    existing: Held,
    lineage: &Lineage,
    records: &[Record],
) -> Result<(Secret, Timestamp)> {
    let (settings, now) = (&signer.settings, Timestamp::now());
    let mut wanted = match &existing {
        Held::Secret(existing) => Secret::clone(existing),
        Held::Nothing(_) => Secret { metadata: secret::stored(TLS_SECRET, &[]), ..Secret::default() },
    };
    let held = secret::files(&wanted);
    let (mut files, due) = tokio::task::block_in_place(|| server_files(signer, namespace, &held, lineage, now))?;
    let trust = trust::compute(lineage, records, now)?;
    let held_trust = held.get("ca.crt").and_then(|pem| Certificate::all_from_pem(pem).ok()).unwrap_or_default();
    let is_current = trust::amounts_to(&held_trust, &trust, records, now);
    files.insert(
        "ca.crt".into(),
        bundle(if is_current && files.iter().all(|(name, file)| held.get(name) == Some(file)) {
            &held_trust
        } else {
            &trust
        })
        .into(),
    );

    wanted.labels_mut().extend(settings.secret_labels.iter().cloned());
    wanted.annotations_mut().extend(settings.secret_annotations.iter().cloned());
    let was_edited =
        wanted.annotations_mut().insert(CHECKSUM_ANNOTATION.into(), checksum(&files)) != Some(checksum(&held));
    let is_changed = files != held;
    wanted.data = Some(secret::data(files));

    let api = Api::<Secret>::namespaced(signer.client.clone(), namespace);
    let describe = || format!("could not write Secret {namespace}/{TLS_SECRET}");
    let existing = match existing {
        Held::Secret(existing) => *existing,
        Held::Nothing(restart) => {
            restart.write_to(&mut wanted);
            // RBAC can limit an apply to one name, which it can't do for a create.
            let written = api.patch(TLS_SECRET, &PatchParams::apply(PRODUCT).force(), &Patch::Apply(&wanted)).await;
            let written = written.with_context(describe)?;
            tracing::info!(namespace, "wrote Tiller's Secret");
            return Ok((written, due));
        }
    };
    if is_changed {
        let own = held.get("tls.crt").and_then(|pem| Certificate::from_pem(pem).ok());
        let keeps_its_ca = own.is_some_and(|own| lineage.server_authorities().iter().any(|ca| own.is_issued_by(ca)));
        let shuts_out = held_trust.iter().any(|held| now <= held.not_after && !trust.contains(held));
        let longest_wait = match (was_edited, shuts_out, keeps_its_ca) {
            (true, ..) | (_, true, false) => settings.short_wait(),
            (_, true, true) => settings.long_wait(),
            (_, false, _) => settings.profile.renew_before.div_f32(2.0),
        };
        PendingRestart::after_change(&existing, longest_wait, !is_current).write_to(&mut wanted);
    }
    if wanted == existing {
        return Ok((existing, due));
    }
    let written = api.replace(TLS_SECRET, &PostParams::default(), &wanted).await.with_context(describe)?;
    if is_changed {
        let about = events::reference("Secret", namespace, TLS_SECRET, written.uid());
        let notice = match () {
            () if was_edited => Notice::warning(
                about,
                "EditOverwritten",
                "tillerguard writes this Secret, and has undone a change to it",
            ),
            () if is_current => Notice::normal(about, "Renewed", "Tiller's certificate was renewed"),
            () => Notice::normal(about, "TrustChanged", "The certificates that Tiller accepts have changed"),
        };
        tracing::info!(namespace, reason = notice.reason, "rewrote Tiller's Secret");
        events::publish(
            &signer.client,
            Notice { occurrence: &existing.resource_version().unwrap_or_default(), ..notice },
        )
        .await;
    }
    Ok((written, due))
}

/// Tiller's key and certificate, which are kept while they are ours and not due; and when they will be due.
fn server_files(
    signer: &InCluster,
    namespace: &str,
    held: &Files,
    lineage: &Lineage,
    now: Timestamp,
) -> Result<(Files, Timestamp)> {
    let profile = &signer.settings.profile;
    let (names, issuer) = (profile.tiller_names(namespace), lineage.server_issuer());
    // Renewing gains nothing once the certificate ends with its CA.
    let due = |identity: &Identity| match identity.certificate.not_after {
        end if end < issuer.certificate.not_after => earlier(end, profile.renew_before),
        end => end,
    };
    let held = held
        .get("tls.crt")
        .zip(held.get("tls.key"))
        .and_then(|(certificate, key)| Identity::from_pem(certificate, key).ok());
    // Checked at its own end, so that a replica whose clock is behind does not take it for a forgery.
    let identity = match held
        .filter(|held| held.serves(&names, [&issuer.certificate], held.certificate.not_after) && now < due(held))
    {
        Some(held) => held,
        None => issuer.new_identity("tiller", Usage::Server { names: &names }, profile, now)?,
    };
    // One that we would not keep would be written again without end.
    ensure!(
        identity.serves(&names, [&issuer.certificate], identity.certificate.not_after),
        "the CA can't vouch for all of Tiller's names ({}): check --tiller-name",
        names.join(", ")
    );
    METRICS.set_end(namespace, "tiller", identity.certificate.not_after);
    let chain = bundle([&identity.certificate].into_iter().chain(issuer.chain()));
    Ok(([("tls.crt".into(), chain.into()), ("tls.key".into(), identity.key_pem.clone().into())].into(), due(&identity)))
}

fn checksum(files: &Files) -> String {
    let parts: Vec<&[u8]> = files.iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]).collect();
    hex::encode(fingerprint(&parts.join(&0)))
}
