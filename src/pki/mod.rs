//! CAs, certificate requests and issuing. Nothing here reads a clock: the time is an argument.
#![cfg_attr(not(test), warn(clippy::arithmetic_side_effects, reason = "times and counts come from objects"))]

mod authority;
mod certificate;
mod identity;
mod import;
mod lineage;
mod moment;
mod names;
mod profile;
mod request;

pub use self::authority::{Authority, Serial, Terms, Usage};
pub use self::certificate::{Certificate, bundle};
pub use self::identity::Identity;
pub use self::import::find_authority;
pub use self::lineage::{Clients, INDEX_FILE, Lineage, Role};
pub use self::moment::{earlier, later};
pub use self::profile::{KeyAlgorithm, Profile, SubjectFields};
pub use self::request::{VerifiedRequest, new_request};

/// The first half of a SHA-256.
pub fn fingerprint(bytes: &[u8]) -> [u8; 16] {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// Sixteen random hexadecimal digits.
pub fn random_id() -> anyhow::Result<String> {
    random_bytes::<8>().map(hex::encode)
}

pub fn random_bytes<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow::anyhow!("the system gave no random bytes"))?;
    Ok(bytes)
}

#[cfg(test)]
pub mod tests;
