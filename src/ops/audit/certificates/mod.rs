//! Certificates near their end, and CAs that have lost their namespace or the other way round.

mod holders;
mod trust;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use self::trust::TrustInputs;
use super::report::{AuditReport, Risk};
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::{TillerWorkload, verifies_clients};
use crate::cluster::{Query, kinds, label, name_of, namespace_of};
use crate::json::items;
use crate::ledger::client::{LedgerClient, Listing};
use crate::ledger::namespace::{KIND_LABEL, NAMESPACE_LABEL, NamespaceId, UID_LABEL};
use crate::ledger::record::Record;
use crate::ledger::resource::ClientCertificate;
use crate::names::{LISTEN_LABEL, STORED_SELECTOR, SYSTEM_NAMESPACE, TLS_SECRET};
use crate::ops::access::ledger::LedgerRoute;
use crate::pki::{Certificate, Lineage};
use crate::policy::is_token_mount;
use crate::server::secret;
use crate::text::{explain, shell_word};

const SIGNER_LOG: &str = "tillerguard should have renewed it; see why not: kubectl -n tillerguard-system logs \
                          deployment/tillerguard --all-containers";

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let cluster = &snapshot.cluster;
    let named = format!("metadata.name={TLS_SECRET}");
    let tiller_secrets = cluster.list(Query { fields: &named, ..kinds::SECRET.all_in(snapshot.scope()) }).await;
    let are_listed = tiller_secrets.is_ok();
    let tiller_secrets = report.known("Tillers' certificates", tiller_secrets).unwrap_or_default();
    for found in &snapshot.tillers {
        if are_listed && tiller_secrets.iter().all(|secret| namespace_of(secret) != found.namespace()) {
            report.findings.extend(trust::missing(cluster, found, Timestamp::now()).await);
        }
    }
    report
        .findings
        .extend(tiller_secrets.iter().filter_map(|secret| ending(secret, |file| file == "tls.crt", SIGNER_LOG)));

    let own = own_certificates(snapshot).await;
    let own = report.known("Tillers' own certificates", own);
    report.findings.extend(own.into_iter().flatten());

    let ours = cluster.list(kinds::SECRET.all_in(SYSTEM_NAMESPACE).labelled(STORED_SELECTOR)).await;
    let mut ours = report.known("tillerguard's CAs", ours);
    if let Some(ours) = &mut ours {
        ours.retain(|secret| snapshot.scope().include(label(secret, NAMESPACE_LABEL)));
        report.findings.extend(authorities(snapshot, ours, &tiller_secrets));
    }
    let listed = listing(snapshot).await;
    let (records, unreadable) =
        report.known("client certificates", listed).map(|listed| (listed.records, listed.unreadable)).unzip();
    let unreadable = unreadable.unwrap_or_default();
    report.unknown.extend(unreadable.iter().map(|record| format!("client certificates: {}", record.fault)));
    report.findings.extend(records.iter().flat_map(|records| ending_clients(records)));
    let certificates: Vec<ClientCertificate> = match &records {
        Some(records) => records.iter().cloned().map(Into::into).collect(),
        // A namespace's admin can't read the records, but the signer lists them.
        None => LedgerRoute::Signer.list(cluster, snapshot.scope(), |_| ()).await.unwrap_or_default(),
    };
    for stored in &tiller_secrets {
        let namespace = namespace_of(stored);
        let has_every_record = unreadable.iter().all(|record| record.label(NAMESPACE_LABEL) != namespace);
        let whole = ours.as_deref().zip(records.as_deref()).filter(|_| has_every_record);
        let trust_inputs = trust_inputs(snapshot, namespace, whole, &certificates);
        report.findings.extend(trust::check(stored, &trust_inputs, Timestamp::now()));
    }
    let holders = holders::without_right(cluster, &certificates, &snapshot.tillers).await;
    let holders = report.known("who may log in", holders);
    report.findings.extend(holders.into_iter().flatten());
    report.findings.extend(open_ports(snapshot));
}

