//! Helm 2's record of one revision: the protobuf `hapi.release.Release`, and its packing.

mod field_count;
pub mod given_values;
pub mod limits;
pub mod reused_values;
pub mod values;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use prost::{Enumeration, Message};
use strum::{EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

use self::field_count::{MAX_FIELDS, Part, count_fields};
use super::packing;

#[derive(Clone, PartialEq, Message)]
pub struct Release {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub info: Info,
    #[prost(message, required, tag = "3")]
    pub chart: StoredChart,
    /// The values that the user gave.
    #[prost(message, required, tag = "4")]
    pub config: Config,
    #[prost(string, tag = "5")]
    pub manifest: String,
    #[prost(message, repeated, tag = "6")]
    pub hooks: Vec<Hook>,
    #[prost(int32, tag = "7")]
    pub version: i32,
    #[prost(string, tag = "8")]
    pub namespace: String,
}

impl Release {
    /// Decodes the bytes of a record's `release` key.
    pub fn unpack(record: &[u8]) -> Result<Self> {
        let message = packing::unpack(record)?;
        ensure!(
            count_fields(&message, Part::Release, 0) <= MAX_FIELDS,
            "its record holds more than {MAX_FIELDS} files, hooks and other parts"
        );
        let release = Self::decode(message.as_slice()).ok();
        // Many short texts pass for a protobuf that has none of our fields.
        let release =
            release.filter(|release| !release.name.is_empty()).context("its record is not a Helm 2 release")?;
        limits::check_release(&release).map(|()| release)
    }

    pub fn pack(&self) -> String {
        packing::pack(&self.encode_to_vec(), flate2::Compression::fast())
    }

    pub fn status(&self) -> Status {
        self.info.state.code()
    }

    /// As `helm list` shows it: `shop-1.2.0`.
    pub fn chart_label(&self) -> String {
        format!("{}-{}", self.chart.metadata.name, self.chart.metadata.version)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Info {
    #[prost(message, required, tag = "1")]
    pub state: StatusReport,
    #[prost(message, optional, tag = "2")]
    pub first_deployed: Option<Timestamp>,
    #[prost(message, optional, tag = "3")]
    pub last_deployed: Option<Timestamp>,
    #[prost(message, optional, tag = "4")]
    pub deleted: Option<Timestamp>,
    /// Bytes, like the notes, because older Tillers stored text without checking that it is UTF-8.
    #[prost(bytes, tag = "5")]
    pub description: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatusReport {
    #[prost(enumeration = "Status", tag = "1")]
    pub code: i32,
    #[prost(bytes, tag = "4")]
    pub notes: Vec<u8>,
    #[prost(message, required, tag = "5")]
    pub last_tests: TestSuite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, IntoStaticStr, EnumIter)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Unknown = 0,
    Deployed = 1,
    Deleted = 2,
    Superseded = 3,
    Failed = 4,
    Deleting = 5,
    PendingInstall = 6,
    PendingUpgrade = 7,
    PendingRollback = 8,
}

impl Status {
    /// The status as the label `STATUS` spells it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The status as Helm 3's label `status` spells it.
    pub fn helm3_name(self) -> String {
        match self {
            Self::Deleted => "uninstalled".to_owned(),
            Self::Deleting => "uninstalling".to_owned(),
            other => other.name().to_lowercase().replace('_', "-"),
        }
    }

    pub fn from_name(name: &str) -> Self {
        Self::iter().find(|status| status.name() == name).unwrap_or(Self::Unknown)
    }

    pub fn from_helm3_name(name: &str) -> Self {
        Self::iter().find(|status| status.helm3_name() == name).unwrap_or(Self::Unknown)
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::PendingInstall | Self::PendingUpgrade | Self::PendingRollback)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct TestSuite {
    #[prost(message, repeated, tag = "3")]
    pub results: Vec<TestRun>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TestRun {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(enumeration = "TestStatus", tag = "2")]
    pub status: i32,
    #[prost(message, optional, tag = "4")]
    pub started_at: Option<Timestamp>,
    #[prost(message, optional, tag = "5")]
    pub completed_at: Option<Timestamp>,
}

/// Named as Helm 3 names a hook's phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, IntoStaticStr)]
pub enum TestStatus {
    Unknown = 0,
    Succeeded = 1,
    Failed = 2,
    Running = 3,
}

#[derive(Clone, PartialEq, Message)]
pub struct StoredChart {
    #[prost(message, required, boxed, tag = "1")]
    pub metadata: Box<ChartMetadata>,
    #[prost(message, repeated, tag = "2")]
    pub templates: Vec<ChartFile>,
    /// Tiller stores only the subcharts that were switched on, each under its alias.
    #[prost(message, repeated, tag = "3")]
    pub subcharts: Vec<StoredChart>,
    #[prost(message, required, tag = "4")]
    pub values: Config,
    #[prost(message, repeated, tag = "5")]
    pub files: Vec<ChartFile>,
}

/// Serializes as `Chart.yaml`. `engine` and `tillerVersion` mean nothing to Helm 3, and are not read.
#[derive(Clone, PartialEq, Message, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartMetadata {
    #[prost(string, tag = "10")]
    pub api_version: String,
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub version: String,
    #[prost(string, tag = "13")]
    pub app_version: String,
    #[prost(string, tag = "17")]
    pub kube_version: String,
    #[prost(string, tag = "5")]
    pub description: String,
    #[prost(string, tag = "2")]
    pub home: String,
    #[prost(string, tag = "9")]
    pub icon: String,
    #[prost(string, repeated, tag = "3")]
    pub sources: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    pub keywords: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub maintainers: Vec<Maintainer>,
    #[prost(string, tag = "11")]
    pub condition: String,
    #[prost(string, tag = "12")]
    pub tags: String,
    #[prost(bool, tag = "14")]
    pub deprecated: bool,
    #[prost(btree_map = "string, string", tag = "16")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message, serde::Serialize)]
pub struct Maintainer {
    #[prost(string, tag = "1")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[prost(string, tag = "2")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub email: String,
    #[prost(string, tag = "3")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub url: String,
}

/// A template, or the `Any` in which Helm keeps another file: the two have the same fields.
#[derive(Clone, PartialEq, Message)]
pub struct ChartFile {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes, tag = "2")]
    pub data: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Config {
    /// YAML, which Tiller did not check to be UTF-8.
    #[prost(bytes, tag = "1")]
    pub raw: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Hook {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub path: String,
    #[prost(string, tag = "4")]
    pub manifest: String,
    #[prost(enumeration = "Event", repeated, tag = "5")]
    pub events: Vec<i32>,
    #[prost(message, optional, tag = "6")]
    pub last_run: Option<Timestamp>,
    #[prost(int32, tag = "7")]
    pub weight: i32,
    #[prost(enumeration = "DeletePolicy", repeated, tag = "8")]
    pub delete_policies: Vec<i32>,
}

/// Named as in a Helm 3 record. Helm 3 knows neither of the last two, and never runs a hook for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Event {
    Unknown = 0,
    PreInstall = 1,
    PostInstall = 2,
    PreDelete = 3,
    PostDelete = 4,
    PreUpgrade = 5,
    PostUpgrade = 6,
    PreRollback = 7,
    PostRollback = 8,
    Test = 9,
    TestFailure = 10,
    CrdInstall = 11,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum DeletePolicy {
    HookSucceeded = 0,
    HookFailed = 1,
    BeforeHookCreation = 2,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}
