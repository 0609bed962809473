//! The binary with no cluster. The ignored tests need outside programs or the corpus, and `.ci/run` runs them.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod conversion;
mod corpus;
mod dev;
mod files;
mod habits;

mod layers;
mod limits;
mod request_tools;
mod signer;
mod webhook;
