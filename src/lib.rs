//! tillerguard makes Helm 2's Tiller safe. Its interface is the command line; `docs/architecture.md` maps the insides.

// Each module may import only those below it.
mod cli;

mod signer;
mod webhook;

mod cluster;
mod server;

mod pki;
mod policy;

mod tiller;

mod files;
mod json;
mod names;
#[cfg(test)]
mod testing;
mod text;

pub use cli::main;

#[cfg(fuzzing)]
pub mod fuzzing;
