//! AdmissionReview on the wire. v1 and v1beta1 have the same layout.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::Patch;
use serde::Serialize;
use serde_json::{Value, json};

use crate::json::lean::{self, FieldMask};
use crate::json::{Json, Node, text};
use crate::policy::fields;

/// Two bytes of JSON can make a whole `Node`, so a review within the size limit could otherwise fill our memory.
pub const MAX_VALUES: usize = 100_000;
/// The size limit of each field that a reply or a log line repeats.
const MAX_FIELD_BYTES: usize = 64 * 1024;
/// Enough that the buffer for a Tiller's patch or reply need not grow.
const USUAL_REPLY_BYTES: usize = 2048;
const VERSIONS: [&str; 2] = ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"];
const KIND: &str = "AdmissionReview";

macro_rules! review_with_object {
    ($object:expr) => {
        FieldMask::Only(&[
            ("apiVersion", &FieldMask::All),
            ("kind", &FieldMask::All),
            (
                "request",
                &FieldMask::Only(&[
                    ("uid", &FieldMask::All),
                    ("kind", &FieldMask::Only(&[("kind", &FieldMask::All)])),
                    ("operation", &FieldMask::All),
                    ("namespace", &FieldMask::All),
                    ("userInfo", &FieldMask::Only(&[("username", &FieldMask::All)])),
                    ("object", $object),
                ]),
            ),
        ])
    };
}
static ENVELOPE: FieldMask = review_with_object!(&FieldMask::Only(&[]));
static WITH_POD: FieldMask = review_with_object!(&fields::OBJECT);

/// A body, read in one pass and no further than the decision needs.
pub struct Review<'a> {
    body: &'a str,
    tree: Node<'a>,
    mentions_tiller: bool,
    /// Why the object is not in the tree.
    fault: Option<String>,
}

pub struct Request<'a> {
    api_version: &'a str,
    pub uid: &'a str,
    pub kind: &'a str,
    pub operation: Operation,
    pub namespace: &'a str,
    pub username: &'a str,
    pub mentions_tiller: bool,
    /// Empty when the review does not mention Tiller. An error when it is past a limit.
    pub object: Result<&'a Node<'a>, &'a str>,
    body: &'a str,
}

/// Which of our two webhooks was called. Logs and metrics call it the `door`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Endpoint {
    Mutate,
    Validate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// The HTTP code and message that the user will see.
    pub denial: Option<(u16, String)>,
    pub patch: Patch,
    pub warnings: Vec<String>,
}

impl<'a> Review<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let body = str::from_utf8(body)?;
        let read = |mask| lean::parse_json(body, mask, MAX_VALUES);
        let mentions_tiller = mentions_tiller(body);
        let (tree, fault) = match read(if mentions_tiller { &WITH_POD } else { &ENVELOPE }) {
            Ok(tree) => (tree, None),
            Err(fault) => (read(&ENVELOPE)?, Some(fault.to_string())),
        };
        Ok(Self { body, tree, mentions_tiller, fault })
    }

    pub fn request(&self) -> Result<Request<'_>> {
        let (api_version, request) = (text(&self.tree["apiVersion"]), &self.tree["request"]);
        ensure!(VERSIONS.contains(&api_version) && self.tree["kind"] == KIND, "it has another apiVersion or kind");
        let repeated =
            [&request["uid"], &request["kind"]["kind"], &request["namespace"], &request["userInfo"]["username"]];
        ensure!(
            repeated.iter().all(|field| text(*field).len() <= MAX_FIELD_BYTES),
            "its uid, kind, namespace or username is past the limit of {MAX_FIELD_BYTES} bytes"
        );
        Ok(Request {
            api_version,
            uid: request["uid"].as_text().context("it has no request.uid")?,
            kind: request["kind"]["kind"].as_text().context("it has no request.kind.kind")?,
            operation: text(&request["operation"]).parse().ok().context("it has no known request.operation")?,
            namespace: text(&request["namespace"]),
            username: text(&request["userInfo"]["username"]),
            mentions_tiller: self.mentions_tiller,
            object: self.fault.as_deref().map_or(Ok(&request["object"]), Err),
            body: self.body,
        })
    }
}

/// Every Tiller has this word somewhere in its JSON, unless a letter of it is escaped.
pub fn mentions_tiller(json: &str) -> bool {
    ["tiller", "\\u006", "\\u007"].iter().any(|word| json.contains(word))
}

impl<'a> Request<'a> {
    /// The JSON of the `object` and the `oldObject`. Finding them takes more passes over the body.
    pub fn texts(&self) -> [Option<&'a str>; 2] {
        let request = lean::find(self.body, "/request");
        ["/object", "/oldObject"].map(|pointer| lean::find(request?, pointer))
    }

    /// The API server takes a reply for a failed call unless it repeats the request's uid, version and kind.
    pub fn reply(&self, decision: &Decision) -> serde_json::Result<Vec<u8>> {
        let status = decision.denial.as_ref().map(|(code, message)| {
            let reason = if *code == 403 { "Forbidden" } else { "BadRequest" };
            json!({"status": "Failure", "code": code, "reason": reason, "message": message})
        });
        let patch = (!decision.patch.is_empty()).then(|| encode(&decision.patch)).transpose()?;
        let response = Response {
            uid: self.uid,
            allowed: status.is_none(),
            status,
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch: patch.map(|patch| BASE64_STANDARD.encode(patch)),
            warnings: &decision.warnings,
        };
        encode(&Reply { api_version: self.api_version, kind: KIND, response })
    }
}

fn encode(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(USUAL_REPLY_BYTES);
    serde_json::to_writer(&mut json, value).map(|()| json)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    api_version: &'a str,
    kind: &'static str,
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
