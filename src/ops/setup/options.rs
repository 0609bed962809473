//! What `setup` is asked for.

use std::time::Duration;

use serde_json::{Value, json};

use crate::json::field_mut;
use crate::survey::made::SETUP_LABEL;

#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Options {
    /// The namespace that Tiller runs in.
    pub namespace: String,
    /// Where Tiller is to be fetched from.
    pub from: Option<String>,
    /// `None` adds the gate, unless earlier runs have settled otherwise.
    pub gate: Option<GateSwitch>,
    pub resource_namespaces: Vec<String>,
    pub cluster_admin: bool,
    /// Whether to fit the releases beyond the rights of the account that Tiller leaves.
    pub fit_releases: bool,
    /// The releases whose rights may amount to cluster-admin, or rest on hooks outside their namespace.
    pub allow_escalation: Vec<String>,
    pub labels: Vec<(String, String)>,
    pub annotations: Vec<(String, String)>,
    pub prune: bool,
    pub ignore_pending: bool,
    pub timeout: Duration,
}

impl Options {
    /// Gives an object that `setup` makes its labels and annotations.
    pub(super) fn mark(&self, object: &mut Value) {
        let own = (SETUP_LABEL.to_owned(), self.namespace.clone());
        let labels = self.labels.iter().chain([&own]).map(|pair| ("labels", pair));
        for (map, (key, value)) in labels.chain(self.annotations.iter().map(|pair| ("annotations", pair))) {
            *field_mut(object, &["metadata", map, key]) = json!(value);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GateSwitch {
    On,
    Off,
}
