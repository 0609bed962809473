//! `--fit-releases`: for each release, a role and a binding wherever it needs more than the ordinary roles give.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{AccessDesign, ExistingAccess, object_name};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::{contains, role_and_binding};
use crate::cluster::{Cluster, Right, label, name_of, namespace_of, refusal_code};
use crate::json::{items, text};
use crate::ops::setup::Options;
use crate::ops::setup::made::SETUP_LABEL;
use crate::ops::setup::release_needs::ReleaseNeeds;
use crate::plan::objects::{Delete, Make};
use crate::plan::{Plan, Run, Step};
use crate::release::rights::{Permission, escalation, rules_for};
use crate::text::some_of;

/// Names the release that a role or a binding is for.
const RELEASE_LABEL: &str = "tillerguard.dev/for-release";
/// In the order of their removal.
const KINDS: [Kind; 4] = [kinds::CLUSTER_ROLE_BINDING, kinds::ROLE_BINDING, kinds::CLUSTER_ROLE, kinds::ROLE];

/// What earlier runs made, by release.
#[derive(Default)]
pub struct Fitted(BTreeMap<String, Vec<(Kind, Value)>>);

#[derive(Default)]
pub struct Fit {
    pub objects: Vec<(Kind, Value)>,
    /// No release needs these any more.
    obsolete: Vec<(Kind, Value)>,
    pub warnings: Vec<String>,
    /// Whether a release gets none of what it needs.
    pub leaves_one_out: bool,
}

impl Fitted {
    pub async fn read(cluster: &Cluster, tiller: &str) -> Result<Self> {
        let (selector, mut fitted) = (format!("{SETUP_LABEL}={tiller},{RELEASE_LABEL}"), Self::default());
        for kind in KINDS {
            for object in cluster.list(kind.all_in("").labelled(&selector)).await? {
                // The items of a list come with no kind.
                let object = kind.object("", "", object);
                fitted.0.entry(label(&object, RELEASE_LABEL).to_owned()).or_default().push((kind, object));
            }
        }
        Ok(fitted)
    }

    pub fn gives(&self, release: &str, permission: &Permission) -> bool {
        self.of(release).iter().any(|(_, role)| permission.is_in(items(&role["rules"]), namespace_of(role)))
    }

    fn of(&self, release: &str) -> &[(Kind, Value)] {
        self.0.get(release).map_or(&[], Vec::as_slice)
    }
}

impl Fit {
    pub fn design(
        options: &Options,
        release_needs: &ReleaseNeeds,
        existing: &ExistingAccess,
        access: &AccessDesign,
    ) -> Result<Self> {
        let (tiller, mut fit) = (&options.namespace, Self::default());
        if !options.fit_releases {
            return Ok(fit);
        }
        if let Some(fault) = &release_needs.rbac_fault {
            anyhow::bail!("nothing was changed, because the releases' Roles and bindings can't be confirmed: {fault}");
        }
        for name in &options.allow_escalation {
            ensure!(release_needs.needs.contains_key(name), "--allow-escalation: this Tiller has no release {name:?}");
        }
        let mut left_alone: BTreeSet<&String> = release_needs.unreadable.keys().collect();
        // Rights that are harmless apart may not be together.
        let mut harmless = BTreeSet::new();
        for (release, needs) in
            release_needs.needs.iter().filter(|(name, _)| !release_needs.unreadable.contains_key(*name))
        {
            let is_ordinary = |permission: &Permission| access.gives(permission);
            let missing = needs.missing(&is_ordinary);
            let was_approved = missing.iter().all(|permission| existing.fitted.gives(release, permission));
            let together = &needs.reach(&missing) | &harmless;
            match escalation(&together, tiller) {
                Some(way) if options.allow_escalation.contains(release) || was_approved => {
                    fit.warnings.push(format!("for {release}, Tiller and each of its clients {way}"));
                }
                Some(way) => {
                    fit.warnings.push(format!(
                        "{release} is left out: with its rights Tiller {way}. Better: tillerguard migrate -n {tiller} \
                         {release}. Or add --allow-escalation {release}"
                    ));
                    fit.leaves_one_out = true;
                    left_alone.insert(release);
                    continue;
                }
                None => harmless = together,
            }
            if let unconfirmed @ [_, ..] = needs.unconfirmed(&is_ordinary).as_slice() {
                fit.warnings.push(format!(
                    "the record of {release} asks for more than the cluster confirms of {}, and Tiller will be refused \
                     that. If the record is genuine: tillerguard migrate -n {tiller} {release}",
                    some_of(unconfirmed)
                ));
            }
            fit.grant(options, release, &missing, &access.subjects);
        }
        let wanted: BTreeSet<String> = fit.objects.iter().map(|(kind, object)| path(*kind, object)).collect();
        let earlier = existing.fitted.0.iter().filter(|(release, _)| !left_alone.contains(release));
        fit.obsolete = earlier.flat_map(|(_, objects)| objects.clone()).collect();
        fit.obsolete.retain(|(kind, object)| !wanted.contains(&path(*kind, object)));
        Ok(fit)
    }

