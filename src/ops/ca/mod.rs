//! The `ca` commands, which work on the stored CAs directly and so are for cluster administrators.

pub mod import;
pub mod rotate;
mod steps;
mod stored;
#[cfg(test)]
mod tests;

pub use self::stored::{advise, backup, lineage};
