//! Reads what it takes to hold a release to its Tiller's rights.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cluster::discovery::path_of;
use crate::cluster::inventory::{Inventory, TillerWorkload};
use crate::cluster::rbac::{Account, Rbac};
use crate::cluster::{Cluster, if_found, refusal_code};
use crate::concurrent;
use crate::finding::Finding;
use crate::finding::{Command, Fix};
use crate::release::convert::revision::Revision;
use crate::release::escalation::Screen;
use crate::release::manifest::{Manifest, api_version_of};
use crate::release::rights::TillerRights;
use crate::release::served::{ObjectAddress, Served};
use crate::store::History;
use crate::text::shell_word;
use crate::tiller::service_account;

/// The rights of the Tillers that keep their records in each namespace.
#[derive(Default)]
pub struct RightsByStore(BTreeMap<String, Arc<TillerRights>>);

impl RightsByStore {
    /// What the user may not read leaves no Tiller to ask about. Any other failure is an error.
    pub async fn read(cluster: &Cluster, inventory: Inventory) -> Result<Self> {
        const UNKNOWN: &str = "can't tell what Tiller's account may do";
        if let Some(error) = inventory.errors.into_iter().find(|error| refusal_code(error) != Some(403)) {
            return Err(error.context(UNKNOWN));
        }
        if inventory.tillers.is_empty() {
            return Ok(Self::default());
        }
        match Rbac::read_all_namespaces(cluster).await {
            Err(error) if refusal_code(&error) == Some(403) => Ok(Self::default()),
            rbac => Ok(Self::new(&inventory.tillers, &rbac.context(UNKNOWN)?)),
        }
    }

    fn new(tillers: &[TillerWorkload], rbac: &Rbac) -> Self {
        let mut stores: BTreeMap<String, TillerRights> = BTreeMap::new();
        for tiller in tillers {
            let store = tiller.store();
            // In repair mode a pod has another account than its template.
            let pods = tiller.running();
            let names: BTreeSet<&str> = pods.chain([tiller.template()]).map(service_account).collect();
            for name in names {
                let grants = rbac.grants(&Account { namespace: tiller.namespace(), name });
                // An account that can't read the records has deployed none of them.
                let lists = |plural| grants.iter().any(|grant| grant.allows("list", "", plural, &store));
                if lists("configmaps") || lists("secrets") {
                    let rules = grants.iter().map(|grant| (grant.scope.clone(), grant.rules.to_vec())).collect();
                    stores.entry(store.clone()).or_default().accounts.push(rules);
                }
            }
        }
        Self(stores.into_iter().map(|(store, rights)| (store, Arc::new(rights))).collect())
    }

    pub fn screen(&self, store: &str) -> Screen {
        Screen::new(self.0.get(store).cloned().unwrap_or_default())
    }
}

/// Gives the screen the live objects that it needs for the revision. Returns whether it has anything to judge there.
pub async fn look_up(cluster: &Cluster, served: &Served, screen: &mut Screen, revision: &Revision) -> Result<bool> {
    if screen.passes_everything() {
        return Ok(false);
    }
    for version in revision.manifests().flat_map(Manifest::objects).map(api_version_of) {
        served.ensure_answers("it holds objects of", version)?;
    }
    let get = async |address: ObjectAddress| match if_found(cluster.get_path(&path_of(&address)).await) {
        Err(error) if refusal_code(&error) == Some(403) => Ok((address, Some(Value::Null))),
        read => read.with_context(|| format!("could not read {address}")).map(|object| (address, object)),
    };
    loop {
        let wanted = screen.to_look_up(revision, served);
        if wanted.is_empty() {
            return Ok(screen.concerns(revision, served));
        }
        screen.live.extend(concurrent::all(wanted, get).await?);
    }
}

/// What the revision would lose as a release's current one.
pub async fn losses(
    cluster: &Cluster,
    served: &Served,
    screen: &mut Screen,
    revision: &Revision,
) -> Result<Vec<Finding>> {
    let is_concerned = look_up(cluster, served, screen, revision).await?;
    Ok(if is_concerned { screen.apply_to_current(revision, served).losses } else { Vec::new() })
}

/// On a release's newest set-aside record, once Helm 3's records have been held to Tiller's rights: `allowed` or
/// `screened`.
pub const ESCALATION_ANNOTATION: &str = "tillerguard.dev/escalation";
pub const ESCALATION_ALLOWED: &str = "allowed";

/// Whether Helm 3's records of a migrated release were held to Tiller's rights, or the user allowed them whole.
pub fn was_escalation_decided(history: &History) -> bool {
    history.migrated.last().is_some_and(|newest| !newest.annotation(ESCALATION_ANNOTATION).is_empty())
}

pub fn was_escalation_allowed(history: &History) -> bool {
    history.migrated.last().is_some_and(|newest| newest.annotation(ESCALATION_ANNOTATION) == ESCALATION_ALLOWED)
}

/// The command that leaves out what escalates, and the flag for someone who trusts the release.
pub fn escalation_fix(History { tiller_namespace, name, .. }: &History) -> Fix {
    let drop = Command::migrate(tiller_namespace, name).words("--drop-escalation").arg(name);
    Fix::noting(drop, format!("or, if you trust all of it: --allow-escalation {}", shell_word(name)))
}
