//! What each Tiller's ServiceAccount may do: too much, or too little.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::account_rights::AccountRights;
use super::report::{AuditReport, Check, ONCE_UNUSED};
use super::snapshot::AuditSnapshot;
use super::tillers::next_pod;
use crate::cluster::inventory::{TillerWorkload, storage_of};
use crate::cluster::rbac::{Account, Rbac};
use crate::cluster::{NamespaceLabels, kinds, name_of, namespace_of, parse};
use crate::concurrent;
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::json::items;
use crate::names::SYSTEM_NAMESPACE;
use crate::policy::is_token_mount;
use crate::survey::release_needs::ReleaseNeeds;
use crate::tiller::{STORAGE_VERBS, Storage, containers, service_account};

/// This bounds memory, since each holds a page of records.
const STORES_AT_ONCE: usize = 16;
/// Past this many Tillers, one list of all accounts is quicker than a call for each.
const MAX_SINGLE_CALLS: usize = 4;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let homes: BTreeSet<&str> = snapshot
        .tillers
        .iter()
        .map(TillerWorkload::namespace)
        .chain(
            snapshot
                .records
                .values()
                .filter(|records| records.tillers_records().next().is_some())
                .map(|records| &*records.namespace),
        )
        .collect();
    if homes.is_empty() {
        return;
    }
    let stores: Vec<String> = snapshot.tillers.iter().filter_map(TillerWorkload::release_namespace).collect();
    let (needs_by_store, listed_accounts) =
        tokio::join!(needs_by_store(snapshot, &stores, report), list_accounts(snapshot, &homes));
    let relevant: BTreeSet<&str> = homes
        .iter()
        .copied()
        .chain(stores.iter().map(String::as_str))
        .chain(needs_by_store.values().flat_map(|release_needs| &release_needs.with_objects).map(String::as_str))
        .chain(["kube-system", SYSTEM_NAMESPACE])
        .collect();
    let rbac = report.known("what accounts may do", Rbac::read(&snapshot.cluster, relevant).await);

    let mut all_rights = Vec::new();
    for (index, found) in snapshot.tillers.iter().enumerate() {
        // A static pod has no account, and uses whatever credentials its node gives it.
        if found.is_static() {
            report.record(Check::AccountIsNoAdmin, found.namespace(), false);
            continue;
        }
        // A rollout that is stuck leaves the old pod on one account and the template on another.
        let mut pods: Vec<Value> = found.pods.iter().cloned().chain([next_pod(snapshot, found)]).collect();
        pods.sort_by(|a, b| service_account(a).cmp(service_account(b)));
        pods.dedup_by(|a, b| service_account(a) == service_account(b));
        for pod in &pods {
            let account = Account { namespace: found.namespace(), name: service_account(pod) };
            let stored = match &listed_accounts {
                Some(all) => Ok(all.get(&account.username()).cloned()),
                None => snapshot.cluster.get(kinds::SERVICE_ACCOUNT, account.namespace, account.name).await,
            };
            let stored = report.known("ServiceAccounts", stored);
            report.record(Check::AccountExists, account.namespace, matches!(stored, Some(Some(_))));
            let mut findings =
                Vec::from_iter(stored.and_then(|stored| missing_identity(snapshot, found, pod, stored.as_ref())));
            if let Some(rbac) = &rbac {
                let release_needs = found.release_namespace().and_then(|store| needs_by_store.get(&store));
                let account_rights = AccountRights { tiller: found, grants: rbac.grants(&account), release_needs };
                findings
                    .extend(account_rights.beyond_rights().into_iter().chain(too_little(rbac, found, &account, pod)));
                let knows_each = release_needs.is_some_and(|all| all.unreadable.is_empty() && all.rbac_fault.is_none());
                report.record(Check::AccountManagesReleases, account.namespace, knows_each && findings.is_empty());
                let excess = too_much(&account_rights, &account);
                report.record(Check::AccountIsNoAdmin, account.namespace, excess.is_empty());
                findings.splice(..0, excess);
                all_rights.push(account_rights);
            }
            report.tillers[index].findings.extend(findings);
        }
    }
    let Some(rbac) = &rbac else { return };
    for namespace in homes {
        let findings = privileged_default(rbac, namespace, &all_rights);
        report.record(Check::DefaultAccountIsWeak, namespace, findings.is_empty());
        report.findings.extend(findings);
    }
}

async fn needs_by_store<'a>(
    snapshot: &AuditSnapshot,
    stores: &'a [String],
    report: &mut AuditReport,
) -> BTreeMap<&'a String, ReleaseNeeds> {
    let stores: BTreeSet<&String> = stores.iter().filter(|_| snapshot.has_every_record).collect();
    let namespaces = NamespaceLabels::for_up_to(&snapshot.cluster, snapshot.records.len()).await;
    let read = async |store: &'a String| {
        let needs = match (snapshot.records.get(store), &snapshot.served) {
            (None, _) => Ok(ReleaseNeeds::default()),
            (Some(_), None) => return Ok(None),
            (Some(records), Some(served)) => {
                ReleaseNeeds::read_with(&snapshot.cluster, served, &namespaces, &[records]).await
            }
        };
        Ok(Some((store, needs)))
    };
    let all = concurrent::each(STORES_AT_ONCE, stores, read).await.into_iter().flatten().flatten();
    all.filter_map(|(store, needs)| Some((store, report.known("what the releases need", needs)?))).collect()
}