fn trust_inputs<'a>(
    snapshot: &'a AuditSnapshot,
    namespace: &str,
    stored: Option<(&[Value], &[Record])>,
    certificates: &[ClientCertificate],
) -> TrustInputs<'a> {
    let authorities = stored.and_then(|(ours, records)| {
        let name =
            NamespaceId { name: namespace.into(), uid: snapshot.namespace(namespace)?.uid.clone() }.secret_name();
        let own = serde_json::from_value(ours.iter().find(|secret| name_of(secret) == name)?.clone()).ok()?;
        let records = records.iter().filter(|record| record.namespace.name == namespace).cloned().collect();
        Some((Lineage::from_files(&secret::files(&own)).ok()?, records))
    });
    let revoked = certificates.iter().filter(|found| found.namespace() == namespace && found.status.revoked);
    TrustInputs {
        revoked: revoked.map(|found| found.status.clone()).collect(),
        authorities,
        tillers: snapshot.tillers.iter().filter(|found| found.namespace() == namespace).collect(),
    }
}

/// Someone chose this, so it is a note: there, a certificate is all that a client needs.
fn open_ports(snapshot: &AuditSnapshot) -> impl Iterator<Item = Risk> {
    let homes: BTreeSet<&str> = snapshot.tillers.iter().map(TillerWorkload::namespace).collect();
    let is_open = |name: &&str| snapshot.namespace(name).is_some_and(|found| found.settings.listens_on_network);
    homes.into_iter().filter(is_open).map(|name| {
        let message = "with listen=network, a certificate opens Tiller from any pod, with no right to port-forward";
        let fix = format!("if no client in the cluster needs that: kubectl label namespace {name} {LISTEN_LABEL}-");
        Risk::note("listen-network", format!("Namespace {name}"), message, fix)
    })
}

/// In the last 14 days, or the last seventh of a short life. Our own renewals come before either.
fn is_near_end(lifetime: Duration, end: Timestamp) -> bool {
    let margin = Duration::from_hours(14 * 24).min(lifetime / 7);
    end <= Timestamp::now() + margin
}

fn ending(stored: &Value, is_wanted: impl Fn(&str) -> bool, fix: &str) -> Option<Risk> {
    let files = secret::files(&serde_json::from_value::<Secret>(stored.clone()).ok()?);
    let certificates = files
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .filter_map(|(name, pem)| Some((name, Certificate::from_pem(pem).ok()?)));
    let (file, certificate) = certificates
        .filter(|(_, found)| is_near_end(found.lifetime(), found.not_after))
        .min_by_key(|(_, found)| found.not_after)?;
    let verb = if certificate.not_after < Timestamp::now() { "ended" } else { "ends" };
    let object = format!("Secret {}/{}", namespace_of(stored), name_of(stored));
    Some(Risk::warning("certificate-ending", object, format!("{file} {verb} at {}", certificate.not_after), fix))
}

/// An old CA beside its successor ends as planned, so only the newest counts.
fn ending_authority(stored: &Value) -> Option<Risk> {
    let files = secret::files(&serde_json::from_value::<Secret>(stored.clone()).ok()?);
    let object = format!("Secret {SYSTEM_NAMESPACE}/{}", name_of(stored));
    match Lineage::from_files(&files) {
        Ok(lineage) => {
            let authorities = [lineage.server_issuer(), lineage.client_issuer()];
            let start = authorities.iter().map(|authority| authority.certificate.not_before).max()?;
            if Timestamp::now() < start {
                let message = format!("the CA is not valid before {start}, so Helm refuses it. A clock has been wrong");
                let namespace = shell_word(label(stored, NAMESPACE_LABEL));
                let fix = format!("once the clocks are right: tillerguard ca rotate -n {namespace} --revoke-all");
                return Some(Risk::error("ca-not-yet-valid", object, message, fix));
            }
            let newest =
                lineage.server_authorities().pop().filter(|newest| is_near_end(newest.lifetime(), newest.not_after))?;
            Some(Risk::warning(
                "certificate-ending",
                object,
                format!("the CA ends at {}", newest.not_after),
                SIGNER_LOG,
            ))
        }
        Err(error) => {
            let fix = format!("tillerguard ca import -n {} --backup FILE", shell_word(label(stored, NAMESPACE_LABEL)));
            Some(Risk::error("ca-gone", object, format!("the CA can't be used: {}", explain(&error)), fix))
        }
    }
}

