//! `logout`: destroying a key, and giving up its certificate's place among the few that a user may hold.

use anyhow::{Context, Result, anyhow, ensure};

use crate::cluster::connect::OutOfReach;
use crate::cluster::{Cluster, kinds, refusal_code};
use crate::finding::Command;
use crate::names::SYSTEM_NAMESPACE;
use crate::pki::Certificate;
use crate::plan::Console;
use crate::steps::login::{LoginLocation, signer_api};

const PLACE_KEPT: &str = "the key is destroyed, but its certificate keeps its place: run this again";

pub async fn run(
    cluster: &Cluster,
    namespace: &str,
    home: &LoginLocation,
    console: &dyn Console,
    dry_run: bool,
) -> Result<()> {
    let held = home.read().await?;
    if held.key.is_empty() && held.certificate.is_empty() {
        console.line(&format!("{home} holds no login."));
        return Ok(());
    }
    let certificate = held.certificate().ok();
    let holder = certificate.as_ref().and_then(Certificate::common_name);
    let preview = match signer_api::preview(cluster, namespace, certificate.as_ref()).await {
        Ok(preview) => Some(preview),
        Err(error) => match wrong_connection(cluster, &error, holder.as_deref()).await {
            Some(fault) => return Err(fault.context(key_kept(home))),
            None => None,
        },
    };
    let is_ours = match &preview {
        Some(preview) => held.is_recognised_by(preview),
        None => home.was_written_for(namespace).await,
    };
    ensure!(
        is_ours,
        "{home} holds no login that this cluster's Tiller in {namespace} knows, and was left alone: check --context, \
         -n and --home"
    );
    if let Some((preview, holder)) = preview.zip(holder) {
        ensure!(
            preview.username == holder || !preview.serial.is_empty(),
            "{home} holds the login of {holder}, and you are {}, so it was left alone. Only they can log out; an \
             admin can run {}",
            preview.username,
            Command::ours_in(namespace, "revoke").pair("--user", &holder).without_identity()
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

/// The fault, if a refusal shows that the flags or the kubeconfig chose another user or another cluster.
/// A holder who has lost their grant is refused too, and may still log out.
async fn wrong_connection(cluster: &Cluster, refusal: &anyhow::Error, holder: Option<&str>) -> Option<anyhow::Error> {
    let words = refusal.root_cause().to_string();
    let names_another = |holder| words.contains("User \"") && !words.contains(&format!("User {holder:?}"));
    match refusal_code(refusal)? {
        401 => Some(anyhow!(words)),
        403 if words.contains("cannot impersonate") => Some(anyhow!(words)),
        403 => holder.filter(|holder| names_another(*holder)).map(|holder| anyhow!("it is {holder}'s, but {words}")),
        404 => {
            let is_absent = matches!(cluster.get_metadata(kinds::NAMESPACE, "", SYSTEM_NAMESPACE).await, Ok(None));
            is_absent
                .then(|| anyhow!("this cluster has no namespace {SYSTEM_NAMESPACE}, so the login is not from here"))
        }
        _ => None,
    }
}

/// For when connecting has failed. A cluster is often out of reach for someone who is leaving, and then the key is
/// destroyed all the same. After any other failure it is kept. Returns the error to report.
pub async fn without_cluster(namespace: &str, home: &LoginLocation, cause: anyhow::Error) -> Result<anyhow::Error> {
    if !home.was_written_for(namespace).await {
        return Ok(cause);
    }
    if !cause.is::<OutOfReach>() {
        return Ok(cause.context(key_kept(home)));
    }
    home.destroy_key(namespace, &home.read().await?).await?;
    Ok(cause.context(PLACE_KEPT))
}

fn key_kept(home: &LoginLocation) -> String {
    format!("the key in {home} was kept. Check the flags and the kubeconfig and run this again, or delete it yourself")
}
