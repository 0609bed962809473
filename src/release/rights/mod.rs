//! The rights that Tiller needs to upgrade, roll back and delete a release.
//!
//! A record is only a claim, since any Helm client can have Tiller store one. So a Role or a binding in it counts only
//! as far as the live one confirms it.

mod account;
mod budget;
mod claims;
mod cluster_admin;
mod needs;
mod object;
mod ordinary;
mod permission;
mod scope;

pub use self::account::{TillerRights, WriteCheck};
pub use self::claims::{Claims, may_have_failed};
pub use self::cluster_admin::{WORKLOAD_KINDS, as_cluster_admin, escalation};
pub use self::needs::Needs;
pub use self::object::{RbacIndex, RbacObject};
pub use self::ordinary::{is_ordinary, ordinary_rules};
pub use self::permission::{Permission, describe_rule, rule, rules_for};
pub use self::scope::Scope;

const RBAC: &str = "rbac.authorization.k8s.io";

#[cfg(test)]
mod tests;
