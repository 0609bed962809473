//! Letting people in and shutting them out.

pub mod await_revocation;
pub mod exec;
pub mod exposure;
pub mod grant;
pub mod history;
pub mod holders;
pub mod ledger;
pub mod login;
pub mod logout;
pub mod revoke;
mod scope;
pub mod stored_logins;
mod viewers;

pub use self::scope::{GRANT_LABEL, namespaced};
