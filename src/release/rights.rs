//! The rights that a release needs.
