//! Helm's release records and what is in them. Nothing here does I/O, and every record is untrusted input.

pub mod backup;
pub mod bodies;
pub mod chart_files;
pub mod destination;
pub mod escalation;
mod field_count;
mod flux;
mod frozen;
pub mod given_values;
pub mod hazards;
pub mod helm2;
pub mod helm3;
pub mod helm3_content;
pub mod limits;
pub mod manifest;
pub mod packing;
mod pod_labels;
pub mod post_render;
pub mod quantity;
pub mod record;
pub mod removed;
mod reused_values;
pub mod revision;
pub mod rights;
pub mod selector_change;
pub mod served;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod values;
