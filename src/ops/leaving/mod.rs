//! The way out: from Tiller to Helm 3 and 4.

pub mod chart;
pub(super) mod first_upgrade;
mod grantees;
pub mod list;
pub mod migrate;
pub mod post_render;
mod recent_deployers;
pub mod retire;

mod stored_escalations;
mod unreadable_values;

#[cfg(test)]
mod model;
