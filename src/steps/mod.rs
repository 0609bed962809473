//! The writing that several commands share.

pub mod await_revocation;
pub mod backup;
pub mod login;
pub mod migration;
pub mod rehearsal;
pub mod revoke_certificate;
pub mod without_gate;
pub mod workload;
