//! Guards our namespace, and so every CA, against a careless `kubectl delete -k deploy`.
//!
//! The guard is a webhook configuration that is not in `deploy/`, so an uninstall leaves it, and with no webhook to
//! answer it fails closed. It concerns the deletion of one labelled Namespace, and goes when that Namespace does.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::review::Request;
use crate::cluster::{Cluster, kinds};
use crate::json::lean;
use crate::names::{KEEP_LABEL, PRODUCT, SYSTEM_NAMESPACE};
use crate::server::{Mirror, named, within_timeout};
use crate::text::explain;

pub const CONFIGURATION: &str = "tillerguard-keep-cas";

pub fn refusal(request: &Request<'_>) -> Option<String> {
    let name = lean::find(request.texts()[1]?, "/metadata/name")?;
    (request.kind == "Namespace" && name.trim_matches('"') == SYSTEM_NAMESPACE).then(|| {
        format!(
            "{SYSTEM_NAMESPACE} holds every CA, so it was kept, and a new install will use them. To back them up \
             and destroy them: tillerguard uninstall --destroy-cas --backup-dir FOLDER"
        )
    })
}

/// Makes the guard's webhook configuration whenever it is missing. Never returns.
pub async fn maintain(client: Client) {
    let api = Api::<ValidatingWebhookConfiguration>::all(client.clone());
    let present = Mirror::spawn("keep-cas", api.clone(), named(CONFIGURATION), kube::ResourceExt::uid);
    loop {
        present.wait_until(std::collections::BTreeMap::is_empty).await;
        if let Err(error) = within_timeout(create(&Cluster::new(client.clone()), &api)).await {
            tracing::warn!(error = explain(&error), "could not guard our namespace against deletion; trying again");
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

async fn create(cluster: &Cluster, api: &Api<ValidatingWebhookConfiguration>) -> Result<()> {
    let main = cluster.get(kinds::VALIDATING_WEBHOOKS, "", PRODUCT).await?.context("the webhook is not registered")?;
    let namespace = cluster.get(kinds::NAMESPACE, "", SYSTEM_NAMESPACE).await?.context("our namespace is gone")?;
    let webhook = json!({
        // Once we are uninstalled, this name is all that the error shows.
        "name": "remove-the-keep-label-to-destroy-every-ca.tillerguard.dev",
        "failurePolicy": "Fail", "timeoutSeconds": 5, "sideEffects": "None",
        "admissionReviewVersions": ["v1", "v1beta1"],
        "clientConfig": main["webhooks"][0]["clientConfig"],
        "objectSelector": {"matchLabels": {KEEP_LABEL: "true"}},
        "rules": [{"operations": ["DELETE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"]}],
    });
    let mut configuration = kinds::VALIDATING_WEBHOOKS.object("", CONFIGURATION, json!({"webhooks": [webhook]}));
    let owner =
        json!({"apiVersion": "v1", "kind": "Namespace", "name": SYSTEM_NAMESPACE, "uid": namespace["metadata"]["uid"]});
    configuration["metadata"]["ownerReferences"] = json!([owner]);
    api.patch(CONFIGURATION, &PatchParams::apply(PRODUCT).force(), &Patch::Apply(&configuration)).await?;
    Ok(())
}
