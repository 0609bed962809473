//! What `helm init` leaves on Tiller's container whatever the image is called, and how much of that makes a Tiller.
//!
//! A client or a proxy may share some of it: Tiller's port, `TILLER_NAMESPACE`, or the word in its image's name.

use super::GRPC_PORT;
use super::flags::is_flag;
use super::image::{Image, is_tiller_program};
use crate::json::{Node, items, text};

const PROBE_PORT: u16 = 44135;
const ENOUGH: usize = 5;
/// Helm connects to whatever pod has them.
const LABELS_WEIGHT: usize = 2;

/// `is_labelled` when the pod has Helm's labels and no other Tiller to explain them.
pub fn show_a_tiller(container: &Node<'_>, is_labelled: bool) -> bool {
    let has_port = |number: u16| items(&container["ports"]).iter().any(|port| port["containerPort"] == number);
    let has_variable = |name: &str| items(&container["env"]).iter().any(|variable| variable["name"] == name);
    let first_word = items(&container["command"]).iter().chain(items(&container["args"])).next().map(text);
    let marks = [
        container["name"] == "tiller",
        Image::parse(text(&container["image"])).is_companion,
        has_port(GRPC_PORT),
        has_port(PROBE_PORT),
        has_variable("TILLER_NAMESPACE"),
        has_variable("TILLER_HISTORY_MAX"),
        first_word.is_none_or(|word| is_flag(word) || is_tiller_program(word)),
    ];
    marks.into_iter().map(usize::from).sum::<usize>() + usize::from(is_labelled) * LABELS_WEIGHT >= ENOUGH
}
