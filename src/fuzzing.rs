//! What the targets in `.fuzz/` run. Each panics when a promise is broken.
#![allow(clippy::unwrap_used, clippy::missing_panics_doc, reason = "a panic is how a fuzzer hears of a fault")]

use serde_json::{Value, json};

use crate::pki::VerifiedRequest;
use crate::policy::{self, Context, Mode, Stage};

/// Lines are words; an empty line ends `command` and starts `args`.
pub fn command_line(text: &str) {
    let (command, args) = text.split_once("\n\n").unwrap_or((text, ""));
    let words = |list: &str| list.split_terminator('\n').collect::<Value>();
    let env = json!([{"name": "A", "value": "--storage=secret -v"}, {"name": "B", "valueFrom": {}}, {"name": "C", "value": "x"}]);
    for image in ["tiller:v2.17.0", "tiller:v2.9.1", "tiller@sha256:01", "toolbox"] {
        what_is_admitted_is_safe(&json!({"image": image, "command": words(command), "args": words(args), "env": env}));
    }
}

pub fn image_name(image: &str) {
    what_is_admitted_is_safe(&json!({"image": image}));
}

pub fn certificate_request(bytes: &[u8]) {
    let _ = VerifiedRequest::from_pem(bytes);
    let _ = VerifiedRequest::from_pem(pem::encode(&pem::Pem::new("CERTIFICATE REQUEST", bytes)).as_bytes());
}

/// After the patch, a pod that was allowed is still a Tiller, passes the validator, and needs no second patch.
fn what_is_admitted_is_safe(container: &Value) {
    let mut pod = json!({"spec": {"containers": [container]}});
    let context = Context::new("team", Mode::Repair.into());
    let Some(verdict) = policy::judge(&(&pod).into(), &context).unwrap() else { return };
    json_patch::patch(&mut pod, &verdict.patch).unwrap();
    if verdict.is_allowed() {
        assert!(
            policy::judge(&(&pod).into(), &Context { stage: Stage::Final, ..context }).unwrap().unwrap().is_allowed(),
            "{pod}"
        );
        assert!(policy::judge(&(&pod).into(), &context).unwrap().unwrap().patch.is_empty(), "{pod}");
    }
}
