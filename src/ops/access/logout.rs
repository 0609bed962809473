//! `logout`: destroying a key, and giving up its certificate's place among the few that a user may hold.

use anyhow::{Context, Result, ensure};

use super::login::{Home, signer_api};
use crate::cluster::Cluster;
use crate::pki::Certificate;
use crate::plan::Console;

const PLACE_KEPT: &str = "the key is destroyed, but its certificate keeps its place: run this again";

pub async fn run(cluster: &Cluster, namespace: &str, home: &Home, console: &dyn Console, dry_run: bool) -> Result<()> {
    let held = home.read().await?;
    if held.key.is_empty() && held.certificate.is_empty() {
        console.line(&format!("{home} holds no login."));
        return Ok(());
    }
    let certificate = held.certificate().ok();
    let preview = signer_api::preview(cluster, namespace, certificate.as_ref()).await.ok();
    let is_ours = match &preview {
        Some(preview) => held.is_recognised_by(preview),
        None => home.was_written_for(namespace).await,
    };
    ensure!(
        is_ours,
        "{home} holds no login that this cluster's Tiller in {namespace} knows, and was left alone: check --context, \
         -n and --home"
    );
    let holder = certificate.as_ref().and_then(Certificate::common_name);
    if let Some((preview, holder)) = preview.zip(holder) {
        ensure!(
            preview.username == holder || !preview.serial.is_empty(),
            "{home} holds the login of {holder}, and you are {}, so it was left alone. Only they can log out; an \
             admin can run tillerguard revoke",
            preview.username
        );
    }
    if dry_run {
        console.line(&format!("This would destroy the key in {home}, and give up its certificate's place."));
        return Ok(());
    }

    home.destroy_key(namespace, &held).await?;
    let kept = match &certificate {
        Some(certificate) => signer_api::give_back(cluster, namespace, certificate).await,
        None => Ok(None),
    };
    // The certificate stays until the signer has answered, so that a second run can ask again.
    let kept = kept.context(PLACE_KEPT)?;
    home.clear(namespace).await?;
    console.line(&match kept {
        None => format!("Logged out of the Tiller of {namespace}. The key is destroyed."),
        Some(reason) => format!("Only destroyed the key: {reason}."),
    });
    Ok(())
}

/// For when the cluster is out of reach, as it often is for someone who is leaving. Returns the error to report.
pub async fn without_cluster(namespace: &str, home: &Home, cause: anyhow::Error) -> Result<anyhow::Error> {
    if !home.was_written_for(namespace).await {
        return Ok(cause);
    }
    home.destroy_key(namespace, &home.read().await?).await?;
    Ok(cause.context(PLACE_KEPT))
}
