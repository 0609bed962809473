//! CAs, certificate requests and issuing. Nothing here reads a clock: the time is an argument.

mod authority;
mod certificate;
mod identity;
mod lineage;
mod profile;
mod request;

pub use self::authority::{Authority, Usage};
pub use self::certificate::{Certificate, bundle};
pub use self::identity::Identity;
pub use self::lineage::Lineage;
pub use self::profile::{KeyAlgorithm, Profile};
pub use self::request::{VerifiedRequest, new_request};

#[cfg(test)]
pub mod tests;
