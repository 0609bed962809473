//! What takes the place of a migrated release's first record.
//!
//! A forgotten `helm upgrade --install` makes Tiller overwrite `NAME.v1` with a FAILED record, and purging that would
//! delete the workload. An immutable object under that name stops the overwrite.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::read::kind_of;
use crate::names::FORMAT_ANNOTATION;
use crate::release::record::{Medium, ReleaseRecord};

pub const PLACEHOLDER_LABEL: &str = "tillerguard.dev/placeholder";
/// The first Kubernetes with immutable ConfigMaps and Secrets.
pub const IMMUTABLE_SINCE: u32 = 19;
/// It stands under the key `release`, since an older Tiller panics on an empty one, and is no base64.
const NOTICE: &str = "This release has moved to Helm 3.";

pub fn name(release: &str) -> String {
    format!("{release}.v1")
}

pub fn object(medium: Medium, namespace: &str, release: &str) -> Value {
    let notice = if medium == Medium::Secret { BASE64_STANDARD.encode(NOTICE) } else { NOTICE.to_owned() };
    let mut object =
        kind_of(medium).object(namespace, &name(release), json!({"immutable": true, "data": {"release": notice}}));
    object["metadata"]["labels"] = json!({PLACEHOLDER_LABEL: "true"});
    object["metadata"]["annotations"] = json!({FORMAT_ANNOTATION: "1"});
    object
}

/// By its content, since a label is anyone's word.
pub fn is_one(record: &ReleaseRecord) -> bool {
    record.payload() == Some(NOTICE.as_bytes())
}
