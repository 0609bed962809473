//! Against a real API server, controller manager and kubectl. `tests/cluster/run` starts them and runs these.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod access_rights;
mod admission;
mod advice;
mod api;
mod audit;
mod backup;
mod ca;
mod certificates;
mod conversion;
mod csr;
mod faults;
mod gate;
mod habits;
mod install;
mod lab;
mod leaving;
mod login;
mod metrics;
mod mishaps;
mod prepare;
mod proxy;
mod record_limits;
mod rehearse;
mod releases;
mod restart;
mod running;
mod setup;
mod status;
mod uninstall;
