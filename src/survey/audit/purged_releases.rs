//! Cluster-wide roles and bindings that have outlived their release. `helm delete --purge` says "deleted" also when Tiller may
//! not delete them, and whoever then makes the account that they name has their rights.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::report::{AuditReport, ONCE_UNUSED};
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::storage_of;
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::reference;
use crate::cluster::rbac::{Account, Rbac};
use crate::cluster::{Cluster, Namespaces, annotation, label, name_of, refusal_code};
use crate::finding::{Command, Finding, Fix, Rule};
use crate::json::{items, text};
use crate::names::MANAGED_BY;
use crate::release::record::Medium;
use crate::release::rights::{Permission, Scope};
use crate::store::{Outlines, StoreSnapshot};
use crate::tiller::service_account;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    // The releases of a Tiller with other storage can't be seen.
    let are_visible = snapshot.tillers.iter().all(|found| storage_of(found.template()).and_then(Medium::of).is_some());
    if !snapshot.has_every_record || !are_visible {
        return;
    }
    match leftovers(snapshot).await {
        // It takes rights on the whole cluster. The check of the accounts says so where that matters.
        Err(error) if refusal_code(&error) == Some(403) => {}
        found => {
            let findings = report.known("what purged releases have left", found);
            report.findings.extend(findings.into_iter().flatten());
        }
    }
}

async fn leftovers(snapshot: &AuditSnapshot) -> Result<Vec<Finding>> {
    let cluster = &snapshot.cluster;
    let has_had_a_tiller = !snapshot.tillers.is_empty() || !snapshot.records.is_empty();
    let writers = if has_had_a_tiller { &WRITERS[..] } else { &[] };
    let mut bindings = made_by_tiller(cluster, kinds::CLUSTER_ROLE_BINDING, writers).await?;
    let mut roles = made_by_tiller(cluster, kinds::CLUSTER_ROLE, writers).await?;
    if bindings.is_empty() && roles.is_empty() {
        return Ok(Vec::new());
    }
    let known = match snapshot.scope() {
        Namespaces::All => release_names(cluster, snapshot.records.values()).await?,
        Namespaces::One(_) if !may_make_them(snapshot).await? => return Ok(Vec::new()),
        Namespaces::One(_) => {
            release_names(cluster, &Outlines::read(cluster, Namespaces::All).await.complete()?).await?
        }
    };
    for objects in [&mut bindings, &mut roles] {
        objects.retain(|object| !known.contains(release_of(object)));
    }
    // `helm template | kubectl apply` leaves Tiller's labels and no record, and some charts set no label. There it
    // takes a binding whose accounts are gone.
    let is_certain = |object: &Value| {
        has_tillers_label(object) && !release_of(object).is_empty() && annotation(object, APPLIED).is_empty()
    };
    let (mut findings, mut is_only_bound_by_leftovers) = (Vec::new(), BTreeMap::new());
    for binding in &bindings {
        let is_left = is_certain(binding) || has_lost_its_accounts(cluster, binding).await?;
        *is_only_bound_by_leftovers.entry(text(&binding["roleRef"]["name"])).or_insert(true) &= is_left;
        findings.extend(is_left.then(|| finding(kinds::CLUSTER_ROLE_BINDING, binding)));
    }
    roles.retain(|role| is_certain(role) || is_only_bound_by_leftovers.get(name_of(role)) == Some(&true));
    findings.extend(roles.iter().map(|role| finding(kinds::CLUSTER_ROLE, role)));
    Ok(findings)
}

/// Lists the objects whose labels or field manager name Tiller, and that Helm 3 has not taken over.
async fn made_by_tiller(cluster: &Cluster, kind: Kind, writers: &[&str]) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    let visit = |json: &str| {
        let object: Value = serde_json::from_str(json)?;
        let is_tillers = has_tillers_label(&object)
            || items(&object["metadata"]["managedFields"])
                .iter()
                .any(|entry| writers.contains(&text(&entry["manager"])));
        objects.extend((is_tillers && annotation(&object, "meta.helm.sh/release-name").is_empty()).then_some(object));
        Ok(())
    };
    cluster.for_each(kind.all_in(Namespaces::All), visit).await?;
    Ok(objects)
}

/// The releases that any Helm has, or that have left with a tombstone.
async fn release_names(
    cluster: &Cluster,
    stores: impl IntoIterator<Item = &StoreSnapshot>,
) -> Result<BTreeSet<String>> {
    let histories = stores.into_iter().flat_map(StoreSnapshot::histories).filter(|history| !history.is_purged());
    let mut names: BTreeSet<String> = histories.map(|history| history.name.clone()).collect();
    let helm3 = kinds::SECRET.all_in(Namespaces::All).labelled("owner=helm,status!=superseded").metadata();
    names.extend(cluster.list(helm3).await?.iter().map(|record| label(record, "name").to_owned()));
    names.remove("");
    Ok(names)
}

/// Whether a Tiller of the snapshot could have made such objects.
async fn may_make_them(snapshot: &AuditSnapshot) -> Result<bool> {
    let rbac = Rbac::read(&snapshot.cluster, []).await?;
    let creations = [kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE_BINDING]
        .map(|kind| Permission::new("create", kind.group(), kind.plural, &Scope::Cluster));
    let mut grants = snapshot.tillers.iter().flat_map(|found| {
        let pod = found.pods.first().unwrap_or(found.template());
        rbac.grants(&Account { namespace: found.namespace(), name: service_account(pod) })
    });
    Ok(grants.any(|grant| creations.iter().any(|creation| grant.gives(creation))))
}

async fn has_lost_its_accounts(cluster: &Cluster, binding: &Value) -> Result<bool> {
    let subjects = items(&binding["subjects"]);
    for subject in subjects {
        let (namespace, name) = (text(&subject["namespace"]), text(&subject["name"]));
        if subject["kind"] != "ServiceAccount" || cluster.get(kinds::SERVICE_ACCOUNT, namespace, name).await?.is_some()
        {
            return Ok(false);
        }
    }
    Ok(!subjects.is_empty())
}

fn has_tillers_label(object: &Value) -> bool {
    ["heritage", MANAGED_BY].iter().any(|key| label(object, key) == "Tiller")
}

fn release_of(object: &Value) -> &str {
    let names = ["release", "app.kubernetes.io/instance"].map(|key| label(object, key));
    names.into_iter().find(|name| !name.is_empty()).unwrap_or_default()
}

fn finding(kind: Kind, object: &Value) -> Finding {
    let message = match release_of(object) {
        "" => "the accounts that it was for are gone, as after a purge, and whoever makes them again has its rights"
            .to_owned(),
        release => format!("it belongs to release {release}, of which no Helm has a record"),
    };
    let fix =
        Fix::after(ONCE_UNUSED, Command::kubectl("delete").arg(kind.name.to_lowercase()).operand(name_of(object)));
    Finding::warning(Rule::LeftByRelease, reference(kind, object), message, fix)
}

/// Tiller 2.13 writes under Go's default name, which other programs share.
const WRITERS: [&str; 2] = ["Go-http-client", "tiller"];
const APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
