//! What the services share: the TLS listener, probes, shutdown, watches and the serving certificate.
#![cfg_attr(not(test), warn(clippy::arithmetic_side_effects, reason = "times and counts come from objects"))]

mod body;
mod body_budget;
mod client;
mod connections;
mod health;
mod listener;
mod metrics;
mod mirror;
mod refusal;
pub mod secret;
mod serving;
mod tasks;
mod tls;
mod watched;

pub use self::body::{BodyError, read_body};
pub use self::body_budget::{BodyBudget, Share};
pub use self::client::{connect_tls, connect_tls_offering, fetch};
pub use self::connections::{Connections, Seat};
pub use self::health::Health;
pub use self::listener::{Listener, Peer, accept};
pub use self::metrics::METRICS;
pub use self::mirror::{Mirror, named};
pub use self::refusal::Refusal;
pub use self::serving::{CaBundleTarget, ServingCertificate};
pub use self::tasks::{API_TIMEOUT, spawn_vital, while_tasks_live, within_timeout};
pub use self::tls::{CertificateSlot, ClientCertificates, config as tls_config};
