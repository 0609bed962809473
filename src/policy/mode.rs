//! What a namespace's labels ask of us.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::Serialize;

use crate::names::{GATE_LABEL, LISTEN_LABEL, MODE_LABEL, RETIRED_LABEL};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Reject an unsafe account or storage; patch in mutual TLS and loopback
    #[default]
    Enforce,
    /// As enforce, but patch the account and the storage too
    Repair,
    /// Change and reject nothing
    Warn,
    /// Do not look
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceSettings {
    pub mode: Mode,
    /// In-cluster clients dial Tiller, so it may listen beyond loopback.
    pub listens_on_network: bool,
    /// Its releases have left for Helm 3, and no new Tiller may start.
    pub is_retired: bool,
    /// Each new Tiller pod gets the gate.
    pub is_gated: bool,
}

impl NamespaceSettings {
    pub fn from_labels(labels: &BTreeMap<String, String>, default_mode: Mode) -> Self {
        // A misspelt mode must not switch the guard off.
        let parse = |value: &String| Mode::from_str(value, false).unwrap_or(Mode::Enforce);
        Self {
            mode: labels.get(MODE_LABEL).map_or(default_mode, parse),
            listens_on_network: labels.get(LISTEN_LABEL).is_some_and(|value| value == "network"),
            is_retired: labels.get(RETIRED_LABEL).is_some_and(|value| value == "true"),
            is_gated: labels.get(GATE_LABEL).is_some_and(|value| value == "true"),
        }
    }
}

impl From<Mode> for NamespaceSettings {
    fn from(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }
}
