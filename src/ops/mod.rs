//! What each cluster command does: it reads a snapshot, and a plain function makes a report or a plan of that.

pub mod access;
pub mod audit;
pub mod backup;
pub mod ca;
pub mod conversion;
pub mod dev;
pub mod escalation;
pub mod former_accounts;
pub mod leaving;
pub mod manifests;
pub mod rehearse;
pub mod server_check;
pub mod service_clients;
pub mod services;
pub mod setup;
pub mod status;
pub mod workload;
