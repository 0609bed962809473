//! People who reach a Tiller through `grant`. Helm 3 acts with their own rights, and keeps its records in Secrets.
//!
//! The advice names only those whom the journal shows deploying to a namespace, and gives them no right that Tiller did
//! not use for them there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use crate::cluster::inventory::Inventory;
use crate::cluster::rbac::{AUTHENTICATED, Account, Rbac};
use crate::cluster::{Cluster, kinds};
use crate::concurrent;
use crate::finding::{Command, Fix};
use crate::json::{items, text};
use crate::ledger::journal::{Entry, Outcome};
use crate::ledger::route::LedgerRoute;
use crate::names::{GRANT_LABEL, VIEW_ROLE};
use crate::pki::fingerprint;
use crate::release::rights::ordinary_rules;
use crate::text::{explain, some_of};
use crate::tiller::{Change, service_account};

/// What an upgrade does to Helm 3's records.
const VERBS: [&str; 3] = ["list", "create", "update"];
/// What Helm does to the objects of a chart.
const CHART_VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Grantee {
    /// `user`, `group` or `serviceaccount`, as kubectl calls them.
    kind: &'static str,
    name: String,
    username: String,
    groups: Vec<String>,
}

/// Warnings for each namespace where someone would be shut out. `releases` holds each release's name and namespace.
pub async fn warnings(cluster: &Cluster, tiller_namespace: &str, releases: BTreeMap<&str, &str>) -> Vec<String> {
    // Migrating takes no right to read bindings.
    let bindings =
        cluster.list(kinds::ROLE_BINDING.all_in(tiller_namespace).labelled(GRANT_LABEL)).await.unwrap_or_default();
    let deployers = bindings.iter().filter(|binding| binding["roleRef"]["name"] != VIEW_ROLE);
    let subjects = deployers.flat_map(|binding| items(&binding["subjects"]));
    let grantees: BTreeSet<Grantee> = subjects.map(|subject| Grantee::of(subject, tiller_namespace)).collect();
    if grantees.is_empty() || releases.is_empty() {
        return Vec::new();
    }
    // Without the right to the journal, nobody is on record.
    let on_record = on_record(cluster, tiller_namespace, &grantees, &releases).await.unwrap_or_default();
    let mut warnings = Vec::new();
    for namespace in releases.into_values().collect::<BTreeSet<_>>() {
        let known = on_record.get(namespace).cloned().unwrap_or_default();
        match warnings_in(cluster, tiller_namespace, namespace, &known, &grantees).await {
            Ok(more) => warnings.extend(more),
            Err(error) => warnings.push(format!(
                "could not check that those with a grant may use Helm 3's Secrets in {namespace}: {}",
                explain(&error)
            )),
        }
    }
    warnings
}

/// For each namespace, those who have deployed one of its releases and still have a grant.
async fn on_record<'a>(
    cluster: &Cluster,
    tiller_namespace: &str,
    grantees: &BTreeSet<Grantee>,
    releases: &BTreeMap<&str, &'a str>,
) -> Result<BTreeMap<&'a str, BTreeSet<Grantee>>> {
    let ledger = LedgerRoute::open(cluster).await?;
    let calls = ledger.journal(cluster, tiller_namespace).await?.calls;
    let certificates = ledger.list(cluster, tiller_namespace, |_| ()).await?;
    let with_a_grant = |username: &str| {
        let login = certificates.iter().map(|found| &found.status).rfind(|login| login.username == username);
        let groups = login.filter(|login| !login.revoked).map(|login| login.groups.clone());
        let person = Grantee::person(username, groups);
        let covers = |grantee: &Grantee| match grantee.kind {
            "group" => person.groups.contains(&grantee.name),
            _ => grantee.username == username,
        };
        grantees.iter().any(covers).then_some(person)
    };
    let mut by_namespace: BTreeMap<&str, BTreeSet<Grantee>> = BTreeMap::new();
    for (release, namespace) in releases {
        by_namespace
            .entry(namespace)
            .or_default()
            .extend(deployers(&calls, release).into_iter().filter_map(with_a_grant));
    }
    Ok(by_namespace)
}

/// Since the release's last install, because an earlier one of that name may have been in another namespace.
fn deployers<'a>(calls: &'a [Entry], release: &str) -> BTreeSet<&'a str> {
    let mut users = BTreeSet::new();
    let done = calls.iter().rev().filter(|call| call.release == release && call.outcome == Outcome::Done);
    for call in done.filter(|call| call.is_change() && call.action != Change::Test) {
        users.insert(call.user.as_str());
        if call.action == Change::Install {
            break;
        }
    }
    users
}

