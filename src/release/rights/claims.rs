//! What a release's records say that it is made of.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde_json::Value;

use super::RBAC;
use crate::names::is_dns_label;
use crate::release::destination::{Destination, LiveObjects};
use crate::release::helm2::Release;
use crate::release::manifest::{Manifest, api_version_of};
use crate::release::served::{ObjectAddress, Served};
use crate::yaml::YamlReader;

#[derive(Default)]
pub struct Claims {
    pub(super) objects: BTreeMap<ObjectAddress, Claim>,
    /// Where it was installed.
    pub homes: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Claim {
    pub is_hook: bool,
    /// Whether a revision that is deployed now holds it.
    pub is_current: bool,
    /// For a Role or a binding: each form that a revision gives it.
    pub forms: Vec<Value>,
}

/// A failed revision becomes SUPERSEDED too: by a rollback, or by a deletion that rewrites its description.
pub fn may_have_failed(release: &Release) -> bool {
    release.info.deleted.is_some() || String::from_utf8_lossy(&release.info.description).contains(" failed: ")
}

impl Claims {
    /// A kind that the server lacks needs no right, and is left out.
    pub fn add(&mut self, release: &Release, is_current: bool, served: &Served) -> Result<()> {
        let (mut reader, live) = (YamlReader::default(), LiveObjects::default());
        let destination = Destination { served, live: &live, namespace: &release.namespace };
        self.homes.extend(Some(release.namespace.clone()).filter(|namespace| is_dns_label(namespace)));
        let hooks = release.hooks.iter().map(|hook| (&hook.manifest, true));
        for (source, is_hook) in hooks.chain([(&release.manifest, false)]) {
            let manifest = Manifest::read(source, &mut reader);
            manifest.check()?;
            if let Some(version) = manifest.objects().map(api_version_of).find(|version| served.is_silent(version)) {
                bail!("the API {version} does not answer");
            }
            for (address, object) in manifest.objects().filter_map(|object| Some((destination.place(object)?, object)))
            {
                let is_rbac = address.group() == RBAC;
                let claim = self.objects.entry(address).or_default();
                claim.is_hook |= is_hook;
                claim.is_current |= is_current;
                if is_rbac && !claim.forms.contains(object) {
                    claim.forms.push(object.clone());
                }
            }
        }
        Ok(())
    }

    /// Nothing can be managed in a namespace that is gone.
    pub fn leave_out(&mut self, gone: &BTreeSet<String>) {
        self.objects.retain(|address, _| !gone.contains(&address.namespace));
        self.homes.retain(|home| !gone.contains(home));
    }

    /// Where it has a Role or a binding. The whole cluster is the empty one.
    pub fn rbac_scopes(&self) -> impl Iterator<Item = &str> {
        self.objects.keys().filter(|address| address.group() == RBAC).map(|address| address.namespace.as_str())
    }

    /// Every namespace that it has a part in.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        let all = self.objects.keys().map(|address| &address.namespace).chain(&self.homes);
        all.map(String::as_str).filter(|namespace| !namespace.is_empty())
    }
}
