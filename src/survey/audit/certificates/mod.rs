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
use super::report::{AuditReport, Check};
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::{TillerWorkload, verifies_clients};
use crate::cluster::objects::reference;
use crate::cluster::{Query, kinds, label, name_of, namespace_of};
use crate::concurrent;
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::json::items;
use crate::ledger::client::{LedgerClient, Listing};
use crate::ledger::namespace::{KIND_LABEL, NAMESPACE_LABEL, NamespaceId, UID_LABEL};
use crate::ledger::record::Record;
use crate::ledger::resource::ClientCertificate;
use crate::ledger::route::LedgerRoute;
use crate::names::{LISTEN_LABEL, STORED_SELECTOR, SYSTEM_NAMESPACE, TLS_SECRET};
use crate::pki::{Certificate, Lineage};
use crate::policy::is_token_mount;
use crate::server::secret;
use crate::text::explain;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let (cluster, mut findings) = (&snapshot.cluster, Vec::new());
    let named = format!("metadata.name={TLS_SECRET}");
    let tiller_secrets = cluster.list(Query { fields: &named, ..kinds::SECRET.all_in(snapshot.scope()) }).await;
    let are_listed = tiller_secrets.is_ok();
    let tiller_secrets = report.known("Tillers' certificates", tiller_secrets).unwrap_or_default();
    for found in &snapshot.tillers {
        if are_listed && tiller_secrets.iter().all(|secret| namespace_of(secret) != found.namespace()) {
            findings.extend(trust::missing(cluster, found, Timestamp::now()).await);
        }
    }
    findings.extend(tiller_secrets.iter().filter_map(unrenewed));
    findings.extend(report.known("Tillers' own certificates", own_certificates(snapshot).await).unwrap_or_default());

    let ours = cluster.list(kinds::SECRET.all_in(SYSTEM_NAMESPACE).labelled(STORED_SELECTOR)).await;
    let mut ours = report.known("tillerguard's CAs", ours);
    if let Some(ours) = &mut ours {
        ours.retain(|secret| snapshot.scope().include(label(secret, NAMESPACE_LABEL)));
        findings.extend(authorities(snapshot, ours, &tiller_secrets));
    }
    let listed = listing(snapshot).await;
    let (records, unreadable) =
        report.known("client certificates", listed).map(|listed| (listed.records, listed.unreadable)).unzip();
    let unreadable = unreadable.unwrap_or_default();
    report.unknown.extend(unreadable.iter().map(|record| format!("client certificates: {}", record.fault)));
    findings.extend(records.iter().flat_map(|records| ending_clients(records)));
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
        findings.extend(trust::check(stored, &trust_inputs, Timestamp::now()));
        report.record(Check::SecretFollowsCa, namespace, trust_inputs.has_signed(stored));
    }
    let holders = holders::without_right(cluster, &certificates, &snapshot.tillers).await;
    findings.extend(report.known("who may log in", holders).unwrap_or_default());
    for namespace in snapshot.tillers.iter().map(TillerWorkload::namespace) {
        let is_clear = findings.iter().all(|finding| finding.tiller_namespace != namespace);
        report.record(Check::CertificatesAreSound, namespace, is_clear);
    }
    report.findings.extend(findings.into_iter().chain(open_ports(snapshot)));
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
fn open_ports(snapshot: &AuditSnapshot) -> impl Iterator<Item = Finding> {
    let homes: BTreeSet<&str> = snapshot.tillers.iter().map(TillerWorkload::namespace).collect();
    let is_open = |name: &&str| snapshot.namespace(name).is_some_and(|found| found.settings.listens_on_network);
    homes.into_iter().filter(is_open).map(|name| {
        let message = "with listen=network, a certificate opens Tiller from any pod, with no right to port-forward";
        let fix =
            Fix::after("if no client in the cluster needs that", Command::label_namespace(name, LISTEN_LABEL, None));
        Finding::note(Rule::ListenNetwork, ObjectRef::namespace(name), message, fix)
    })
}

/// Whether it is in its last 14 days, or the last seventh of a short life. Our renewals come before either.
fn is_near_end(lifetime: Duration, end: Timestamp) -> bool {
    let margin = Duration::from_hours(14 * 24).min(lifetime / 7);
    end <= Timestamp::now() + margin
}

fn read_the_signers_log() -> Fix {
    let logs = Command::kubectl_in(SYSTEM_NAMESPACE, "logs deployment/tillerguard --all-containers");
    Fix::after("tillerguard should have renewed it; see why not", logs)
}

/// Reports a certificate that we renew, if it is near its end all the same.
fn unrenewed(stored: &Value) -> Option<Finding> {
    ending(stored, |file| file == "tls.crt", read_the_signers_log())
}

fn ending(stored: &Value, is_wanted: impl Fn(&str) -> bool, fix: impl Into<Fix>) -> Option<Finding> {
    let files = secret::files(&serde_json::from_value::<Secret>(stored.clone()).ok()?);
    let certificates = files
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .filter_map(|(name, pem)| Some((name, Certificate::from_pem(pem).ok()?)));
    let (file, certificate) = certificates
        .filter(|(_, found)| is_near_end(found.lifetime(), found.not_after))
        .min_by_key(|(_, found)| found.not_after)?;
    let verb = if certificate.not_after < Timestamp::now() { "ended" } else { "ends" };
    let object = reference(kinds::SECRET, stored);
    Some(Finding::warning(Rule::CertificateEnding, object, format!("{file} {verb} at {}", certificate.not_after), fix))
}

