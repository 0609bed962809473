//! The fields that the rules read, and that name an object. The webhook and `check` build no others.

use crate::json::lean::Keep;
use crate::names::{HARDENED_LABEL, MIRROR_ANNOTATION};

/// A Pod, a workload or a template.
pub static OBJECT: Keep = Keep::Only(&[("metadata", METADATA), ("spec", &SPEC)]);

/// Of a pod, or of a workload around one.
pub static SPEC: Keep = Keep::Only(&[
    ("containers", CONTAINER),
    ("initContainers", CONTAINER),
    ("ephemeralContainers", CONTAINER),
    ("volumes", &Keep::Only(&[("name", ALL), ("secret", ALL)])),
    ("serviceAccount", ALL),
    ("serviceAccountName", ALL),
    ("automountServiceAccountToken", ALL),
    ("hostNetwork", ALL),
    ("template", &OBJECT),
    ("jobTemplate", &OBJECT),
]);

pub const METADATA: &Keep = &Keep::Only(&[
    ("name", ALL),
    ("generateName", ALL),
    ("namespace", ALL),
    ("labels", &Keep::Only(&[("app", ALL), ("name", ALL), (HARDENED_LABEL, ALL)])),
    ("annotations", &Keep::Only(&[(MIRROR_ANNOTATION, ALL)])),
    ("ownerReferences", &Keep::Only(&[("kind", ALL)])),
]);

const CONTAINER: &Keep = &Keep::Only(&[
    ("name", ALL),
    ("image", ALL),
    ("command", ALL),
    ("args", ALL),
    ("env", ALL),
    ("envFrom", ALL),
    ("ports", &Keep::Only(&[("name", ALL), ("containerPort", ALL)])),
    ("volumeMounts", ALL),
    ("livenessProbe", PROBE),
    ("readinessProbe", PROBE),
    ("startupProbe", PROBE),
]);

const PROBE: &Keep = &Keep::Only(&[("tcpSocket", ALL), ("grpc", ALL)]);
const ALL: &Keep = &Keep::All;
