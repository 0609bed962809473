//! Where a role, a binding or a permission applies.

use std::fmt;

use crate::release::served::ObjectAddress;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Every namespace, and the objects that are in none.
    Cluster,
    Namespace(String),
}

impl Scope {
    pub fn namespace(name: &str) -> Self {
        Self::Namespace(name.to_owned())
    }

    /// An address has no namespace only if the server says that its kind is cluster-scoped.
    pub fn of(address: &ObjectAddress) -> Self {
        if address.namespace.is_empty() { Self::Cluster } else { Self::namespace(&address.namespace) }
    }

    /// Whether a right that is given in this scope holds in `other`.
    pub fn covers(&self, other: &Self) -> bool {
        *self == Self::Cluster || self == other
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => formatter.write_str("cluster-wide"),
            Self::Namespace(name) => write!(formatter, "in {name}"),
        }
    }
}