/// The accounts of these namespaces, by their usernames. `None` where it is better to get each.
async fn list_accounts(snapshot: &AuditSnapshot, homes: &BTreeSet<&str>) -> Option<BTreeMap<String, Value>> {
    let mut accounts = BTreeMap::new();
    let add = |json: &str| {
        let found = parse(json)?;
        let account = Account { namespace: namespace_of(&found), name: name_of(&found) };
        if homes.contains(account.namespace) {
            accounts.insert(account.username(), found);
        }
        Ok(())
    };
    let all = kinds::SERVICE_ACCOUNT.all_in(snapshot.scope());
    (snapshot.tillers.len() > MAX_SINGLE_CALLS && snapshot.cluster.for_each(all, add).await.is_ok()).then_some(accounts)
}

fn missing_identity(
    snapshot: &AuditSnapshot,
    found: &TillerWorkload,
    pod: &Value,
    stored: Option<&Value>,
) -> Option<Finding> {
    let (namespace, name) = (found.namespace(), service_account(pod));
    let Some(stored) = stored else {
        let message = format!("ServiceAccount {name} does not exist, so no new pod can start");
        return Some(Finding::error(Rule::MissingAccount, found, message, Command::setup(namespace)));
    };
    let mounts_one = containers(pod).any(|(_, container)| items(&container["volumeMounts"]).iter().any(is_token_mount));
    let (message, fix) = if snapshot.minor_version < 21 && items(&stored["secrets"]).is_empty() {
        ("has no token Secret", "check that the controller manager runs with --service-account-private-key-file")
    } else if stored["automountServiceAccountToken"] == false
        && pod["spec"]["automountServiceAccountToken"].is_null()
        && !mounts_one
    {
        ("does not mount its token", "set automountServiceAccountToken: true on the pod")
    } else {
        return None;
    };
    Some(Finding::warning(Rule::NoToken, found, format!("ServiceAccount {name} {message}"), fix))
}

fn too_much(account_rights: &AccountRights<'_>, account: &Account<'_>) -> Vec<Finding> {
    let AccountRights { tiller: found, grants, .. } = account_rights;
    // A Tiller in kube-system must read its Secrets, which the `kube-system` finding already says.
    let ways =
        grants.iter().filter_map(|grant| Some((grant, grant.as_cluster_admin(account.namespace != "kube-system")?)));
    ways.map(|(grant, way)| {
        let message =
            format!("its account {} {way}, and so does whoever commands it: {}", account.name, grant.describe());
        let (message, fix) = match account_rights.on(grant) {
            Some((reason, fix)) => (format!("{message}. Keep it for now, since {reason}"), fix),
            None => (message, Fix::run([Command::setup(account.namespace), grant.unbind_command()])),
        };
        Finding::error(Rule::ClusterAdmin, *found, message, fix)
    })
    .collect()
}

fn too_little(rbac: &Rbac, found: &TillerWorkload, account: &Account<'_>, pod: &Value) -> Option<Finding> {
    let resource =
        format!("{}s", storage_of(pod).filter(|storage| matches!(storage, Storage::ConfigMap | Storage::Secret))?);
    let (namespace, grants) = (found.release_namespace()?, rbac.grants(account));
    let is_missing = |verb: &&str| !grants.iter().any(|grant| grant.allows(verb, "", &resource, &namespace));
    let missing: Vec<&str> = STORAGE_VERBS.into_iter().filter(is_missing).collect();
    (!missing.is_empty()).then(|| {
        let message = format!(
            "RBAC does not let its account {} {} {resource} in {namespace}, so Helm prints \"{resource} is forbidden\"",
            account.name,
            missing.join(", ")
        );
        Finding::error(Rule::CannotStoreReleases, found, message, Command::setup(account.namespace))
    })
}

fn privileged_default(rbac: &Rbac, namespace: &str, all_rights: &[AccountRights<'_>]) -> Vec<Finding> {
    let grants = rbac.grants(&Account { namespace, name: "default" });
    let ways = grants.iter().filter_map(|grant| {
        let reads_secrets = ["get", "list"].iter().any(|verb| grant.allows(verb, "", "secrets", namespace));
        let way = grant
            .as_cluster_admin(true)
            .or(reads_secrets.then_some("may read the Secrets here, releases and Tiller's key included"));
        Some((
            grant,
            way.or(grant.allows("create", "", "pods", namespace).then_some("may run pods as Tiller's account"))?,
        ))
    });
    ways.map(|(grant, way)| {
        let message = format!("every pod here with no account of its own {way}: {}", grant.describe());
        let mut own = all_rights.iter().filter(|account_rights| account_rights.tiller.namespace() == namespace);
        let (message, fix) = match own.find_map(|account_rights| account_rights.on(grant)) {
            Some((reason, fix)) => (format!("{message}. Keep it for now, since {reason}"), fix),
            None => (message, Fix::after(ONCE_UNUSED, grant.unbind_command())),
        };
        Finding::error(
            Rule::PrivilegedDefaultAccount,
            ObjectRef::new("ServiceAccount", namespace, "default"),
            message,
            fix,
        )
    })
    .collect()
}
