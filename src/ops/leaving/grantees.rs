//! People who reach a Tiller through `grant`. Helm 3 acts with their own rights, and keeps its records in Secrets.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use crate::cluster::rbac::{AUTHENTICATED, Account};
use crate::cluster::{Cluster, kinds};
use crate::concurrent;
use crate::json::{items, text};
use crate::ops::access::GRANT_LABEL;
use crate::ops::access::grant::VIEW_ROLE;
use crate::pki::fingerprint;
use crate::text::{explain, shell_word, some_of};

const AT_ONCE: usize = 8;
/// What an upgrade does to Helm 3's records.
const VERBS: [&str; 3] = ["list", "create", "update"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Grantee {
    /// The flag of `kubectl create rolebinding` that names them, without its dashes.
    kind: &'static str,
    name: String,
    username: String,
    groups: Vec<String>,
}

/// One warning for each of the releases' namespaces where someone would be shut out.
pub async fn warnings(cluster: &Cluster, tiller_namespace: &str, namespaces: BTreeSet<&str>) -> Vec<String> {
    // Migrating takes no right to read bindings.
    let bindings =
        cluster.list(kinds::ROLE_BINDING.all_in(tiller_namespace).labelled(GRANT_LABEL)).await.unwrap_or_default();
    let deployers = bindings.iter().filter(|binding| binding["roleRef"]["name"] != VIEW_ROLE);
    let subjects = deployers.flat_map(|binding| items(&binding["subjects"]));
    let grantees: BTreeSet<Grantee> = subjects.map(|subject| Grantee::of(subject, tiller_namespace)).collect();
    let mut warnings = Vec::new();
    for namespace in namespaces {
        match shut_out(cluster, &grantees, namespace).await {
            Ok(shut_out) if shut_out.is_empty() => {}
            Ok(shut_out) => warnings.push(warning(&shut_out, namespace)),
            Err(error) => warnings.push(format!(
                "could not check that those with a grant may use Helm 3's Secrets in {namespace}: {}",
                explain(&error)
            )),
        }
    }
    warnings
}

async fn shut_out<'a>(cluster: &Cluster, grantees: &'a BTreeSet<Grantee>, namespace: &str) -> Result<Vec<&'a Grantee>> {
    let check = async |grantee: &'a Grantee| {
        for verb in VERBS {
            if !cluster.may_other(&grantee.username, &grantee.groups, verb, kinds::SECRET, namespace, "").await? {
                return Ok(Some(grantee));
            }
        }
        anyhow::Ok(None)
    };
    let checked = concurrent::each(AT_ONCE, grantees, check).await?;
    Ok(checked.into_iter().flatten().collect())
}

fn warning(shut_out: &[&Grantee], namespace: &str) -> String {
    let names = some_of(shut_out.iter().map(|grantee| format!("{} {}", grantee.kind, grantee.name)));
    let flags: Vec<String> =
        shut_out.iter().map(|grantee| format!("--{}={}", grantee.kind, shell_word(&grantee.name))).collect();
    let flags = flags.join(" ");
    // Another run may name other people, and must not meet this binding.
    let suffix = hex::encode(&fingerprint(flags.as_bytes())[..4]);
    format!(
        "these have a grant for Tiller, but no right to Helm 3's Secrets in {namespace}, unless a group of theirs gives \
         it: {names}. To let them deploy there and read every Secret there, run: kubectl -n {namespace} create \
         rolebinding helm-users-{suffix} --clusterrole=edit {flags}"
    )
}

impl Grantee {
    fn of(subject: &Value, binding_namespace: &str) -> Self {
        let name = text(&subject["name"]).to_owned();
        let everyone = AUTHENTICATED.to_owned();
        match text(&subject["kind"]) {
            "User" => Self { kind: "user", username: name.clone(), groups: vec![everyone], name },
            "Group" => Self { kind: "group", username: String::new(), groups: vec![name.clone(), everyone], name },
            _ => {
                let account =
                    Account { namespace: subject["namespace"].as_str().unwrap_or(binding_namespace), name: &name };
                let (username, groups) = (account.username(), account.groups().into());
                Self { kind: "serviceaccount", name: format!("{}:{name}", account.namespace), username, groups }
            }
        }
    }
}
