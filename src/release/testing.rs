//! A release, a server and live objects for the tests of the conversion.

use serde_json::{Value, json};

use super::convert::destination::{Destination, LiveObjects};
use super::helm2::{Release, Status, Timestamp};
use super::manifest::{Manifest, api_version_of, kind_of};
use super::served::Served;
use crate::yaml::YamlReader;

pub const OLD_OBJECTS: &str = include_str!("../../tests/removed-apis/old.yaml");
pub const NEW_OBJECTS: &str = include_str!("../../tests/removed-apis/new.yaml");

pub fn release(manifest: &str) -> Release {
    let mut release = Release {
        name: "shop".into(),
        namespace: "apps".into(),
        version: 7,
        manifest: manifest.into(),
        ..<_>::default()
    };
    release.info.state.set_code(Status::Deployed);
    release.info.last_deployed = Some(Timestamp { seconds: 1_500_000_000, nanos: 120_000_000 });
    (release.chart.metadata.name, release.chart.metadata.version) = ("store".into(), "1.2.0".into());
    release
}

pub fn parse(manifest: &str) -> Manifest {
    let manifest = Manifest::read(manifest, &mut YamlReader::default());
    manifest.check().unwrap();
    manifest
}

pub fn objects(manifest: &str) -> Vec<Value> {
    parse(manifest).objects().cloned().collect()
}

/// A server that has the kinds of these objects.
pub fn serving(manifest: &str) -> Served {
    let mut served = Served::default();
    for object in parse(manifest).objects() {
        let resource = json!({"name": "plural", "kind": kind_of(object), "namespaced": true});
        served.add(api_version_of(object), &json!({"resources": [resource]}));
    }
    served
}

pub fn today() -> Served {
    serving(&format!(
        "{NEW_OBJECTS}---\n{{apiVersion: v1, kind: Service}}\n---\n{{apiVersion: batch/v1, kind: Job}}\n---\n{{apiVersion: v1, kind: Secret}}"
    ))
}

pub fn live(manifest: &str) -> LiveObjects {
    let destination = Destination { served: &today(), live: &LiveObjects::default(), namespace: "apps" };
    objects(manifest).into_iter().map(|object| (destination.place(&object).unwrap(), Some(object))).collect()
}
