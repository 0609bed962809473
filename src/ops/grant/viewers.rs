//! Where `grant --view` would not leave someone with looking, and only looking.

use crate::cluster::{Cluster, kinds};
use crate::finding::Command;
use crate::ledger::route::LedgerRoute;
use crate::names::HELM_SELECTOR;
use crate::policy::gate;

/// What can't be read goes unsaid, since granting takes no right to pods or certificates beyond those that it gives.
pub async fn warnings(cluster: &Cluster, namespace: &str, users: Vec<String>) -> Vec<String> {
    let Ok(pods) = cluster.list(kinds::POD.all_in(namespace).labelled(HELM_SELECTOR)).await else { return Vec::new() };
    let is_gated = !pods.is_empty() && pods.iter().all(gate::is_in);
    let mut warnings = Vec::new();
    if !is_gated {
        warnings.push(format!(
            "a viewer gets in only through the gate, and no Tiller in {namespace} runs with one. To add it: {}",
            Command::setup(namespace).words("--gate")
        ));
    }
    let listed = async { LedgerRoute::open(cluster).await?.list(cluster, namespace, |_| ()).await };
    for status in listed.await.unwrap_or_default().into_iter().map(|found| found.status) {
        let is_full = !status.revoked && !status.view_only && !status.is_logged_out();
        if is_full && users.contains(&status.username) && (status.unreviewed || !is_gated) {
            warnings.push(format!(
                "{} keeps full access through an earlier certificate. To end that: {}",
                status.username,
                Command::ours_in(namespace, "revoke").words("--serial").arg(&status.serial)
            ));
        }
    }
    warnings
}
