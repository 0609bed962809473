//! `rehearse`: what the first Helm 3 or 4 upgrade of each release would do.

pub use crate::steps::rehearsal::{EffectKind, Helm, Rehearsal, Rehearsed, Report};
