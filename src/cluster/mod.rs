//! The API as raw JSON, and what the commands and the signer read through it. Raw, because a typed model would drop
//! the fields that it does not know from the objects that we write back.

mod addon;
mod client;
pub mod connect;
pub mod discovery;
mod errors;
pub mod forbidden;
pub mod inventory;
pub mod kinds;
mod metadata;
mod namespace_labels;
pub mod objects;
mod permit;
pub mod quota;
pub mod rbac;
mod reviews;
mod wait;

pub use self::client::{Cluster, Pages, cluster_name};
pub use self::errors::{if_found, is_unanswered, refusal_code, unless_untestable, within};
pub use self::kinds::{Namespaces, Query};
pub use self::metadata::{annotation, controller_of, created, label, name_of, namespace_of, parse};
pub use self::namespace_labels::NamespaceLabels;
pub use self::permit::WritePermit;
pub use self::reviews::Right;
pub use self::wait::wait_for;
