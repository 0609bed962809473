//! Which releases a Tiller's account can't manage, and which would join them if a binding were removed.

use crate::cluster::inventory::TillerWorkload;
use crate::cluster::rbac::RbacGrant;
use crate::finding::{Command, Finding, Fix, Rule};
use crate::release::rights::{Needs, Permission, Scope, escalation, is_ordinary};
use crate::survey::release_needs::ReleaseNeeds;
use crate::text::some_of;
use crate::tiller::service_account;

pub struct AccountRights<'a> {
    pub tiller: &'a TillerWorkload,
    /// What RBAC gives Tiller's account.
    pub grants: Vec<RbacGrant<'a>>,
    /// `None` when Tiller's release records could not be read.
    pub release_needs: Option<&'a ReleaseNeeds>,
}

impl AccountRights<'_> {
    pub fn beyond_rights(&self) -> Vec<Finding> {
        let holds = |permission: &Permission| self.grants.iter().any(|grant| grant.gives(permission));
        let finding = |(release, needs): (&String, &Needs)| {
            let refusal = needs.first_refusal(&holds)?;
            let message = format!("it can't upgrade, roll back or delete {release}, since it may not {refusal}");
            Some(Finding::error(Rule::ReleaseBeyondRights, self.tiller, message, self.remedy(&[release])))
        };
        self.release_needs.iter().flat_map(|release_needs| &release_needs.needs).filter_map(finding).collect()
    }

    /// Why `grant` must stay for now, and what to run first. It may be a grant to the account that Tiller has left.
    pub fn on(&self, grant: &RbacGrant<'_>) -> Option<(String, Fix)> {
        let Some(release_needs) = self.release_needs.filter(|release_needs| release_needs.rbac_fault.is_none()) else {
            let fix = "run audit again as someone who may read the release records, Roles and bindings";
            return Some(("releases may depend on it".into(), fix.into()));
        };
        if let Some(fault) = release_needs.unreadable.values().next() {
            let fix = Command::ours_in(&self.tiller.store(), "releases").into();
            return Some((format!("what a release needs is unknown: {fault}"), fix));
        }
        let others = |permission: &Permission| self.grants.iter().any(|held| !held.is(grant) && held.gives(permission));
        let all = |permission: &Permission| grant.gives(permission) || others(permission);
        let depends = |needs: &Needs| {
            needs.missing(&others) != needs.missing(&all) || needs.unconfirmed(&others) != needs.unconfirmed(&all)
        };
        let releases: Vec<&String> =
            release_needs.needs.iter().filter(|(_, needs)| depends(needs)).map(|(name, _)| name).collect();
        // A Tiller that leaves its account takes along what its releases need of that account's rights.
        let (plain, remedy) = (Command::setup(self.tiller.namespace()), self.remedy(&releases));
        let is_leaving = service_account(self.tiller.template()) == "default" && remedy.starts_with(&plain);
        let fix = if is_leaving { plain } else { remedy };
        (!releases.is_empty()).then(|| (format!("these releases depend on it: {}", some_of(&releases)), fix.into()))
    }

    /// Whether `--fit-releases` grants these with no `--allow-escalation`.
    fn is_harmless(&self, needs: &Needs) -> bool {
        let permissions = needs.with_bindable(&needs.missing(&is_ordinary));
        let will_hold = |permission: &Permission| {
            matches!(&permission.scope, Scope::Namespace(name)
                if self.release_needs.is_some_and(|all| all.deployed_to.contains(name)) && is_ordinary(permission))
        };
        needs.outside_hooks(&will_hold).is_empty()
            && self.release_needs.is_some_and(|release_needs| {
                escalation(&permissions, self.tiller.namespace(), &release_needs.with_pod_security).is_none()
            })
    }

    /// The command to advise: `setup --fit-releases` if one of the releases can safely have its rights, or else `migrate`.
    fn remedy(&self, releases: &[&String]) -> Command {
        let can_be_fitted = |needs: &Needs| self.is_harmless(needs) && needs.unconfirmed(&is_ordinary).is_empty();
        if releases.iter().filter_map(|name| self.release_needs?.needs.get(*name)).any(can_be_fitted) {
            return Command::setup(self.tiller.namespace()).words("--fit-releases");
        }
        Command::ours_in(&self.tiller.store(), "migrate").args(releases)
    }
}
