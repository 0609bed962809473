//! Where a Tiller's releases deploy to, and the rights that they need.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::cluster::discovery::discover;
use crate::cluster::{Cluster, kinds, rbac};
use crate::names::{MOVED_LABEL, is_dns_label};
use crate::release::record::{Medium, ReleaseRecord, TILLERS_OWN};
use crate::release::rights::{Claims, Needs, RbacIndex, may_have_failed};
use crate::release::served::Served;
use crate::store;
use crate::text::explain;

#[derive(Default)]
pub struct ReleaseNeeds {
    /// With the names of the releases in each, failed and deleted ones included.
    pub namespaces: BTreeMap<String, BTreeSet<String>>,
    /// The namespaces in which a revision that was deployed has an object.
    pub with_objects: BTreeSet<String>,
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
                release_needs.with_objects.insert(namespace.to_owned());
            }
            release_needs.deployed_to.extend(reading.claims.homes.iter().cloned());
        }
        let mut gone = BTreeSet::new();
        for namespace in &release_needs.with_objects {
            // One that the user may not read counts as there.
            if matches!(cluster.get(kinds::NAMESPACE, "", namespace).await, Ok(None)) {
                gone.insert(namespace.clone());
            }
        }
        for reading in releases.values_mut() {
            reading.claims.leave_out(&gone);
        }

        let scopes = releases.values().flat_map(|reading| reading.claims.rbac_scopes()).collect();
        let live = rbac::read_scopes(cluster, &scopes).await.unwrap_or_else(|error| {
            release_needs.rbac_fault = Some(explain(&error));
            RbacIndex::default()
        });
        let needs = |(name, reading): (String, Reading)| (name, Needs::of(&reading.claims, &live));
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
