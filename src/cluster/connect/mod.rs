//! From kubectl's flags and the kubeconfig to a cluster that answers, by the rules of kubectl's library, client-go.

mod credential;
mod first_call;
mod flags;
mod kubeconfig;
mod oidc;
mod plugin;
mod proxy;
mod route;
mod settings;
mod tls;
mod transport;

pub use self::credential::Credential;
pub use self::first_call::{OutOfReach, verified};
pub use self::flags::{ConnectionNames, KubectlFlags};
pub use self::plugin::Plugin;
pub use self::settings::Settings;
pub use self::transport::client_for;
