//! The `ca` commands.
