//! The stored CAs, certificate records and journals: their formats, reading and writing them, and the trust that follows.
#![cfg_attr(not(test), warn(clippy::arithmetic_side_effects, reason = "times and counts come from objects"))]

pub mod backup;
pub mod client;
pub mod gate_review;
pub mod journal;
pub mod logout;
pub mod namespace;
pub mod pending_restart;
pub mod record;
pub mod resource;
pub mod route;
pub mod trust;

#[cfg(test)]
mod tests;
