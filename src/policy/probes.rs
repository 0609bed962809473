//! Probes of the gRPC port, which the kubelet can no longer pass once Tiller is hardened.

use serde_json::json;

use super::Violation;
use super::istio::RelayedProbes;
use crate::finding::Rule;
use crate::json::{Edits, Json, Node, Place, items, text};
use crate::tiller::{Address, GRPC_PORT, Settings};

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// The port of Tiller's plain HTTP probe server, if the kubelet can reach it.
pub fn http_port(settings: &Settings) -> Option<u16> {
    let address = Address::parse(&settings.probe_listen).filter(|address| !address.is_loopback)?;
    address.port?.parse().ok().filter(|port| *port != 0 && settings.probe == Some(true))
}

/// Which probes the patch for some findings would break.
#[derive(Clone, Copy)]
pub struct Breakage {
    port: u16,
    /// TLS stops only gRPC probes; loopback stops TCP probes too.
    handlers: &'static [&'static str],
}

impl Breakage {
    pub fn of(settings: &Settings, findings: &[Violation]) -> Option<Self> {
        let has = |rule: Rule| findings.iter().any(|finding| finding.rule == rule);
        let handlers: &[&str] = match (has(Rule::NetworkListen), has(Rule::NoClientAuth)) {
            (true, _) => &["tcpSocket", "grpc"],
            (false, true) => &["grpc"],
            (false, false) => return None,
        };
        let port = Address::parse(&settings.listen)?.port.map_or(Ok(GRPC_PORT), str::parse).ok()?;
        Some(Self { port, handlers })
    }

    pub fn affects(self, container: &Node<'_>, relayed: Option<&RelayedProbes>) -> bool {
        PROBES.into_iter().any(|probe| self.breaks(container, &container[probe]))
            || relayed.is_some_and(|relayed| !self.among(relayed, container).is_empty())
    }

    /// Turns each broken probe into a TCP probe of `port`, and keeps its timing.
    pub fn move_to(self, port: u16, container: &Place<'_>, relayed: Option<&mut RelayedProbes>, edits: &mut Edits) {
        if let Some(relayed) = relayed {
            for path in self.among(relayed, container.node) {
                relayed.redirect(&path, port);
            }
        }
        for name in PROBES.into_iter().filter(|name| self.breaks(container.node, &container.node[*name])) {
            let probe = container.field(name);
            if !probe.node["grpc"].is_null() {
                edits.remove(probe.field("grpc"));
            }
            edits.set(&probe, &["tcpSocket", "port"], json!(port));
        }
    }

    fn among(self, relayed: &RelayedProbes, container: &Node<'_>) -> Vec<String> {
        relayed.find(text(&container["name"]), |probe| self.breaks(container, probe))
    }

    fn breaks(self, container: &Node<'_>, probe: &Node<'_>) -> bool {
        self.handlers.iter().map(|handler| &probe[*handler]["port"]).any(|target| {
            let is_named = |name: &str| {
                items(&container["ports"]).iter().any(|port| port["name"] == name && port["containerPort"] == self.port)
            };
            *target == self.port || target.as_text().is_some_and(is_named)
        })
    }
}
