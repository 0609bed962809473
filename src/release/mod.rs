//! Helm's release records and what is in them. Nothing here does I/O, and every record is untrusted input.

pub mod backup;
pub mod chart_edits;
pub mod convert;
pub mod escalation;
pub mod helm2;
pub mod helm3;
pub mod manifest;
pub mod packing;
pub mod quantity;
pub mod record;
pub mod removed;
pub mod rights;
pub mod served;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