/// Those in the Secrets that a Tiller mounts when it verifies clients by itself.
async fn own_certificates(snapshot: &AuditSnapshot) -> Result<Vec<Risk>> {
    let mut names = BTreeSet::new();
    for found in &snapshot.tillers {
        let tillers = found.tillers();
        let verifying = tillers.iter().filter(|tiller| verifies_clients(tiller));
        let mounts = verifying.flat_map(|tiller| items(&tiller.slot.container(found.template())["volumeMounts"]));
        for mount in mounts.filter(|mount| !is_token_mount(*mount)) {
            let volume =
                items(&found.template()["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let name =
                volume.and_then(|volume| volume["secret"]["secretName"].as_str()).filter(|name| *name != TLS_SECRET);
            names.extend(name.map(|name| (found.namespace(), name)));
        }
    }
    let fix = "renew it and restart Tiller, or remove Tiller's own TLS settings so that tillerguard's take over";
    let mut risks = Vec::new();
    for (namespace, name) in names {
        risks.extend(
            snapshot
                .cluster
                .get(kinds::SECRET, namespace, name)
                .await?
                .and_then(|secret| ending(&secret, |_| true, fix)),
        );
    }
    Ok(risks)
}

fn authorities(snapshot: &AuditSnapshot, ours: &[Value], tiller_secrets: &[Value]) -> Vec<Risk> {
    let is_attached = |ca: &Value| {
        snapshot.namespace(label(ca, NAMESPACE_LABEL)).is_some_and(|found| found.uid == label(ca, UID_LABEL))
    };
    let mut risks = Vec::new();
    let mut attached = BTreeSet::new();
    for secret in ours {
        if label(secret, KIND_LABEL) != "ca" {
            risks.extend(ending(secret, |file| file == "tls.crt", SIGNER_LOG));
        } else if is_attached(secret) {
            attached.insert(label(secret, NAMESPACE_LABEL));
            risks.extend(ending_authority(secret));
        } else if snapshot.namespaces.is_some() {
            let (namespace, name) = (shell_word(label(secret, NAMESPACE_LABEL)), name_of(secret));
            let message = format!(
                "this is the CA of an earlier namespace {namespace}, which was deleted or restored from a backup"
            );
            let fix = format!(
                "to reattach it: tillerguard ca import -n {namespace} --secret {SYSTEM_NAMESPACE}/{name}; to discard \
                 it: kubectl -n {SYSTEM_NAMESPACE} delete secret {name}"
            );
            risks.push(Risk::warning("orphaned-ca", format!("Secret {SYSTEM_NAMESPACE}/{name}"), message, fix));
        }
    }
    let originals = tiller_secrets.iter().filter(|stored| trust::copied_from(stored).is_none());
    for namespace in
        originals.map(namespace_of).filter(|name| snapshot.namespaces.is_some() && !attached.contains(name))
    {
        let message = "its CA is gone, so nobody can log in and nothing is renewed";
        let fix = format!(
            "restore it with tillerguard ca import -n {namespace}, or start afresh with tillerguard ca rotate -n \
             {namespace}"
        );
        risks.push(Risk::error("ca-gone", format!("Secret {namespace}/{TLS_SECRET}"), message, fix));
    }
    risks
}

/// The records of the snapshot's namespaces, without those of certificates that have ended.
async fn listing(snapshot: &AuditSnapshot) -> Result<Listing> {
    let is_audited = |name: &str, uid: &str| snapshot.namespace(name).is_some_and(|found| found.uid == uid);
    let mut listing = LedgerClient::new(&snapshot.cluster).listing("").await?;
    listing.records.retain(|Record { namespace, not_after, .. }| {
        is_audited(&namespace.name, &namespace.uid) && Timestamp::now() <= *not_after
    });
    listing.unreadable.retain(|record| is_audited(record.label(NAMESPACE_LABEL), record.label(UID_LABEL)));
    Ok(listing)
}

/// People whose last certificate is about to end.
fn ending_clients(records: &[Record]) -> Vec<Risk> {
    let mut latest: BTreeMap<(&str, &str), (Timestamp, Timestamp)> = BTreeMap::new();
    for record in records.iter().filter(|record| record.revoked.is_none() && !record.certificate.is_empty()) {
        let span = latest.entry((&record.namespace.name, &record.username)).or_default();
        *span = (record.not_after, record.issued).max(*span);
    }
    let ending = latest.into_iter().filter(|(_, (end, start))| {
        Timestamp::now() < *end && is_near_end(end.duration_since(*start).unsigned_abs(), *end)
    });
    let risks = ending.map(|((namespace, user), (end, _))| {
        let (message, fix) = (
            format!("the last certificate of {user} ends at {end}"),
            format!("as that user: tillerguard login -n {namespace}"),
        );
        Risk::warning("certificate-ending", format!("Namespace {namespace}"), message, fix)
    });
    risks.collect()
}
