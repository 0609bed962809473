//! Helm's reads and writes of the release's own records.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::body::Bytes;
use axum::http::{Method, Response, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::{Value, json};

use super::dry_run::{DryRun, Tried};
use super::request::Parameters;
use super::{Proxy, Resource, json_of, json_reply, reply, status};
use crate::cluster::{label, name_of};
use crate::json::text;
use crate::release::helm3::content::HelmRecord;

const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

impl Proxy {
    /// `None` unless this asks for records that `migrate` has yet to write.
    pub(super) fn read_records(&self, resource: &Resource, query: &Parameters) -> Option<Response<Bytes>> {
        let records = self.records.as_ref().filter(|_| self.holds_records(resource))?;
        if !resource.name.is_empty() {
            let record = records.iter().find(|record| name_of(record) == resource.name)?;
            return Some(json_reply(StatusCode::OK, record));
        }
        let selector = &query.iter().find(|(name, _)| name == "labelSelector")?.1;
        let wanted: Vec<(&str, &str)> = selector.split(',').map(|term| term.split_once('=')).collect::<Option<_>>()?;
        if !wanted.contains(&("owner", "helm")) || !wanted.contains(&("name", &self.release)) {
            return None;
        }
        let matches = |record: &&Value| wanted.iter().all(|(key, value)| label(record, key) == *value);
        let items: Vec<&Value> = records.iter().filter(matches).collect();
        Some(json_reply(StatusCode::OK, &json!({"apiVersion": "v1", "kind": "SecretList", "items": items})))
    }

    /// The packed record, if this write stores one of the release's.
    pub(super) fn record_in(&self, write: &DryRun) -> Option<Vec<u8>> {
        if !self.holds_records(&write.resource) {
            return None;
        }
        let (name, packed) = if let Some(envelope) = write.body.strip_prefix(PROTOBUF_MAGIC) {
            let mut secret = Envelope::decode(envelope).ok()?.secret;
            (secret.metadata.name, secret.data.remove("release")?)
        } else {
            let secret = json_of(&write.body);
            (name_of(&secret).to_owned(), BASE64_STANDARD.decode(text(&secret["data"]["release"])).ok()?)
        };
        name.starts_with(&format!("sh.helm.release.v1.{}.v", self.release)).then_some(packed)
    }

    /// Helm creates the new revision's record just before it would run the `pre-upgrade` hooks.
    pub(super) async fn store_record(&self, write: &DryRun, packed: &[u8]) -> Result<Response<Bytes>> {
        if write.method == Method::POST {
            let record = HelmRecord::unpack(packed)?;
            if self.only_renders {
                self.log().record = Some(record);
                return Ok(status(StatusCode::FORBIDDEN, "the chart was only to be rendered"));
            }
            self.log().secrets.learn_from_record(&record);
            self.log().record_secret = Some(json!({"data": {"release": BASE64_STANDARD.encode(packed)}}));
            // It may be too large, or over a quota.
            if let Tried::Answered(refusal) = self.send(write).await?
                && !refusal.status().is_success()
            {
                return Ok(refusal);
            }
            let may_go_on = self.try_hooks(&record, "pre-upgrade").await?;
            self.log().record = Some(record);
            if !may_go_on {
                return Ok(status(StatusCode::FORBIDDEN, "a pre-upgrade hook fails"));
            }
        }
        Ok(reply(StatusCode::OK, write.content_type.clone(), write.body.clone()))
    }

    fn holds_records(&self, resource: &Resource) -> bool {
        resource.is_of_secrets() && resource.namespace == self.namespace
    }
}

/// Kubernetes' `runtime.Unknown`, around a Secret.
#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "2")]
    secret: Secret,
}

#[derive(Message)]
struct Secret {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(btree_map = "string, bytes", tag = "2")]
    data: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
}
