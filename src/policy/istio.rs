//! Istio's injector turns a TCP or gRPC probe into an HTTP probe of its agent, and keeps the original in a variable.
//! If it ran before us, that is where the probe must be moved.

use serde_json::{Value, json};

use crate::json::{Edits, Node, Place, items, text};
use crate::tiller::{Slot, containers};

pub const SIDECAR: &str = "istio-proxy";
const VARIABLE: &str = "ISTIO_KUBE_APP_PROBERS";
/// A real one has some hundred bytes for each container.
const MAX_BYTES: usize = 64 * 1024;

pub struct RelayedProbes {
    sidecar: Slot,
    variable: usize,
    /// The probes that Istio's agent relays, by the path at which it answers each.
    probes: Value,
    is_changed: bool,
}

impl RelayedProbes {
    pub fn of(pod: &Node<'_>) -> Option<Self> {
        let (sidecar, container) = containers(pod).find(|(_, container)| container["name"] == SIDECAR)?;
        let variable = items(&container["env"]).iter().rposition(|variable| variable["name"] == VARIABLE)?;
        let json = Some(text(&container["env"][variable]["value"])).filter(|json| json.len() <= MAX_BYTES)?;
        Some(Self { sidecar, variable, probes: serde_json::from_str(json).ok()?, is_changed: false })
    }

    /// The paths of a container's probes for which `is_broken` holds.
    pub fn find(&self, container: &str, is_broken: impl Fn(&Node<'_>) -> bool) -> Vec<String> {
        let paths = ["livez", "readyz", "startupz"].map(|probe| format!("/app-health/{container}/{probe}"));
        paths.into_iter().filter(|path| is_broken(&(&self.probes[path]).into())).collect()
    }

    /// Makes it a TCP probe of `port`, and keeps its timeout.
    pub fn redirect(&mut self, path: &str, port: u16) {
        json_patch::merge(&mut self.probes, &json!({path: {"grpc": null, "tcpSocket": {"port": port}}}));
        self.is_changed = true;
    }

    pub fn write(self, spec: &Place<'_>, edits: &mut Edits) {
        if self.is_changed {
            let value = self.sidecar.place(spec).field("env").item(self.variable).field("value");
            edits.replace(value, self.probes.to_string().into());
        }
    }
}
