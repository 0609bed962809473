//! Noting a deletion, which the server never hears of.

use anyhow::Result;
use axum::body::Bytes;
use axum::http::{Response, StatusCode};
use serde_json::Value;

use super::{Outcome, Proxy, Resource, Write, status};
use crate::cluster::{Query, annotation, kinds, name_of, refusal_code};
use crate::release::manifest::kind_of;

impl Proxy {
    pub(super) async fn answer_deletion(&self, resource: &Resource) -> Result<Response<Bytes>> {
        let Some(live) = self.live(resource).await? else { return Ok(status(StatusCode::NOT_FOUND, "not found")) };
        self.note_deletion(resource, live, None).await?;
        Ok(status(StatusCode::OK, "noted"))
    }

    /// The tokens of a ServiceAccount go with it, and may be in use outside the cluster.
    pub(super) async fn note_deletion(
        &self,
        resource: &Resource,
        live: Value,
        hook: Option<&'static str>,
    ) -> Result<()> {
        let kind = kind_of(&live).to_owned();
        let mut tokens = Vec::new();
        if resource.api_version == "v1" && kind == "ServiceAccount" {
            let secrets = kinds::SECRET.all_in(&resource.namespace).metadata();
            let query = Query { fields: "type=kubernetes.io/service-account-token", ..secrets };
            // The account's own deletion is reported even to someone who may not list them.
            tokens = match self.upstream.cluster.list(query).await {
                Err(error) if refusal_code(&error) == Some(403) => Vec::new(),
                listed => listed?,
            };
            tokens.retain(|token| annotation(token, "kubernetes.io/service-account.name") == resource.name);
        }
        let writes = &mut self.log().writes;
        writes.push(Write { resource: resource.clone(), kind, outcome: Outcome::Deleted { live, hook } });
        for token in tokens {
            writes.push(Write {
                resource: Resource { plural: "secrets".into(), name: name_of(&token).into(), ..resource.clone() },
                kind: "Secret".into(),
                outcome: Outcome::DeletedWithAccount(resource.name.clone()),
            });
        }
        Ok(())
    }
}
