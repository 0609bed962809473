//! The fields that the rules read, and that name an object. The webhook and `check` build no others.

use super::gate::SECURITY_POLICY_ANNOTATION;
use crate::json::lean::FieldMask;
use crate::names::{HARDENED_LABEL, MIRROR_ANNOTATION};

/// The fields that the rules read of a Pod, a workload or a template.
pub static OBJECT: FieldMask = FieldMask::Only(&[("metadata", METADATA), ("spec", &SPEC)]);

/// The fields that the rules read in the spec of a pod, or of a workload around one.
pub static SPEC: FieldMask = FieldMask::Only(&[
    ("containers", CONTAINER),
    ("initContainers", CONTAINER),
    ("ephemeralContainers", CONTAINER),
    ("volumes", &FieldMask::Only(&[("name", ALL), ("secret", ALL), ("emptyDir", ALL)])),
    ("securityContext", SECURITY_CONTEXT),
    ("serviceAccount", ALL),
    ("serviceAccountName", ALL),
    ("automountServiceAccountToken", ALL),
    ("hostNetwork", ALL),
    ("template", &OBJECT),
    ("jobTemplate", &OBJECT),
]);

pub const METADATA: &FieldMask = &FieldMask::Only(&[
    ("name", ALL),
    ("generateName", ALL),
    ("namespace", ALL),
    ("labels", &FieldMask::Only(&[("app", ALL), ("name", ALL), (HARDENED_LABEL, ALL)])),
    ("annotations", &FieldMask::Only(&[(MIRROR_ANNOTATION, ALL), (SECURITY_POLICY_ANNOTATION, ALL)])),
    ("ownerReferences", &FieldMask::Only(&[("kind", ALL)])),
]);

const CONTAINER: &FieldMask = &FieldMask::Only(&[
    ("name", ALL),
    ("image", ALL),
    ("command", ALL),
    ("args", ALL),
    ("env", ALL),
    ("envFrom", ALL),
    ("ports", &FieldMask::Only(&[("name", ALL), ("containerPort", ALL)])),
    ("volumeMounts", ALL),
    ("securityContext", SECURITY_CONTEXT),
    ("livenessProbe", PROBE),
    ("readinessProbe", PROBE),
    ("startupProbe", PROBE),
]);

const SECURITY_CONTEXT: &FieldMask = &FieldMask::Only(&[("runAsUser", ALL), ("seccompProfile", ALL)]);
const PROBE: &FieldMask = &FieldMask::Only(&[("tcpSocket", ALL), ("grpc", ALL)]);
const ALL: &FieldMask = &FieldMask::All;
