//! Fitting the releases: for each, a role and a binding wherever it needs more than the ordinary roles give.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use k8s_openapi::api::rbac::v1::Subject;
use serde_json::{Value, json};

use super::{AccessDesign, ExistingAccess, object_name};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::contains;
use crate::cluster::{Cluster, Namespaces, label, name_of, namespace_of, rbac};
use crate::finding::Command;
use crate::ops::setup::Options;
use crate::plan::Plan;
use crate::plan::objects::{Delete, Make};
use crate::release::rights::{Needs, Permission, RbacObject, Scope, describe_rule, escalation, rules_for};
use crate::survey::made::SETUP_LABEL;
use crate::survey::release_needs::ReleaseNeeds;
use crate::text::some_of;

/// Names the release that a role or a binding is for.
const RELEASE_LABEL: &str = "tillerguard.dev/for-release";
/// The kinds that are made for a release, in the order of their removal.
const KINDS: [Kind; 4] = [kinds::CLUSTER_ROLE_BINDING, kinds::ROLE_BINDING, kinds::CLUSTER_ROLE, kinds::ROLE];

/// The roles and bindings that earlier runs made.
#[derive(Default)]
pub struct FittedRbac {
    by_release: BTreeMap<String, Vec<RbacObject>>,
    /// The same objects as the server gave them, for the steps that change or delete them.
    stored: Vec<(Kind, Value)>,
}

/// The roles and bindings that are made and deleted.
#[derive(Default)]
pub struct FitPlan {
    /// A step for each role and binding that the releases need, even if it is up to date.
    pub wanted: Vec<Make>,
    /// The roles and bindings that no release needs any more.
    obsolete: Vec<(Kind, Value)>,
    pub warnings: Vec<String>,
    /// Whether a release gets none of what `--fit-releases` has asked for.
    pub leaves_one_out: bool,
    /// The releases whose rights would amount to cluster-admin.
    left_out: BTreeSet<String>,
    granted: BTreeMap<String, BTreeSet<Permission>>,
}

impl FittedRbac {
    pub async fn read(cluster: &Cluster, tiller: &str) -> Result<Self> {
        let (selector, mut fitted) = (format!("{SETUP_LABEL}={tiller},{RELEASE_LABEL}"), Self::default());
        for kind in KINDS {
            for object in cluster.list(kind.all_in(Namespaces::All).labelled(&selector)).await? {
                let release = label(&object, RELEASE_LABEL).to_owned();
                fitted.by_release.entry(release).or_default().push(rbac::parse(kind, &object)?);
                // The items of a list come with no kind.
                fitted.stored.push((kind, kind.object("", "", object)));
            }
        }
        Ok(fitted)
    }

    pub fn gives(&self, release: &str, permission: &Permission) -> bool {
        self.by_release.get(release).into_iter().flatten().any(|role| role.gives(permission))
    }
}

impl FitPlan {
    pub fn design(
        options: &Options,
        release_needs: &ReleaseNeeds,
        existing: &ExistingAccess,
        access: &AccessDesign,
    ) -> Result<Self> {
        let mut fit = Self::default();
        if options.fit_releases || existing.old_rights.is_some() {
            fit.fit_each(options, release_needs, existing, access)?;
        }
        let lacks = |(release, needs): (&String, &Needs)| {
            let holds = |permission: &Permission| {
                access.gives(permission)
                    || existing.fitted.gives(release, permission)
                    || fit.granted.get(release).is_some_and(|granted| granted.contains(permission))
            };
            Some(format!("{release} ({})", needs.first_refusal(&holds).filter(|_| !fit.left_out.contains(release))?))
        };
        let beyond: Vec<String> = release_needs.needs.iter().filter_map(lacks).collect();
        if !beyond.is_empty() && !options.fit_releases && !options.cluster_admin {
            fit.warnings.push(format!(
                "Tiller will be refused what these releases need beyond setup's Roles: {}. Add --fit-releases",
                some_of(beyond)
            ));
        }
        Ok(fit)
    }

