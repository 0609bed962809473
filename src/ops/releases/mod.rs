//! `releases`, and the commands under it.

pub mod chart;
pub mod export;
pub mod import;
pub mod list;
