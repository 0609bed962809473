//! What a release's records say that it is made of.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::RBAC;
use super::budget::Budget;
use super::object::RbacObject;
use super::scope::Scope;
use crate::names::is_dns_label;
use crate::release::convert::destination::{Destination, LiveObjects};
use crate::release::helm2::Release;
use crate::release::manifest::{Manifest, api_version_of};
use crate::release::served::{ObjectAddress, Served};
use crate::yaml::YamlReader;

#[derive(Default)]
pub struct Claims {
    pub(super) objects: BTreeMap<ObjectAddress, Claim>,
    /// The namespaces that the release was installed to.
    pub homes: BTreeSet<String>,
    budget: Budget,
}

#[derive(Default)]
pub(super) struct Claim {
    pub is_hook: bool,
    /// Whether a deployed manifest holds the object, which shows that Tiller had the right to write it.
    pub is_in_manifest: bool,
    /// Whether a revision that is deployed now holds the object.
    pub is_current: bool,
    /// For a Role or a binding: each form that a revision gives it.
    pub forms: Vec<RbacObject>,
}

/// A failed revision becomes SUPERSEDED too: by a rollback, or by a deletion that rewrites its description.
pub fn may_have_failed(release: &Release) -> bool {
    release.info.deleted.is_some() || String::from_utf8_lossy(&release.info.description).contains(" failed: ")
}

impl Claims {
    /// Adds the objects of one revision. A kind that the server lacks needs no right, and is left out.
    pub fn add(&mut self, release: &Release, is_current: bool, served: &Served) -> Result<()> {
        let added = self.add_objects(release, is_current, served);
        if self.budget.check().is_err() {
            // Working out the needs of what has been added so far could take too much already.
            self.objects.clear();
        }
        added
    }

    fn add_objects(&mut self, release: &Release, is_current: bool, served: &Served) -> Result<()> {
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
                let form = (address.group() == RBAC).then(|| rbac_form(&address, object)).transpose()?;
                if !self.objects.contains_key(&address) {
                    self.budget.add_object(&address);
                }
                let claim = self.objects.entry(address).or_default();
                claim.is_hook |= is_hook;
                claim.is_in_manifest |= !is_hook;
                claim.is_current |= is_current;
                if let Some(form) = form.filter(|form| !claim.forms.contains(form)) {
                    self.budget.add_form(&form, claim.forms.len());
                    claim.forms.push(form);
                }
                self.budget.check()?;
            }
        }
        Ok(())
    }

    /// Nothing can be managed in a namespace that is gone.
    pub fn leave_out(&mut self, gone: &BTreeSet<String>) {
        self.objects.retain(|address, _| !gone.contains(&address.namespace));
        self.homes.retain(|home| !gone.contains(home));
    }

    /// The scopes in which the release has a role or a binding.
    pub fn rbac_scopes(&self) -> impl Iterator<Item = Scope> {
        self.objects.keys().filter(|address| address.group() == RBAC).map(Scope::of)
    }

    /// The namespaces that the release was installed to or has an object in.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        let all = self.objects.keys().map(|address| &address.namespace).chain(&self.homes);
        all.map(String::as_str).filter(|namespace| !namespace.is_empty())
    }
}

/// What a role or a binding in a manifest says about rights, in whichever version of the API it is written.
pub(super) fn rbac_form(address: &ObjectAddress, object: &Value) -> Result<RbacObject> {
    let mut fields = json!({"metadata": {"name": address.name, "namespace": address.namespace}});
    for field in ["rules", "aggregationRule", "roleRef", "subjects"] {
        fields[field] = object[field].clone();
    }
    // The API server reads a blank item as "", and charts name the core group so.
    let rules = fields["rules"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
    for word in rules.flat_map(|rule| rule.values_mut()).filter_map(Value::as_array_mut).flatten() {
        if word.is_null() {
            *word = "".into();
        }
    }
    RbacObject::parse(&address.kind, &fields).with_context(|| format!("its {address} is malformed"))
}
