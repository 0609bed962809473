//! Moving release records between ConfigMaps and Secrets. Both directions follow one rule.
//!
//! A record with no mark is the truth, and one that is marked as moved is a stale copy. A new copy starts out marked.
//! Once all have been read back, each loses its mark and then its original gains one, so a revision always has an
//! unmarked record. Tiller rewrites a record whole, so one that it touches loses the mark.
//!
//! Marks only choose which copy Tiller is to read. Whether one may go is decided by reading the other.

mod decide;

mod prune;
mod step;
mod tombstones;

pub use self::prune::Prune;
pub use self::step::Move;
pub use self::tombstones::{LiftTombstones, close_storage};

#[cfg(test)]
mod tests;
