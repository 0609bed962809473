//! What the unit tests of several modules share.

mod api;
mod records;
mod session;

pub use self::api::Api;
pub use self::records::{TEAM, record, release, tiller_deployment};
pub use self::session::{Halt, Session};

use proptest::test_runner::{Config, RngSeed};

pub const IMAGE: &str = "ghcr.io/helm/tiller:v2.17.0";

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(44134), failure_persistence: None, ..Config::default() }
}