    /// Rights are added before any is taken away.
    pub fn add_to(self, plan: &mut Plan, fitted: &Fitted) {
        plan.warnings.extend(self.warnings);
        for (kind, object) in self.objects {
            let earlier = fitted.of(label(&object, RELEASE_LABEL));
            let over = earlier.iter().find(|(known, stored)| path(*known, stored) == path(kind, &object));
            let over = over.map(|(_, stored)| stored.clone());
            let is_current = |stored: &Value| {
                contains(stored, &object) && ["rules", "subjects"].iter().all(|list| stored[list] == object[list])
            };
            if !over.as_ref().is_some_and(is_current) {
                plan.push(GrantForRelease(Make { kind, object, over }));
            }
        }
        plan.extend(self.obsolete.into_iter().map(|(kind, object)| Delete { kind, object }));
    }

    fn grant(&mut self, options: &Options, release: &str, missing: &BTreeSet<Permission>, subjects: &[Value]) {
        // No namespace's name holds a colon, so no two Tillers' names can meet.
        let name = object_name(&options.namespace, &format!("release:{release}"));
        for namespace in missing.iter().map(|permission| &permission.namespace).collect::<BTreeSet<_>>() {
            let rules = rules_for(missing.iter().filter(|permission| permission.namespace == *namespace));
            for (kind, mut object) in role_and_binding(namespace, &name, &rules, subjects) {
                options.mark(&mut object);
                object["metadata"]["labels"][RELEASE_LABEL] = json!(release);
                self.objects.push((kind, object));
            }
        }
    }
}

fn path(kind: Kind, object: &Value) -> String {
    kind.path(namespace_of(object), name_of(object))
}

/// Makes a role or a binding, and shows each rule.
struct GrantForRelease(Make);

#[async_trait(?Send)]
impl Step for GrantForRelease {
    fn describe(&self) -> Vec<String> {
        let line = |rule: &Value| {
            let list = |field: &str| items(&rule[field]).iter().map(text).collect::<Vec<_>>().join(", ");
            let after = |word: &str, field: &str| {
                Some(list(field)).filter(|all| !all.is_empty()).map(|all| format!(" {word} {all}")).unwrap_or_default()
            };
            let what = list("resources") + &list("nonResourceURLs") + &after("of", "apiGroups");
            let release = label(&self.0.object, RELEASE_LABEL);
            format!("  for {release}: {} {what}{}", list("verbs"), after("named", "resourceNames"))
        };
        self.0.describe().into_iter().chain(items(&self.0.object["rules"]).iter().map(line)).collect()
    }

    fn rights(&self) -> Vec<Right> {
        self.0.rights()
    }

    /// The API server itself says whether the user may hand these rights on.
    async fn check(&self, cluster: &Cluster) -> Result<()> {
        self.0.check(cluster).await.map_err(|error| match refusal_code(&error) {
            Some(403) => error.context("you may not grant all that the releases need; ask a cluster administrator"),
            _ => error,
        })
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.0.apply(run).await
    }
}
