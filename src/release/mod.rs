//! Helm's release records and what is in them. Nothing here does I/O, and every record is untrusted input.

pub mod backup;
pub mod footprint;
pub mod helm2;
pub mod manifest;
pub mod record;
pub mod rights;
