//! What each cluster command does: it reads a snapshot, and a plain function makes a report or a plan of that.

pub mod access;
pub mod audit;
#[allow(unused_imports, reason = "retire comes next")]
pub mod backup;
pub mod ca;
pub mod conversion;
pub mod dev;
pub mod leaving;
pub mod reach;
#[allow(dead_code, unused_imports, reason = "its users come next")]
pub mod records;
pub mod restart;
pub mod services;
pub mod setup;
#[cfg(test)]
mod testing;
