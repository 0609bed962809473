//! Which containers of a pod are Tillers, and what their command lines really do.

mod address;
mod allowance;
mod environment;
mod flags;
mod image;
mod launch;
mod marks;
mod method;
mod pod;
mod shell;
mod storage;

pub use self::address::Address;
use self::allowance::{Allowance, MAX_TILLERS};
use self::environment::Environment;
pub use self::environment::is_hidden;
pub use self::flags::{Settings, excerpt};
use self::image::Image;
pub use self::image::Version;
pub use self::launch::CommandLine;
pub use self::method::{Change, Method};
pub use self::pod::{Malformed, Slot, containers, service_account};
pub use self::storage::Storage;
use crate::json::{Node, items, text};

pub const GRPC_PORT: u16 = 44134;
/// What Tiller does to its release records.
pub const STORAGE_VERBS: [&str; 5] = ["get", "list", "create", "update", "delete"];

/// A container that runs Tiller, or may.
#[derive(Debug)]
pub struct Tiller {
    pub slot: Slot,
    /// The container's.
    pub name: String,
    pub version: Option<Version>,
    pub releases_in: ReleaseNamespace,
    pub command_line: Result<CommandLine, Unreadable>,
}

/// Where a Tiller keeps its release records: `TILLER_NAMESPACE`, or else beside itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReleaseNamespace {
    Own,
    Named(String),
    Unknown,
}

/// Why we can't say what a Tiller will do. It never quotes a flag's value, which may be a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable(pub String);

/// The Tillers of a Pod or a pod template.
pub fn find(pod: &Node<'_>) -> Result<Vec<Tiller>, Malformed> {
    pod::check_shape(pod)?;
    let candidates: Vec<_> = containers(pod).filter(|(_, container)| mentions_tiller(container)).collect();
    let allowance = Allowance::among(candidates.len());
    let found = candidates
        .into_iter()
        .filter_map(|(slot, container)| read(slot, container, marks::show_a_tiller(container, false), allowance));
    let mut tillers: Vec<Tiller> = found.take(MAX_TILLERS + 1).collect();
    if let Some(last) = tillers.get_mut(MAX_TILLERS) {
        last.command_line = Err(Unreadable(format!("the pod has more than the limit of {MAX_TILLERS} Tillers")));
    }
    if has_helm_labels(pod) && !tillers.iter().any(|tiller| tiller.slot.is_main()) {
        tillers.extend(labelled_tiller(pod, allowance));
    }
    Ok(tillers)
}

impl Tiller {
    pub fn settings(&self) -> Option<&Settings> {
        self.command_line.as_ref().ok().map(CommandLine::settings)
    }
}

impl ReleaseNamespace {
    /// Where a switch to Secrets could hide releases, for a Tiller that runs in `own`. `None` stands for anywhere.
    pub fn at_stake<'a>(&'a self, own: &'a str) -> Vec<Option<&'a str>> {
        match self {
            Self::Own => vec![Some(own)],
            Self::Named(name) => vec![Some(own), Some(name)],
            Self::Unknown => vec![None],
        }
    }
}

/// The match conditions in `deploy/` make this same test, so they pass on every pod that we would act on.
fn mentions_tiller(container: &Node<'_>) -> bool {
    let words = items(&container["command"]).iter().chain(items(&container["args"]));
    let values = items(&container["env"]).iter().map(|variable| &variable["value"]);
    container["name"] == "tiller"
        || words.chain(values).chain([&container["image"]]).any(|value| text(value).contains("tiller"))
}

/// Cut to the longest name that Kubernetes takes. Admission comes before validation, and reports repeat a name.
pub fn as_name(text: &str) -> &str {
    crate::text::cut(text, 253)
}

pub fn has_helm_labels(pod: &Node<'_>) -> bool {
    let labels = &pod["metadata"]["labels"];
    labels["app"] == "helm" && labels["name"] == "tiller"
}

/// Helm's labels say that one container is Tiller, but not which: take the likeliest and spare its sidecars.
fn labelled_tiller(pod: &Node<'_>, allowance: Allowance) -> Option<Tiller> {
    let is_companion = |container: &Node<'_>| Image::parse(text(&container["image"])).is_companion;
    let rank = |container: &Node<'_>| {
        let has_port = items(&container["ports"]).iter().any(|port| port["containerPort"] == GRPC_PORT);
        (container["name"] != "tiller", is_companion(container), !has_port)
    };
    let may_be_it = |container: &Node<'_>| !is_companion(container) || marks::show_a_tiller(container, true);
    let (slot, container) = containers(pod)
        .filter(|(slot, container)| slot.is_main() && may_be_it(container))
        .min_by_key(|(_, container)| rank(container))?;
    read(slot, container, true, allowance)
}

/// `is_marked` when the image is Tiller's whatever its name.
fn read(slot: Slot, container: &Node<'_>, is_marked: bool, allowance: Allowance) -> Option<Tiller> {
    let mut image = Image::parse(&container["image"].scalar());
    image.is_tiller |= is_marked;
    // The tag of some other image says nothing about the Tiller inside it.
    image.version = image.version.filter(|_| image.is_tiller);
    let mut environment = Environment::of(container, allowance.expansion_bytes);
    let command_line = launch::read(container, &image, &mut environment, allowance.script_bytes)?;
    let releases_in = release_namespace(container, &environment);
    Some(Tiller {
        slot,
        name: as_name(text(&container["name"])).to_owned(),
        version: image.version,
        releases_in,
        command_line,
    })
}

fn release_namespace(container: &Node<'_>, environment: &Environment) -> ReleaseNamespace {
    const VARIABLE: &str = "TILLER_NAMESPACE";
    let from_own_metadata = items(&container["env"])
        .iter()
        .rfind(|variable| variable["name"] == VARIABLE)
        .is_some_and(|variable| variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace");
    match environment.get(VARIABLE) {
        "" => ReleaseNamespace::Own,
        _ if from_own_metadata => ReleaseNamespace::Own,
        name if is_hidden(name) => ReleaseNamespace::Unknown,
        name => ReleaseNamespace::Named(name.to_owned()),
    }
}

#[cfg(test)]
mod tests;
