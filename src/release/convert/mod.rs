//! Fitting a release's objects and its chart to today's server and to Helm 3.

pub mod bodies;
pub mod chart_files;
pub mod destination;
mod flux;
mod frozen;
pub mod hazards;
mod pod_labels;
pub mod post_render;
pub mod revision;
pub mod selector_change;
