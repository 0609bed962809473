//! Helm's release records and what is in them. Nothing here does I/O, and every record is untrusted input.

pub mod backup;
pub mod bodies;
pub mod chart_files;
pub mod destination;
mod field_count;
pub mod finding;
mod frozen;
pub mod hazards;
pub mod helm2;
pub mod helm3;
pub mod manifest;
pub mod packing;
pub mod post_render;
pub mod record;
pub mod removed;
pub mod revision;
pub mod rights;
pub mod served;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod values;