    fn fit_each(
        &mut self,
        options: &Options,
        release_needs: &ReleaseNeeds,
        existing: &ExistingAccess,
        access: &AccessDesign,
    ) -> Result<()> {
        let (tiller, fit) = (&options.namespace, self);
        if let Some(fault) = &release_needs.rbac_fault {
            anyhow::bail!("nothing was changed, because the releases' Roles and bindings can't be confirmed: {fault}");
        }
        for name in &options.allow_escalation {
            ensure!(release_needs.needs.contains_key(name), "--allow-escalation: this Tiller has no release {name:?}");
        }
        // Rights that are harmless apart may not be together.
        let mut harmless = BTreeSet::new();
        for (release, needs) in
            release_needs.needs.iter().filter(|(name, _)| !release_needs.unreadable.contains_key(*name))
        {
            let is_ordinary = |permission: &Permission| access.gives(permission);
            let mut missing = needs.missing(&is_ordinary);
            if let Some(old) = &existing.old_rights {
                // Whoever names Tiller's namespaces wants it kept out of the others.
                let named = &options.resource_namespaces;
                let is_outside =
                    |one: &Permission| matches!(&one.scope, Scope::Namespace(name) if !named.contains(name));
                missing.retain(|one| old.holds(one, "") || existing.fitted.gives(release, one));
                if missing.is_empty() || (!named.is_empty() && missing.iter().any(is_outside)) {
                    continue;
                }
            }
            let was_approved = missing.iter().all(|permission| existing.fitted.gives(release, permission));
            let together = &needs.with_bindable(&missing) | &harmless;
            let hooks = needs.outside_hooks(&is_ordinary);
            let through_hooks = (!hooks.is_empty()).then(|| {
                format!("may reach beyond its namespace, on the word of hooks that need never run ({})", some_of(hooks))
            });
            let way = escalation(&together, tiller, &release_needs.with_pod_security).map(str::to_owned);
            match way.into_iter().chain(through_hooks).reduce(|way, hooks| format!("{way}, and {hooks}")) {
                Some(way) if options.allow_escalation.contains(release) || was_approved => {
                    fit.warnings.push(format!("for {release}, Tiller and each of its clients {way}"));
                }
                Some(way) => {
                    fit.warnings.push(format!(
                        "{release} is left out: with its rights Tiller {way}. Better: {}. Or add --allow-escalation {release}",
                        Command::migrate(tiller, release)
                    ));
                    fit.leaves_one_out = options.fit_releases;
                    fit.left_out.insert(release.clone());
                    continue;
                }
                None => harmless = together,
            }
            if let unconfirmed @ [_, ..] = needs.unconfirmed(&is_ordinary).as_slice() {
                fit.warnings.push(format!(
                    "the record of {release} asks for more than the cluster confirms of {}, and Tiller will be refused \
                     that. If the record is genuine: {}",
                    some_of(unconfirmed),
                    Command::migrate(tiller, release)
                ));
            }
            fit.grant(options, release, &missing, &access.subjects);
            fit.granted.insert(release.clone(), missing);
        }
        let wanted: BTreeSet<String> = fit.wanted.iter().map(|make| path(make.kind, &make.object)).collect();
        fit.obsolete.clone_from(&existing.fitted.stored);
        fit.obsolete.retain(|(kind, object)| {
            let release = label(object, RELEASE_LABEL);
            let is_left_alone = fit.left_out.contains(release) || release_needs.unreadable.contains_key(release);
            options.fit_releases && !is_left_alone && !wanted.contains(&path(*kind, object))
        });
        fit.obsolete.sort_by(|(_, a), (_, b)| label(a, RELEASE_LABEL).cmp(label(b, RELEASE_LABEL)));
        Ok(())
    }

    /// Rights are added before any is taken away.
    pub fn add_to(self, plan: &mut Plan, fitted: &FittedRbac) {
        plan.warnings.extend(self.warnings);
        for make in self.wanted {
            let Make { kind, object, .. } = &make;
            let mut earlier =
                fitted.stored.iter().filter(|(_, stored)| label(stored, RELEASE_LABEL) == label(object, RELEASE_LABEL));
            let over = earlier.find(|(known, stored)| path(*known, stored) == path(*kind, object));
            let is_current = |(_, stored): &(Kind, Value)| {
                contains(stored, object) && ["rules", "subjects"].iter().all(|list| stored[list] == object[list])
            };
            if !over.is_some_and(is_current) {
                plan.push(Make { over: over.map(|(_, stored)| stored.clone()), ..make });
            }
        }
        plan.extend(self.obsolete.into_iter().map(|(kind, object)| Delete { kind, object }));
    }

    fn grant(&mut self, options: &Options, release: &str, missing: &BTreeSet<Permission>, subjects: &[Subject]) {
        // No namespace's name holds a colon, so no two Tillers' names can meet.
        let name = object_name(&options.namespace, &format!("release:{release}"));
        for scope in missing.iter().map(|permission| &permission.scope).collect::<BTreeSet<_>>() {
            let rules = rules_for(missing.iter().filter(|permission| permission.scope == *scope));
            for designed in RbacObject::role_and_binding(scope, &name, &rules, subjects) {
                let (kind, mut object) = rbac::to_json(&designed);
                options.mark(&mut object);
                object["metadata"]["labels"][RELEASE_LABEL] = json!(release);
                let details =
                    designed.rules().iter().map(|rule| format!("  for {release}: {}", describe_rule(rule))).collect();
                let advice_if_forbidden =
                    Some("you may not grant all that the releases need; ask a cluster administrator");
                self.wanted.push(Make { kind, object, over: None, details, advice_if_forbidden });
            }
        }
    }
}

fn path(kind: Kind, object: &Value) -> String {
    kind.path(namespace_of(object), name_of(object))
}
