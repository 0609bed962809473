//! The parts of a pod that we read, and the types that they must have.

use crate::json::{Json, Node, Place, items, text};

const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// Where a container stands in its pod's spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    list: &'static str,
    index: usize,
}

impl Slot {
    pub fn is_main(self) -> bool {
        self.list == "containers"
    }

    pub fn container<J: Json>(self, pod: &J) -> &J {
        &pod["spec"][self.list][self.index]
    }

    pub fn place<'a>(self, spec: &Place<'a>) -> Place<'a> {
        spec.field(self.list).item(self.index)
    }
}

pub fn containers<J: Json>(pod: &J) -> impl Iterator<Item = (Slot, &J)> {
    CONTAINER_LISTS.into_iter().flat_map(move |list| {
        items(&pod["spec"][list]).iter().enumerate().map(move |(index, container)| (Slot { list, index }, container))
    })
}

/// The account that the pod runs as. `serviceAccount` is an old alias, which counts only on its own.
pub fn service_account(pod: &impl Json) -> &str {
    ["serviceAccountName", "serviceAccount"]
        .into_iter()
        .map(|field| text(&pod["spec"][field]))
        .find(|name| !name.is_empty())
        .unwrap_or("default")
}

/// A field of a type that no API server would take. Guessing at it could pass an unsafe Tiller.
#[derive(Debug, thiserror::Error)]
#[error("the pod's {path} must be {expected}")]
pub struct Malformed {
    path: String,
    expected: &'static str,
}

pub fn check_shape(pod: &Node<'_>) -> Result<(), Malformed> {
    let spec = &pod["spec"];
    MAPPING.check(pod, || "template".into())?;
    MAPPING.check(&pod["metadata"], || "metadata".into())?;
    MAPPING.check(&pod["metadata"]["labels"], || "metadata.labels".into())?;
    MAPPING.check(spec, || "spec".into())?;
    for list in CONTAINER_LISTS.into_iter().chain(["volumes"]) {
        MAPPINGS.check(&spec[list], || format!("spec.{list}"))?;
    }
    for (Slot { list, index }, container) in containers(pod) {
        for (field, shape) in CONTAINER_FIELDS {
            shape.check(&container[field], || format!("spec.{list}[{index}].{field}"))?;
        }
    }
    Ok(())
}

struct Shape {
    name: &'static str,
    fits: fn(&Node<'_>) -> bool,
}

impl Shape {
    fn check(&self, value: &Node<'_>, path: impl FnOnce() -> String) -> Result<(), Malformed> {
        if value.is_null() || (self.fits)(value) {
            Ok(())
        } else {
            Err(Malformed { path: path(), expected: self.name })
        }
    }
}

const MAPPING: Shape = Shape { name: "a mapping", fits: |value| value.is_map() };
const MAPPINGS: Shape =
    Shape { name: "a list of mappings", fits: |value| value.is_list() && items(value).iter().all(Node::is_map) };
const STRING: Shape = Shape { name: "a string", fits: |value| !value.is_list() && !value.is_map() };
const STRINGS: Shape =
    Shape { name: "a list of strings", fits: |value| value.is_list() && items(value).iter().all(STRING.fits) };
const CONTAINER_FIELDS: [(&str, Shape); 6] = [
    ("image", STRING),
    ("command", STRINGS),
    ("args", STRINGS),
    ("env", MAPPINGS),
    ("envFrom", MAPPINGS),
    ("volumeMounts", MAPPINGS),
];
