//! The reading that several commands share.

pub mod audit;
pub mod conversion;
pub mod escalation;
pub mod exposure;
pub mod first_upgrade;
pub mod former_accounts;
pub mod grants;
pub mod history;
pub mod holders;
pub mod in_flight;
pub mod installation;
pub mod live_tiller;
pub mod made;
pub mod manifests;
pub mod release_needs;
pub mod service_clients;
pub mod stored_escalations;
pub mod stored_logins;
pub mod unreadable_values;