async fn warnings_in(
    cluster: &Cluster,
    tiller_namespace: &str,
    namespace: &str,
    on_record: &BTreeSet<Grantee>,
    grantees: &BTreeSet<Grantee>,
) -> Result<Vec<String>> {
    let others = grantees.iter().filter(|grantee| on_record.iter().all(|known| known.username != grantee.username));
    let (known, others) = (shut_out(cluster, on_record, namespace).await?, shut_out(cluster, others, namespace).await?);
    if known.is_empty() && others.is_empty() {
        return Ok(Vec::new());
    }
    let resources = tillers_resources(cluster, tiller_namespace, namespace).await.unwrap_or_default();
    let names = |all: &[&Grantee]| some_of(all.iter().map(|grantee| format!("{} {}", grantee.kind, grantee.name)));
    let advice = |lead: &str, all: &[&Grantee], subjects: &[&Grantee]| {
        if !resources.iter().any(|resource| resource == kinds::SECRET.plural) {
            return "Tiller is not known to have that right either, so decide yourself who should".to_owned();
        }
        // Another run may name other people, and must not meet these objects.
        let usernames: Vec<&str> = all.iter().map(|grantee| grantee.name.as_str()).collect();
        let name = format!("helm-users-{}", hex::encode(&fingerprint(usernames.join(" ").as_bytes())[..4]));
        let role = Command::kubectl_in(namespace, "create role").arg(&name).pair("--verb", &CHART_VERBS.join(","));
        // Here kubectl would take the `--user` of the cluster flags for one more subject.
        let binding =
            Command::kubectl_in(namespace, "create rolebinding").arg(&name).pair("--role", &name).without_identity();
        let commands = Fix::run([
            role.pair("--resource", &resources.join(",")),
            subjects.iter().fold(binding, |binding, one| binding.pair(one.flag(), &one.name)),
        ]);
        format!("{lead} Tiller's ordinary rights there, which read every Secret, run: {commands}")
    };
    let mut warnings = Vec::new();
    if !known.is_empty() {
        warnings.push(format!(
            "these have deployed to {namespace} through Tiller, but have no right to Helm 3's Secrets there: {}. {}",
            names(&known),
            advice("To give them", &known, &known)
        ));
    }
    if !others.is_empty() {
        warnings.push(format!(
            "these have a grant for Tiller, but no right to Helm 3's Secrets in {namespace}, unless a group of theirs \
             gives it: {}. No record shows that they need it. {}",
            names(&others),
            advice("To give someone who does", &others, &[&Grantee::person("NAME", None)])
        ));
    }
    Ok(warnings)
}

async fn shut_out<'a>(
    cluster: &Cluster,
    grantees: impl IntoIterator<Item = &'a Grantee>,
    namespace: &str,
) -> Result<Vec<&'a Grantee>> {
    let check = async |grantee: &'a Grantee| {
        for verb in VERBS {
            if !cluster.may_other(&grantee.username, &grantee.groups, verb, kinds::SECRET, namespace, "").await? {
                return Ok(Some(grantee));
            }
        }
        anyhow::Ok(None)
    };
    let checked = concurrent::all(grantees, check).await?;
    Ok(checked.into_iter().flatten().collect())
}

/// The resources of ordinary charts that Tiller may manage in `namespace`, as kubectl names them.
async fn tillers_resources(cluster: &Cluster, tiller_namespace: &str, namespace: &str) -> Result<Vec<String>> {
    let tillers = Inventory::take(cluster, tiller_namespace).await?.complete(tiller_namespace)?;
    let Some(tiller) = tillers.first() else { return Ok(Vec::new()) };
    let name = service_account(tiller.pods.first().unwrap_or(tiller.template()));
    let rbac = Rbac::read(cluster, [namespace]).await?;
    let grants = rbac.grants(&Account { namespace: tiller_namespace, name });
    let mut resources = Vec::new();
    for rule in ordinary_rules().into_iter().filter(|rule| rule.verbs == CHART_VERBS) {
        let group = rule.api_groups.unwrap_or_default().concat();
        // Few servers still know the first, and the second would let people hand their rights on.
        if ["extensions", kinds::ROLE.group()].contains(&group.as_str()) {
            continue;
        }
        for resource in rule.resources.unwrap_or_default() {
            if CHART_VERBS
                .iter()
                .all(|verb| grants.iter().any(|grant| grant.allows(verb, &group, &resource, namespace)))
            {
                resources.push(if group.is_empty() { resource } else { format!("{resource}.{group}") });
            }
        }
    }
    Ok(resources)
}

impl Grantee {
    fn flag(&self) -> &'static str {
        match self.kind {
            "user" => "--user",
            "group" => "--group",
            _ => "--serviceaccount",
        }
    }

    fn of(subject: &Value, binding_namespace: &str) -> Self {
        let name = text(&subject["name"]);
        match text(&subject["kind"]) {
            "User" => Self::person(name, None),
            "Group" => {
                let groups = vec![name.to_owned(), AUTHENTICATED.to_owned()];
                Self { kind: "group", name: name.to_owned(), username: String::new(), groups }
            }
            _ => {
                let account = Account { namespace: subject["namespace"].as_str().unwrap_or(binding_namespace), name };
                Self::person(&account.username(), None)
            }
        }
    }

    /// `groups` are those of their last login.
    fn person(username: &str, groups: Option<Vec<String>>) -> Self {
        let (kind, name, implied) = match Account::of_username(username) {
            Some(account) => {
                ("serviceaccount", format!("{}:{}", account.namespace, account.name), account.groups().into())
            }
            None => ("user", username.to_owned(), vec![AUTHENTICATED.to_owned()]),
        };
        Self { kind, name, username: username.to_owned(), groups: groups.unwrap_or(implied) }
    }
}
