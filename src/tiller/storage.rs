//! Where a Tiller keeps its releases.

use serde::Serialize;

/// The values of `--storage` that Tiller knows. With any other it keeps releases in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Storage {
    ConfigMap,
    Secret,
    Sql,
    Memory,
}
