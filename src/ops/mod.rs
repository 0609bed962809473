//! One entry for each cluster command. None imports another.

pub mod access;
pub mod audit;
pub mod ca;
pub mod certs;
pub mod dev;
pub mod exec;
pub mod grant;
pub mod history;
pub mod login;
pub mod logout;
pub mod manifests;
pub mod migrate;
pub mod post_render;
pub mod prepare;
pub mod rehearse;
pub mod releases;
pub mod retire;
pub mod revoke;
pub mod services;
pub mod setup;
pub mod status;
pub mod uninstall;

#[cfg(test)]
mod model;
