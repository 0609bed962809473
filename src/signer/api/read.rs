//! `get`, `list` and `delete`, which revokes.
//!
//! A revoked or ended certificate answers 404, or kubectl and the namespace controller would wait for it for ever.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, Response};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Call, MAX_BODY_BYTES, Shared};
use crate::json::items;
use crate::ledger::record::{Origin, REVOKED_LABEL, Record};
use crate::ledger::resource::{API_VERSION, COLUMNS, ClientCertificate, GROUP, KIND, PLURAL};
use crate::server::Refusal;
use crate::server::read_body;
use crate::signer::issue::Backend;

pub async fn list<B: Backend>(State(api): Shared<B>, call: Call) -> Response {
    let work = async {
        if call.options.watch.as_ref().is_some_and(|watch| watch != "false") {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("{PLURAL} can't be watched")).into());
        }
        let wants_revoked = match call.options.label_selector.replace("==", "=").split_once('=') {
            None if call.options.label_selector.is_empty() => false,
            Some((REVOKED_LABEL, value @ ("true" | "false"))) => value == "true",
            _ => {
                return Err(Refusal::bad_request(format!("the only label to select by is {REVOKED_LABEL}=true")).into());
            }
        };
        let name = match call.options.field_selector.split_once('=') {
            None if call.options.field_selector.is_empty() => None,
            Some(("metadata.name", name)) if !name.contains(',') => Some(name.trim_start_matches('=')),
            _ => return Err(Refusal::bad_request("the only field to select by is metadata.name").into()),
        };
        let now = Timestamp::now();
        let mut records = visible(&*api.backend, &call.namespace).await?;
        records.retain(|record| if wants_revoked { record.revoked.is_some() } else { record.is_live(now) });
        records.retain(|record| name.is_none_or(|name| record.name == name));
        let objects: Vec<ClientCertificate> = records.into_iter().map(Into::into).collect();
        let list =
            || json!({"apiVersion": API_VERSION, "kind": format!("{KIND}List"), "metadata": {}, "items": objects});
        Ok(Json(call.table_version.map_or_else(list, |version| table(version, &objects))))
    };
    call.answer(&*api.backend, "list", work).await
}

pub async fn get<B: Backend>(State(api): Shared<B>, call: Call) -> Response {
    let work = async {
        let records = visible(&*api.backend, &call.namespace).await?;
        let newest: Vec<ClientCertificate> = named(&records, &call.name)?.pop().map(Into::into).into_iter().collect();
        Ok(Json(call.table_version.map_or_else(|| json!(newest[0]), |version| table(version, &newest))))
    };
    call.answer(&*api.backend, "get", work).await
}

pub async fn delete<B: Backend>(State(api): Shared<B>, call: Call, body: Body) -> Response {
    let body = read_body(body, MAX_BODY_BYTES).await;
    let work = async {
        let body = body.map_err(Refusal::from)?.bytes;
        let options: Value = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) }
            .map_err(|error| Refusal::bad_request(format!("the delete options are not JSON: {error}")))?;
        let records = visible(&*api.backend, &call.namespace).await?;
        let targets = named(&records, &call.name)?;
        let shares_issuer = |other: &Record| targets.iter().any(|target| target.issuer == other.issuer);
        let cuts_off =
            records.iter().any(|other| other.door == Origin::Import && other.revoked.is_none() && shares_issuer(other));
        if call.options.dry_run.is_none() && items(&options["dryRun"]).is_empty() {
            for record in targets {
                api.backend.revoke(record, &call.user.name).await?;
            }
        }
        let warning = "299 - \"this also cuts off every client that the imported CA signed before its import\"";
        let details = json!({"name": call.name, "group": GROUP, "kind": PLURAL});
        let status =
            json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details});
        Ok((AppendHeaders(cuts_off.then_some((header::WARNING, warning))), Json(status)))
    };
    call.answer(&*api.backend, "delete", work).await
}

/// The records of namespaces as they are now. One that is being deleted shows none, so it never waits on us, and its
/// records stay whole for a restore.
async fn visible(backend: &impl Backend, namespace: &str) -> Result<Vec<Record>> {
    if !namespace.is_empty() {
        let Some(namespace) = backend.namespace(namespace).await? else { return Ok(Vec::new()) };
        return backend.records(Some(&namespace)).await;
    }
    let mut by_namespace: BTreeMap<_, Vec<Record>> = BTreeMap::new();
    for record in backend.records(None).await? {
        by_namespace.entry(record.namespace.clone()).or_default().push(record);
    }
    let mut records = Vec::new();
    for (namespace, own) in by_namespace {
        if backend.namespace(&namespace.name).await? == Some(namespace) {
            records.extend(own);
        }
    }
    Ok(records)
}

/// The live certificate with this serial, or else all with this name. Never empty.
fn named(records: &[Record], name: &str) -> Result<Vec<Record>, Refusal> {
    let (is_serial, now) = (records.iter().any(|record| record.serial == name), Timestamp::now());
    let matches =
        |record: &&Record| record.is_live(now) && name == if is_serial { &record.serial } else { &record.name };
    let found: Vec<Record> = records.iter().filter(matches).cloned().collect();
    if found.is_empty() {
        Err(Refusal::new(StatusCode::NOT_FOUND, format!("{PLURAL}.{GROUP} {name:?} not found")))
    } else {
        Ok(found)
    }
}

fn table(version: &str, objects: &[ClientCertificate]) -> Value {
    let api_version = format!("meta.k8s.io/{version}");
    let column = |name: &&str| {
        let format = if *name == "NAME" { "name" } else { "" };
        json!({"name": name, "type": "string", "format": format, "description": "", "priority": 0})
    };
    let row = |object: &ClientCertificate| {
        let metadata = json!({"apiVersion": api_version, "kind": "PartialObjectMetadata", "metadata": object.metadata});
        json!({"cells": object.cells(), "object": metadata})
    };
    json!({
        "apiVersion": api_version, "kind": "Table", "metadata": {},
        "columnDefinitions": COLUMNS.iter().map(column).collect::<Value>(),
        "rows": objects.iter().map(row).collect::<Value>(),
    })
}
