//! The stored CAs and certificate records: their formats, their store, and the trust that follows from them.
#![cfg_attr(not(test), warn(clippy::arithmetic_side_effects, reason = "times and counts come from objects"))]

pub mod logout;
pub mod namespace;
pub mod record;
pub mod resource;
pub mod restart;
pub mod store;
pub mod trust;