/// An old CA beside its successor ends as planned, so only the newest counts.
fn ending_authority(stored: &Value) -> Option<Finding> {
    let files = secret::files(&serde_json::from_value::<Secret>(stored.clone()).ok()?);
    let (object, namespace) = (reference(kinds::SECRET, stored), label(stored, NAMESPACE_LABEL));
    match Lineage::from_files(&files) {
        Ok(lineage) => {
            let authorities = [lineage.server_issuer(), lineage.client_issuer()];
            let start = authorities.iter().map(|authority| authority.certificate.not_before).max()?;
            if Timestamp::now() < start {
                let message = format!("the CA is not valid before {start}, so Helm refuses it. A clock has been wrong");
                let rotate = Command::ours_in(namespace, "ca rotate").words("--revoke-all");
                let fix = Fix::after("once the clocks are right", rotate);
                return Some(Finding::error(Rule::CaNotYetValid, object, message, fix));
            }
            let newest =
                lineage.server_authorities().pop().filter(|newest| is_near_end(newest.lifetime(), newest.not_after))?;
            Some(Finding::warning(
                Rule::CertificateEnding,
                object,
                format!("the CA ends at {}", newest.not_after),
                read_the_signers_log(),
            ))
        }
        Err(error) => {
            let fix =
                Fix::noting(Command::ours_in(namespace, "ca import").words("--backup FILE"), "a file from ca export");
            Some(Finding::error(Rule::CaGone, object, format!("the CA can't be used: {}", explain(&error)), fix))
        }
    }
}

/// Checks the certificates that a Tiller mounts when it verifies clients by itself.
async fn own_certificates(snapshot: &AuditSnapshot) -> Result<Vec<Finding>> {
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
    let check = async |(namespace, name): (&str, &str)| {
        Ok(snapshot
            .cluster
            .get(kinds::SECRET, namespace, name)
            .await?
            .and_then(|secret| ending(&secret, |_| true, fix)))
    };
    Ok(concurrent::all(names, check).await?.into_iter().flatten().collect())
}

fn authorities(snapshot: &AuditSnapshot, ours: &[Value], tiller_secrets: &[Value]) -> Vec<Finding> {
    let is_attached = |ca: &Value| {
        snapshot.namespace(label(ca, NAMESPACE_LABEL)).is_some_and(|found| found.uid == label(ca, UID_LABEL))
    };
    let mut findings = Vec::new();
    let mut attached = BTreeSet::new();
    for secret in ours {
        if label(secret, KIND_LABEL) != "ca" {
            findings.extend(unrenewed(secret));
        } else if is_attached(secret) {
            attached.insert(label(secret, NAMESPACE_LABEL));
            findings.extend(ending_authority(secret).map(|finding| finding.against(label(secret, NAMESPACE_LABEL))));
        } else if snapshot.namespaces.is_some() {
            let (namespace, name) = (label(secret, NAMESPACE_LABEL), name_of(secret));
            let message = format!(
                "this is the CA of an earlier namespace {namespace}, which was deleted or restored from a backup"
            );
            let import =
                Command::ours_in(namespace, "ca import").words("--secret").arg(format!("{SYSTEM_NAMESPACE}/{name}"));
            let discard = Command::kubectl_in(SYSTEM_NAMESPACE, "delete secret").arg(name);
            let fix = format!("to reattach it: {import}; to discard it: {discard}");
            findings.push(Finding::warning(Rule::OrphanedCa, reference(kinds::SECRET, secret), message, fix));
        }
    }
    let originals = tiller_secrets.iter().filter(|stored| trust::copied_from(stored).is_none());
    for namespace in
        originals.map(namespace_of).filter(|name| snapshot.namespaces.is_some() && !attached.contains(name))
    {
        let message = "its CA is gone, so nobody can log in and nothing is renewed";
        let [import, rotate] = ["ca import", "ca rotate"].map(|words| Command::ours_in(namespace, words));
        let fix = format!("restore it with {}, or start afresh with {rotate}", import.words("--backup FILE"));
        findings.push(Finding::error(Rule::CaGone, ObjectRef::new("Secret", namespace, TLS_SECRET), message, fix));
    }
    findings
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
fn ending_clients(records: &[Record]) -> Vec<Finding> {
    let mut latest: BTreeMap<(&str, &str), (Timestamp, Timestamp)> = BTreeMap::new();
    for record in records.iter().filter(|record| record.revoked.is_none() && !record.certificate.is_empty()) {
        let span = latest.entry((&record.namespace.name, &record.username)).or_default();
        *span = (record.not_after, record.issued).max(*span);
    }
    let ending = latest.into_iter().filter(|(_, (end, start))| {
        Timestamp::now() < *end && is_near_end(end.duration_since(*start).unsigned_abs(), *end)
    });
    let findings = ending.map(|((namespace, user), (end, _))| {
        let message = format!("the last certificate of {user} ends at {end}");
        let fix = Fix::after("as that user", Command::login(namespace).without_identity());
        Finding::warning(Rule::CertificateEnding, ObjectRef::namespace(namespace), message, fix)
    });
    findings.collect()
}
