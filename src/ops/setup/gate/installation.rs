//! Whether the tillerguard in this cluster can serve a gate.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::cluster::inventory::has_ended;
use crate::cluster::{Cluster, kinds, label, refusal_code};
use crate::finding::Command;
use crate::json::{items, text};
use crate::ledger::resource::API_VERSION;
use crate::names::{OWN_PODS_SELECTOR, PRODUCT, SYSTEM_NAMESPACE};

/// An older webhook would leave the gate out, and an older signer would fail its questions.
pub async fn ensure_ready_for_the_gate(cluster: &Cluster) -> Result<()> {
    let served = match cluster.get_path(&format!("/apis/{API_VERSION}")).await {
        Err(error) if refusal_code(&error) == Some(404) => bail!(
            "the gate asks the signer through APIService v1.tillerguard.dev, which this cluster lacks, so nothing was \
             changed. Install tillerguard with it"
        ),
        served => served.with_context(|| {
            format!("the signer does not answer, so nothing was changed. See {}", Command::show_pods(SYSTEM_NAMESPACE))
        })?,
    };
    // Viewers came with the gate, whose own kind is not listed.
    ensure!(
        items(&served["resources"]).iter().any(|resource| resource["name"] == kinds::VIEWER_CERTIFICATE.plural),
        "this cluster's tillerguard does not support the gate, so nothing was changed. Upgrade it first"
    );
    let pods = cluster.list(kinds::POD.all_in(SYSTEM_NAMESPACE).labelled(OWN_PODS_SELECTOR)).await;
    let pods =
        pods.context("can't tell whether every replica of tillerguard knows the gate, so nothing was changed")?;
    let versions: BTreeSet<_> = pods.iter().filter(|pod| !has_ended(pod)).map(version).collect();
    ensure!(
        versions.len() <= 1,
        "the replicas of tillerguard differ, and some may not know the gate, so nothing was changed. Run kubectl -n \
         {SYSTEM_NAMESPACE} rollout status deployment/{PRODUCT}, and this again once the old pods are gone"
    );
    Ok(())
}

fn version(pod: &Value) -> (&str, Vec<&str>) {
    let images = items(&pod["spec"]["containers"]).iter().map(|container| text(&container["image"]));
    (label(pod, "pod-template-hash"), images.collect())
}
