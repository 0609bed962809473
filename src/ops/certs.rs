//! `certs`: the certificates that are live or revoked.

pub use crate::ledger::route::certificates;
