//! `audit`: every Tiller, its findings, and what mends them.

pub use crate::survey::audit::{AuditReport, AuditedWorkload, run};
