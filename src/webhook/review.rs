//! AdmissionReview on the wire. v1 and v1beta1 have the same layout.

use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::Patch;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review<'a> {
    api_version: ApiVersion,
    kind: Kind,
    #[serde(borrow)]
    pub request: Request<'a>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum ApiVersion {
    #[serde(rename = "admission.k8s.io/v1")]
    V1,
    #[serde(rename = "admission.k8s.io/v1beta1")]
    V1Beta1,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Kind {
    AdmissionReview,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    pub uid: String,
    pub kind: ObjectKind,
    pub operation: Operation,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: UserInfo,
    /// Left as text: most objects hold no Tiller, and need not be parsed.
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct ObjectKind {
    pub kind: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UserInfo {
    pub username: String,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// The HTTP code and message that the user will see.
    pub denial: Option<(u16, String)>,
    pub patch: Patch,
    pub warnings: Vec<String>,
}

impl<'a> Review<'a> {
    pub fn parse(body: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(body)
    }

    /// The API server takes a reply for a failed call unless it repeats the request's uid, version and kind.
    pub fn reply(&self, decision: &Decision) -> Value {
        let mut response = json!({"uid": self.request.uid, "allowed": decision.denial.is_none()});
        if let Some((code, message)) = &decision.denial {
            let reason = if *code == 403 { "Forbidden" } else { "BadRequest" };
            response["status"] = json!({"status": "Failure", "code": code, "reason": reason, "message": message});
        }
        if !decision.patch.is_empty() {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(BASE64_STANDARD.encode(decision.patch.to_string()));
        }
        if !decision.warnings.is_empty() {
            response["warnings"] = json!(decision.warnings);
        }
        json!({"apiVersion": self.api_version, "kind": self.kind, "response": response})
    }
}
