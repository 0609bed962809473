//! Letting people in and shutting them out.

pub mod grant;
pub mod in_force;
pub mod ledger;
pub mod login;
pub mod revoke;

/// The two parts of `[NAMESPACE/]NAME`.
pub fn namespaced<'a>(reference: &'a str, default_namespace: &'a str) -> (&'a str, &'a str) {
    reference.split_once('/').unwrap_or((default_namespace, reference))
}
