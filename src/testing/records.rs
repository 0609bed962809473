//! Records and a Deployment, as Tiller and `helm init` write them.

use serde_json::{Value, json};

use crate::release::helm2::{Release, Status};
use crate::release::record::{Header, Medium, ReleaseRecord};
use crate::testing::IMAGE;

pub const TEAM: &str = "team";

/// Revision `version` of a release in `TEAM`.
pub fn release(name: &str, version: i32, status: Status, manifest: &str) -> Release {
    let mut release =
        Release { name: name.into(), namespace: TEAM.into(), version, manifest: manifest.into(), ..Release::default() };
    release.info.state.set_code(status);
    release
}

pub fn record(medium: Medium, release: &Release) -> ReleaseRecord {
    let Release { name, version, .. } = release;
    let labels =
        json!({"OWNER": "TILLER", "NAME": name, "VERSION": version.to_string(), "STATUS": release.status().name()});
    let name = format!("{name}.v{version}");
    let metadata = json!({"name": name, "namespace": TEAM, "uid": format!("{medium} {name}"), "labels": labels});
    let content = [("release".to_owned(), release.pack().into_bytes())].into();
    ReleaseRecord { header: Header::of(medium, &json!({"metadata": metadata})), content, is_immutable: false }
}

/// As a plain `helm init` makes it.
pub fn tiller_deployment() -> Value {
    let labels = json!({"app": "helm", "name": "tiller"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "tiller", "image": IMAGE}]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "tiller-deploy", "namespace": TEAM},
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template},
    })
}
