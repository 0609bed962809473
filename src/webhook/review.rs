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
    pub fn reply<'b>(&'b self, decision: &'b Decision) -> serde_json::Result<Reply<'b>> {
        let status = decision.denial.as_ref().map(|(code, message)| {
            json!({"status": "Failure", "code": code, "reason": if *code == 403 { "Forbidden" } else { "BadRequest" }, "message": message})
        });
        let patch = (!decision.patch.is_empty()).then(|| serde_json::to_vec(&decision.patch)).transpose()?;
        let response = Response {
            uid: &self.request.uid,
            allowed: status.is_none(),
            status,
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch: patch.map(|patch| BASE64_STANDARD.encode(patch)),
            warnings: &decision.warnings,
        };
        Ok(Reply { api_version: self.api_version, kind: self.kind, response })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply<'a> {
    api_version: ApiVersion,
    kind: Kind,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    warnings: &'a [String],
}
