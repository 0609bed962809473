//! Containers beside Tiller that talk to it in plain text, and that mutual TLS would shut out.

use std::collections::HashSet;

use super::istio;
use crate::json::{Node, items, text};
use crate::tiller::{self, Address, Settings, Tiller};

/// The name of the first container that dials this Tiller in plain text.
pub fn in_plain_text<'a>(pod: &'a Node<'_>, tillers: &[Tiller], settings: &Settings) -> Option<&'a str> {
    let address = Address::parse(&settings.listen)?;
    let port = address.port?;
    let dialled = ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("{host}:{port}"));
    // Helm finds no pod without its labels, so on loopback only a neighbour can be this Tiller's client.
    let is_private = address.is_loopback && !tiller::has_helm_labels(pod);
    let dials = |word: &str| word.starts_with(&format!(":{port}")) || dialled.iter().any(|one| word.contains(one));
    let tillers: HashSet<_> = tillers.iter().map(|tiller| tiller.slot).collect();
    let neighbours = tiller::containers(pod).filter(|(slot, _)| slot.is_main() && !tillers.contains(slot));
    let mut plain = neighbours
        .map(|(_, container)| container)
        .filter(|container| container["name"] != istio::SIDECAR && !words(container).any(names_tls));
    let first = plain.next()?;
    let found = [first].into_iter().chain(plain).find(|container| words(container).any(dials));
    found.or(is_private.then_some(first)).map(|container| tiller::as_name(text(&container["name"])))
}

fn words<'a>(container: &'a Node<'_>) -> impl Iterator<Item = &'a str> {
    let variables = items(&container["env"]).iter().flat_map(|variable| [&variable["name"], &variable["value"]]);
    items(&container["command"]).iter().chain(items(&container["args"])).chain(variables).map(text)
}

fn names_tls(word: &str) -> bool {
    word.contains("tls") || word.contains("TLS")
}
