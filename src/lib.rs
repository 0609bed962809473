//! tillerguard makes Helm 2's Tiller safe. Its interface is the command line; `docs/architecture.md` maps the insides.

// Each module may import only those below it.
mod cli;

mod ops;

mod steps;

mod survey;

mod gate;
mod signer;
mod webhook;

mod store;

mod plan;

mod ledger;

mod cluster;
mod server;

mod release;

mod pki;
mod policy;

mod finding;
mod tiller;
mod yaml;

mod concurrent;
mod files;
mod json;
mod names;
mod process;
#[cfg(test)]
mod testing;
mod text;

pub use cli::main;

#[cfg(fuzzing)]
pub mod fuzzing;
