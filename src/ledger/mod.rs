//! The stored CAs and certificate records: their formats, their store, and the trust that follows from them.

pub mod namespace;
pub mod record;
pub mod resource;
pub mod restart;
pub mod store;
pub mod trust;
