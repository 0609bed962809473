//! Certificates near their end, and CAs that have lost their namespace or the other way round.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::report::{Report, Risk};
use super::survey::Survey;
use crate::cluster::{Query, kinds, label, name_of, namespace_of};
use crate::json::items;
use crate::ledger::namespace::{KIND_LABEL, NAMESPACE_LABEL, UID_LABEL};
use crate::ledger::record::{Origin, Record};
use crate::names::{SYSTEM_NAMESPACE, TLS_SECRET};
use crate::pki::{Certificate, Lineage};
use crate::policy::is_token_mount;
use crate::server::secret;
use crate::text::{explain, shell_word};

const SIGNER_LOG: &str = "tillerguard should have renewed it; see why not: kubectl -n tillerguard-system logs \
                          deployment/tillerguard --all-containers";

pub async fn check(survey: &Survey, report: &mut Report) {
    let cluster = &survey.cluster;
    let named = format!("metadata.name={TLS_SECRET}");
    let tiller_secrets = cluster.list(Query { fields: &named, ..kinds::SECRET.all_in(&survey.scope) }).await;
    let tiller_secrets = report.known("Tillers' certificates", tiller_secrets).unwrap_or_default();
    report
        .findings
        .extend(tiller_secrets.iter().filter_map(|secret| ending(secret, |file| file == "tls.crt", SIGNER_LOG)));

    let own = own_certificates(survey).await;
    let own = report.known("Tillers' own certificates", own);
    report.findings.extend(own.into_iter().flatten());

    let ours =
        cluster.list(kinds::SECRET.all_in(SYSTEM_NAMESPACE).labelled("app.kubernetes.io/managed-by=tillerguard")).await;
    if let Some(mut ours) = report.known("tillerguard's CAs", ours) {
        ours.retain(|secret| survey.scope.is_empty() || label(secret, NAMESPACE_LABEL) == survey.scope);
        report.findings.extend(authorities(survey, &ours, &tiller_secrets));
    }
    let clients = clients(survey).await;
    let clients = report.known("client certificates", clients);
    report.findings.extend(clients.into_iter().flatten());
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
async fn own_certificates(survey: &Survey) -> Result<Vec<Risk>> {
    let mut names = BTreeSet::new();
    for found in &survey.tillers {
        let tillers = found.tillers();
        let verifying = tillers
            .iter()
            .filter(|tiller| tiller.settings().is_some_and(|settings| settings.verifies_clients == Some(true)));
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
            survey.cluster.get(kinds::SECRET, namespace, name).await?.and_then(|secret| ending(&secret, |_| true, fix)),
        );
    }
    Ok(risks)
}

fn authorities(survey: &Survey, ours: &[Value], tiller_secrets: &[Value]) -> Vec<Risk> {
    let is_attached = |ca: &Value| {
        survey.namespace(label(ca, NAMESPACE_LABEL)).is_some_and(|found| found.uid == label(ca, UID_LABEL))
    };
    let mut risks = Vec::new();
    let mut attached = BTreeSet::new();
    for secret in ours {
        if label(secret, KIND_LABEL) != "ca" {
            risks.extend(ending(secret, |file| file == "tls.crt", SIGNER_LOG));
        } else if is_attached(secret) {
            attached.insert(label(secret, NAMESPACE_LABEL));
            risks.extend(ending_authority(secret));
        } else if survey.namespaces.is_some() {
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
    for namespace in
        tiller_secrets.iter().map(namespace_of).filter(|name| survey.namespaces.is_some() && !attached.contains(name))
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

/// People whose last certificate is about to end.
async fn clients(survey: &Survey) -> Result<Vec<Risk>> {
    let mut latest: BTreeMap<(String, String), (Timestamp, Timestamp)> = BTreeMap::new();
    let selector = format!("{KIND_LABEL}=certificate");
    let visit = |json: &str| {
        let record = Record::from_config_map(&serde_json::from_str(json)?)?;
        let is_current =
            survey.namespace(&record.namespace.name).is_some_and(|found| found.uid == record.namespace.uid);
        if is_current && record.revoked.is_none() && record.door != Origin::Import {
            let span = latest.entry((record.namespace.name, record.username)).or_default();
            *span = (record.not_after, record.issued).max(*span);
        }
        Ok(())
    };
    survey.cluster.for_each(kinds::CONFIG_MAP.all_in(SYSTEM_NAMESPACE).labelled(&selector), visit).await?;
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
    Ok(risks.collect())
}
