//! Whether an evicted Tiller would come back, and come back hardened.
//!
//! A dry run would be surer, but it takes the right to create pods, which we must not hold.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokio::net::TcpStream;

use crate::cluster::inventory::labels_of;
use crate::cluster::{Cluster, Namespaces, controller_of, kinds, namespace_of};
use crate::json::text;
use crate::names::{PRODUCT, unmoved_releases_selector};
use crate::pki::Certificate;
use crate::policy::{self, Action, NamespaceSettings};
use crate::server::{connect_tls, fetch};
use crate::signer::in_cluster::InCluster;
use crate::text::explain;
use crate::tiller;

/// Why the pod must be left alone, if it must.
pub async fn obstacle(signer: &InCluster, cluster: &Cluster, pod: &Value) -> Result<Option<String>> {
    let namespace = namespace_of(pod);
    let known = [kinds::REPLICA_SET, kinds::STATEFUL_SET, kinds::DAEMON_SET, kinds::REPLICATION_CONTROLLER];
    let owner = match controller_of(pod)
        .and_then(|owner| Some((known.into_iter().find(|kind| owner["kind"] == kind.name)?, text(&owner["name"]))))
    {
        Some((kind, name)) => cluster.get(kind, namespace, name).await?,
        None => None,
    };
    let Some(owner) = owner else {
        return Ok(Some("no controller would replace it: delete it and create it again".into()));
    };
    let mut next = owner["spec"]["template"].clone();

    let labels = labels_of(&cluster.get(kinds::NAMESPACE, "", namespace).await?.unwrap_or_default());
    let settings = NamespaceSettings::from_labels(&labels, signer.settings.default_mode);
    let has_unmoved = has_unmoved_releases(cluster, namespace, &next).await?;
    let context =
        policy::Context { has_unmoved_releases: &|_| has_unmoved, ..policy::Context::new(namespace, settings) };
    let Some(verdict) = policy::judge(&(&next).into(), &context)? else {
        return Ok(Some("it is no Tiller: restart it yourself".into()));
    };
    if let Some(finding) = verdict.findings.iter().find(|finding| finding.action == Action::Reject) {
        return Ok(Some(format!("its replacement would be refused for {}: {}", finding.rule, finding.fix)));
    }
    json_patch::patch(&mut next, &verdict.patch)?;
    if !policy::uses_our_certificates(&next, &tiller::find(&(&next).into())?) {
        return Ok(Some(format!("in {} mode its replacement would not be hardened", settings.mode)));
    }
    let unreachable = webhook_answers(cluster, signer.settings.webhook_address).await.err();
    Ok(unreachable.map(|error| format!("its replacement needs the webhook: {}", explain(&error))))
}

async fn has_unmoved_releases(cluster: &Cluster, namespace: &str, template: &Value) -> Result<bool> {
    let tillers = tiller::find(&template.into())?;
    let at_stake: Vec<_> = tillers.iter().flat_map(|tiller| tiller.releases_in.at_stake(namespace)).collect();
    let (selector, mut found) = (unmoved_releases_selector(), false);
    for namespace in at_stake {
        let note = |_: &str| {
            found = true;
            Ok(())
        };
        cluster
            .for_each(kinds::CONFIG_MAP.all_in(Namespaces::one_or_all(namespace)).labelled(&selector).metadata(), note)
            .await?;
    }
    Ok(found)
}

/// It is registered and, if we know where it listens, ready under a certificate that the API server trusts.
async fn webhook_answers(cluster: &Cluster, address: Option<SocketAddr>) -> Result<()> {
    let registered = cluster.get(kinds::MUTATING_WEBHOOKS, "", PRODUCT).await?.context("it is not registered")?;
    let bundle = BASE64_STANDARD.decode(text(&registered["webhooks"][0]["clientConfig"]["caBundle"]))?;
    let authorities = Certificate::all_from_pem(bundle)?;
    anyhow::ensure!(!authorities.is_empty(), "it has no caBundle");
    if let Some(address) = address {
        let stream = async { connect_tls(TcpStream::connect(address).await?, &authorities, None).await };
        fetch(stream, "/readyz").await.context("it does not answer")?;
    }
    Ok(())
}
