//! Where a Tiller's releases deploy to, and the rights that they need.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use serde_json::Value;

use crate::cluster::discovery::discover;
use crate::cluster::{Cluster, kinds, name_of};
use crate::names::{MOVED_LABEL, is_dns_label};
use crate::release::record::{Medium, ReleaseRecord, TILLERS_OWN};
use crate::release::rights::{Claims, Needs, may_have_failed};
use crate::release::served::Served;
use crate::store;
use crate::text::explain;

#[derive(Default)]
pub struct ReleaseNeeds {
    /// With the names of the releases in each, failed and deleted ones included.
    pub namespaces: BTreeMap<String, BTreeSet<String>>,
    /// Those in which a revision that was deployed has an object.
    pub reached: BTreeSet<String>,
    /// Those that one was installed to. Any Helm client can have a failed one stored, for any namespace.
    pub deployed_to: BTreeSet<String>,
    /// By release.
    pub needs: BTreeMap<String, Needs>,
    /// Each a release or a record, and why.
    pub unreadable: BTreeMap<String, String>,
    /// Why the live Roles and bindings are unknown, so that none in a record is confirmed.
    pub rbac_fault: Option<String>,
}

#[derive(Default)]
struct Reading {
    claims: Claims,
    /// Its number, and whether it is deleted.
    newest: (u32, bool),
}

type RbacObjects = HashMap<(String, String, String), Value>;

impl ReleaseNeeds {
    /// It lists records and never gets one, so an auditor needs no further right.
    pub async fn read(cluster: &Cluster, stores: &[&str]) -> Result<Self> {
        let (served, mut release_needs) = (discover(cluster).await?, Self::default());
        let selector = format!("{TILLERS_OWN},!{MOVED_LABEL}");
        let mut releases: BTreeMap<String, Reading> = BTreeMap::new();
        for (store, medium) in stores.iter().flat_map(|store| Medium::BOTH.map(|medium| (store, medium))) {
            let add = |record: ReleaseRecord| {
                let (header, name) = (&record.header, record.header.release());
                if record.payload().is_some() && !name.is_empty() {
                    let reading = releases.entry(name.to_owned()).or_default();
                    reading.newest = reading.newest.max((header.revision(), header.status() == "DELETED"));
                    if let Err(error) = release_needs.add(&record, &mut reading.claims, &served) {
                        release_needs
                            .unreadable
                            .insert(name.to_owned(), format!("{}: {}", header.name, explain(&error)));
                    }
                }
                Ok(())
            };
            store::for_each(cluster, medium, store, &selector, add).await?;
        }
        releases.retain(|_, reading| !reading.newest.1);

        for (name, reading) in &releases {
            for namespace in reading.claims.namespaces() {
                release_needs.namespaces.entry(namespace.to_owned()).or_default().insert(name.clone());
                release_needs.reached.insert(namespace.to_owned());
            }
            release_needs.deployed_to.extend(reading.claims.homes.iter().cloned());
        }
        let mut gone = BTreeSet::new();
        for namespace in &release_needs.reached {
            // One that the user may not read counts as there.
            if matches!(cluster.get(kinds::NAMESPACE, "", namespace).await, Ok(None)) {
                gone.insert(namespace.clone());
            }
        }
        for reading in releases.values_mut() {
            reading.claims.leave_out(&gone);
        }

        let scopes = releases.values().flat_map(|reading| reading.claims.rbac_scopes()).collect();
        let live = live_rbac(cluster, scopes).await.unwrap_or_else(|error| {
            release_needs.rbac_fault = Some(explain(&error));
            RbacObjects::new()
        });
        let find = |kind: &str, namespace: &str, name: &str| live.get(&(kind.into(), namespace.into(), name.into()));
        let needs = |(name, reading): (String, Reading)| (name, Needs::of(&reading.claims, &find));
        release_needs.needs = releases.into_iter().map(needs).collect();
        Ok(release_needs)
    }

    fn add(&mut self, record: &ReleaseRecord, claims: &mut Claims, served: &Served) -> Result<()> {
        let release = match record.release() {
            // Tiller can't roll back to it either.
            Err(_) if record.header.status() != "DEPLOYED" => return Ok(()),
            read => read?,
        };
        match record.header.status() {
            "SUPERSEDED" if may_have_failed(&release) => {}
            status @ ("DEPLOYED" | "SUPERSEDED") => claims.add(&release, status == "DEPLOYED", served)?,
            _ if is_dns_label(&release.namespace) => {
                self.namespaces.entry(release.namespace).or_default().insert(record.header.release().to_owned());
            }
            _ => {}
        }
        Ok(())
    }
}

/// Any binding may name a ClusterRole.
async fn live_rbac(cluster: &Cluster, scopes: BTreeSet<&str>) -> Result<RbacObjects> {
    let mut lists = Vec::from_iter((!scopes.is_empty()).then_some((kinds::CLUSTER_ROLE, "")));
    for scope in scopes {
        let own: &[_] =
            if scope.is_empty() { &[kinds::CLUSTER_ROLE_BINDING] } else { &[kinds::ROLE, kinds::ROLE_BINDING] };
        lists.extend(own.iter().map(|kind| (*kind, scope)));
    }
    let mut live = RbacObjects::new();
    for (kind, scope) in lists {
        let entry = |object: Value| ((kind.name.to_owned(), scope.to_owned(), name_of(&object).to_owned()), object);
        live.extend(cluster.list(kind.all_in(scope)).await?.into_iter().map(entry));
    }
    Ok(live)
}
