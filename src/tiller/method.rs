//! The gRPC methods that Tiller serves.

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

/// Each but `HealthCheck` is named as in `hapi.services.tiller.ReleaseService`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumIter)]
pub enum Method {
    InstallRelease,
    UpdateRelease,
    RollbackRelease,
    UninstallRelease,
    RunReleaseTest,
    GetReleaseContent,
    GetHistory,
    ListReleases,
    GetReleaseStatus,
    GetVersion,
    HealthCheck,
}

/// What a method does to a release, by the name of its Helm command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Change {
    Install,
    Upgrade,
    Rollback,
    Delete,
    Test,
}

impl Method {
    pub fn at(path: &str) -> Option<Self> {
        Self::iter().find(|method| method.path() == path)
    }

    pub fn path(self) -> String {
        match self {
            Self::HealthCheck => "/grpc.health.v1.Health/Check".into(),
            _ => format!("/hapi.services.tiller.ReleaseService/{self}"),
        }
    }

    pub fn change(self) -> Option<Change> {
        match self {
            Self::InstallRelease => Some(Change::Install),
            Self::UpdateRelease => Some(Change::Upgrade),
            Self::RollbackRelease => Some(Change::Rollback),
            Self::UninstallRelease => Some(Change::Delete),
            Self::RunReleaseTest => Some(Change::Test),
            _ => None,
        }
    }

    /// Whether someone who may only look may call it.
    pub fn is_for_viewers(self) -> bool {
        matches!(self, Self::ListReleases | Self::GetReleaseStatus | Self::GetHistory | Self::GetVersion)
    }
}
