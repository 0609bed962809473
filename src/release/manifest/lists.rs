//! Lists in a manifest. Kubernetes takes whatever has `items` for one, whatever its kind.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Edited, api_version_of, kind_of};
use crate::json::items;
use crate::yaml::{YamlReader, size_in_memory};

/// Gives the items of a typed list, such as a `RoleList`, the kind and version that Kubernetes infers for them. It
/// does so only for a document's own items, and only for those that name neither.
pub fn complete(document: &mut Value, reader: &mut YamlReader) -> Result<()> {
    let mut keys = document.as_object().into_iter().flatten().map(|(key, _)| key);
    ensure!(
        !keys.any(|key| key != "items" && key.len() < 10 && key.to_uppercase() == "ITEMS"),
        "it spells items with capitals, which only some versions of Helm take for a list"
    );
    let Some(list) = document.get_mut("items") else { return Ok(()) };
    if list.is_null() {
        *list = json!([]);
    }
    let inferred = json!({"apiVersion": api_version_of(document), "kind": item_kind_of(document)});
    let is_untyped =
        |item: &&mut Value| item.is_object() && kind_of(item).is_empty() && api_version_of(item).is_empty();
    for item in document["items"].as_array_mut().into_iter().flatten().filter(is_untyped) {
        reader.spend(size_in_memory(&inferred))?;
        for field in ["apiVersion", "kind"] {
            item[field] = inferred[field].clone();
        }
    }
    Ok(())
}

/// Empty for a plain `List`.
pub fn item_kind_of(list: &Value) -> &str {
    kind_of(list).strip_suffix("List").unwrap_or(kind_of(list))
}

pub fn is_list(value: &Value) -> bool {
    value["items"].is_array() || (kind_of(value) == "List" && value["items"].is_null())
}

pub fn flatten(value: &Value) -> Vec<&Value> {
    match kind_of(value) {
        _ if is_list(value) => items(&value["items"]).iter().flat_map(flatten).collect(),
        "" => Vec::new(),
        _ => vec![value],
    }
}

pub fn edit_within(value: &mut Value, edit: &mut impl FnMut(&mut Value) -> Edited) -> Edited {
    if !is_list(value) {
        return if kind_of(value).is_empty() { Edited::No } else { edit(value) };
    }
    let Some(Value::Array(list)) = value.get_mut("items") else { return Edited::No };
    let mut is_edited = false;
    list.retain_mut(|item| {
        let edited = edit_within(item, edit);
        is_edited |= edited != Edited::No;
        edited != Edited::Dropped
    });
    if is_edited { make_plain(value) } else { Edited::No }
}

/// A typed list would still name the removed version.
pub fn make_plain(list: &mut Value) -> Edited {
    if items(&list["items"]).is_empty() {
        return Edited::Dropped;
    }
    (list["apiVersion"], list["kind"]) = ("v1".into(), "List".into());
    Edited::Yes
}
