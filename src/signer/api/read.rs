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
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::selector::Selector;
use super::{ApiCall, MAX_BODY_BYTES, QueryOptions, Shared};
use crate::cluster::kinds;
use crate::json::items;
use crate::ledger::record::{Origin, REVOKED_LABEL, Record};
use crate::ledger::resource::{API_VERSION, COLUMNS, ClientCertificate, GROUP, KIND, PLURAL};
use crate::server::Refusal;
use crate::server::read_body;
use crate::signer::issue::{Backend, existing_namespace};

pub async fn list<B: Backend>(State(api): Shared<B>, call: ApiCall) -> Response {
    let work = async {
        if call.options.watch.as_ref().is_some_and(|watch| watch != "false") {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("{PLURAL} can't be watched")).into());
        }
        if call.options.journal {
            return journal(&*api.backend, &call.namespace).await.map(Json);
        }
        let labels = Selector::of_labels(&call.options.label_selector)?;
        let fields = Selector::of_fields(&call.options.field_selector)?;
        let now = Timestamp::now();
        let mut records = visible(&*api.backend, &call.namespace).await?;
        records.retain(|record| record.is_live(now) || (record.revoked.is_some() && labels.mentions(REVOKED_LABEL)));
        let objects =
            records.into_iter().map(ClientCertificate::from).filter(|object| is_selected(object, &labels, &fields));
        let (objects, metadata) = page(objects.collect(), &call.options)?;
        let mut list = match call.table_version {
            Some(version) => table(version, &objects),
            None => json!({"apiVersion": API_VERSION, "kind": format!("{KIND}List"), "items": objects}),
        };
        list["metadata"] = metadata;
        Ok(Json(list))
    };
    call.answer(&*api.backend, "list", kinds::CLIENT_CERTIFICATE, work).await
}

async fn journal(backend: &impl Backend, namespace: &str) -> Result<Value> {
    if namespace.is_empty() {
        return Err(Refusal::bad_request("a journal is that of one Tiller: name its namespace").into());
    }
    let journal = backend.journal(&existing_namespace(backend, namespace).await?).await?;
    Ok(json!({"apiVersion": API_VERSION, "kind": "Journal", "journal": journal}))
}

fn is_selected(object: &ClientCertificate, labels: &Selector, fields: &Selector) -> bool {
    let label = |key: &str| object.metadata.labels.as_ref()?.get(key).map(String::as_str);
    let field =
        |key: &str| if key == "metadata.name" { object.metadata.name.as_deref() } else { Some(object.namespace()) };
    // A live one has no such label, and `revoked=false` finds it all the same.
    let or_false = |key: &str| label(key).or((key == REVOKED_LABEL).then_some("false"));
    fields.matches(field) && (labels.matches(label) || (labels.names_value("false") && labels.matches(or_false)))
}

/// The objects of one page, and the list's metadata. The token is the last one's place in the order, so it never ages.
fn page(
    mut objects: Vec<ClientCertificate>,
    options: &QueryOptions,
) -> Result<(Vec<ClientCertificate>, Value), Refusal> {
    let place = |object: &ClientCertificate| {
        let issued = object.metadata.creation_timestamp.as_ref().map(|time| time.0.as_second());
        (object.namespace().to_owned(), issued, object.status.serial.clone())
    };
    objects.sort_by_cached_key(place);
    if !options.continue_token.is_empty() {
        let last = BASE64_URL_SAFE_NO_PAD
            .decode(&options.continue_token)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        let last =
            last.ok_or_else(|| Refusal::bad_request("the continue token is not one of ours: list again without it"))?;
        objects.retain(|object| place(object) > last);
    }
    let limit = usize::try_from(options.limit).ok().filter(|limit| (1..objects.len()).contains(limit));
    let Some(limit) = limit else { return Ok((objects, json!({}))) };
    objects.truncate(limit);
    let token = BASE64_URL_SAFE_NO_PAD.encode(json!(objects.last().map(place)).to_string());
    Ok((objects, json!({"continue": token})))
}

pub async fn get<B: Backend>(State(api): Shared<B>, call: ApiCall) -> Response {
    let work = async {
        let records = visible(&*api.backend, &call.namespace).await?;
        let newest: Vec<ClientCertificate> = named(&records, &call.name)?.pop().map(Into::into).into_iter().collect();
        Ok(Json(call.table_version.map_or_else(|| json!(newest[0]), |version| table(version, &newest))))
    };
    call.answer(&*api.backend, "get", kinds::CLIENT_CERTIFICATE, work).await
}

pub async fn delete<B: Backend>(State(api): Shared<B>, call: ApiCall, body: Body) -> Response {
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
    call.answer(&*api.backend, "delete", kinds::CLIENT_CERTIFICATE, work).await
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
