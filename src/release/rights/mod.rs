//! The rights that Tiller needs to upgrade, roll back and delete a release.
//!
//! A record is only a claim, since any Helm client can have Tiller store one. So a Role or a binding in it counts only
//! as far as the live one bears it out.

mod claims;
mod escalation;
mod needs;
mod ordinary;
mod permission;

pub use self::claims::{Claims, may_have_failed};
pub use self::escalation::{as_cluster_admin, escalation};
pub use self::needs::Needs;
pub use self::ordinary::ordinary_rules;
pub use self::permission::{Permission, rules_for};

const RBAC: &str = "rbac.authorization.k8s.io";

#[cfg(test)]
mod tests;
