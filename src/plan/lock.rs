//! One writer of release records at a time in a namespace.
//!
//! The lock is a ConfigMap, since a namespace's admin may not have a right to Leases. No two clocks are compared: its
//! holder rewrites it every few seconds, and another run takes it over once it has watched it stand still.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::rand;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Console;
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, Right, WritePermit, annotation, refusal_code};
use crate::concurrent;
use crate::names::FORMAT_ANNOTATION;

const NAME: &str = "tillerguard-lock";
const HOLDER: &str = "tillerguard.dev/holder";
const RENEWALS: &str = "tillerguard.dev/renewals";
/// The Secret serves where no ConfigMap can be made, as when years of records have used up the quota.
const KINDS: [Kind; 2] = [kinds::CONFIG_MAP, kinds::SECRET];
const RENEW_EVERY: Duration = Duration::from_secs(3);
/// How long after a renewal its holder may write.
const VALID_FOR: Duration = Duration::from_secs(10);
/// Leaves the holder's last write time to arrive.
const ABANDONED_AFTER: Duration = Duration::from_secs(20);
const GIVE_UP_AFTER: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Locks {
    held: Vec<(Kind, String)>,
    holder: String,
    permit: watch::Sender<WritePermit>,
}

impl Locks {
    pub async fn take(&mut self, cluster: &Cluster, console: &dyn Console, namespaces: BTreeSet<String>) -> Result<()> {
        self.holder = holder()?;
        for namespace in namespaces {
            let Some(kind) = self.take_one(cluster, console, &namespace).await? else { continue };
            self.held.push((kind, namespace.clone()));
            // Of two runs that took different kinds, at least one sees the other's here.
            for other in KINDS.into_iter().filter(|other| *other != kind) {
                if let Some(abandoned) = wait_until_free(cluster, console, other, &namespace).await? {
                    cluster.delete(other, &abandoned).await.with_context(|| contested(&namespace))?;
                }
            }
        }
        Ok(())
    }

    /// `None` for a namespace that does not exist, and so holds no record.
    async fn take_one(&self, cluster: &Cluster, console: &dyn Console, namespace: &str) -> Result<Option<Kind>> {
        let mut refusals = Vec::new();
        for kind in usable_kinds(cluster, namespace).await? {
            let mut lock = kind.object(namespace, NAME, json!({}));
            lock["metadata"]["annotations"] = json!({FORMAT_ANNOTATION: "1", HOLDER: self.holder});
            let taken = match wait_until_free(cluster, console, kind, namespace).await? {
                Some(abandoned) => rewrite(cluster, kind, abandoned, lock).await,
                None => cluster.create(kind, &lock).await,
            };
            let Err(error) = taken else { return Ok(Some(kind)) };
            match refusal_code(&error) {
                Some(403) => refusals.push(error.to_string()),
                Some(404) if cluster.get(kinds::NAMESPACE, "", namespace).await?.is_none() => return Ok(None),
                Some(404 | 409) => {
                    let rival = cluster.get(kind, namespace, NAME).await?.unwrap_or_default();
                    bail!(busy(namespace, &rival))
                }
                _ => return Err(error),
            }
        }
        bail!("could not make {NAME} in {namespace}, as a ConfigMap or as a Secret: {}", refusals.join("; "))
    }

    /// The same cluster, whose writes wait for a renewal when the last is too old.
    pub fn fence(&self, cluster: &Cluster) -> Cluster {
        if self.held.is_empty() { cluster.clone() } else { cluster.writing_only_with(self.permit.subscribe()) }
    }

    /// Returns only when a lock is lost.
    pub async fn keep(&self, cluster: &Cluster) -> anyhow::Error {
        let mut failing_since = None;
        let mut renewals = 0_u64;
        loop {
            renewals += 1;
            let permit = WritePermit::lasting(VALID_FOR);
            match tokio::time::timeout(VALID_FOR, self.renew(cluster, renewals)).await.map_err(Into::into).flatten() {
                Ok(Some(namespace)) => {
                    return anyhow!(
                        "another run has taken the lock on the release records of {namespace}, so this one wrote \
                         nothing more. Let that one finish, then run this again"
                    );
                }
                Ok(None) => {
                    failing_since = None;
                    self.permit.send_replace(permit);
                }
                Err(error) if failing_since.get_or_insert_with(Instant::now).elapsed() >= GIVE_UP_AFTER => {
                    return error.context(format!(
                        "could not renew {NAME}, so this run wrote nothing more. No release is lost, but Tiller may be \
                         stopped: run this again"
                    ));
                }
                Err(_) => {}
            }
            sleep(RENEW_EVERY).await;
        }
    }

    /// Returns a namespace whose lock is no longer ours.
    async fn renew(&self, cluster: &Cluster, renewals: u64) -> Result<Option<&str>> {
        for (kind, namespace) in &self.held {
            let Some(lock) = self.ours(cluster, *kind, namespace).await? else { return Ok(Some(namespace)) };
            rewrite(cluster, *kind, lock, json!({"metadata": {"annotations": {RENEWALS: renewals.to_string()}}}))
                .await?;
        }
        Ok(None)
    }

    /// One that is left behind only holds the next run up for a moment.
    pub async fn release(&self, cluster: &Cluster) {
        for (kind, namespace) in &self.held {
            let release = async {
                // A renewal that was on its way may arrive between the two calls.
                for _ in 0..3 {
                    let Ok(Some(lock)) = self.ours(cluster, *kind, namespace).await else { return };
                    if cluster.delete(*kind, &lock).await.is_ok() {
                        return;
                    }
                }
            };
            let _ = tokio::time::timeout(VALID_FOR, release).await;
        }
    }

    async fn ours(&self, cluster: &Cluster, kind: Kind, namespace: &str) -> Result<Option<Value>> {
        Ok(cluster.get(kind, namespace, NAME).await?.filter(|lock| annotation(lock, HOLDER) == self.holder))
    }
}

/// Fails if the user can keep a lock of neither kind. One that they may not delete only holds the next run up.
pub async fn usable_kinds(cluster: &Cluster, namespace: &str) -> Result<Vec<Kind>> {
    let check = async |(kind, verb): (Kind, &str)| {
        let rights = [Right::new("create", kind, namespace, ""), Right::new(verb, kind, namespace, NAME)];
        let (may_create, may_renew) = tokio::try_join!(cluster.may(&rights[0]), cluster.may(&rights[1]))?;
        Ok((may_create && may_renew).then_some(kind))
    };
    let checked = concurrent::all(KINDS.into_iter().zip(["patch", "update"]), check).await?;
    let usable: Vec<Kind> = checked.into_iter().flatten().collect();
    ensure!(
        !usable.is_empty(),
        "to lock the release records you must be able to create and patch configmaps in {namespace}, or to create and \
         update secrets there. Ask a cluster administrator"
    );
    Ok(usable)
}

/// Names a run that has locked one of these namespaces, which may be why a plan is out of date.
pub async fn held_by_another(cluster: &Cluster, namespaces: &BTreeSet<String>) -> Option<String> {
    for namespace in namespaces {
        for kind in KINDS {
            if let Ok(Some(lock)) = cluster.get(kind, namespace, NAME).await {
                return Some(busy(namespace, &lock));
            }
        }
    }
    None
}

/// With the verb that whoever may run `setup` has on that kind already.
async fn rewrite(cluster: &Cluster, kind: Kind, mut lock: Value, change: Value) -> Result<Value> {
    if kind == kinds::CONFIG_MAP {
        return cluster.change(kind, &lock, change).await;
    }
    json_patch::merge(&mut lock, &change);
    cluster.replace(kind, &lock).await
}

/// Returns the lock if it has been abandoned, and fails as soon as its holder shows a sign of life.
async fn wait_until_free(
    cluster: &Cluster,
    console: &dyn Console,
    kind: Kind,
    namespace: &str,
) -> Result<Option<Value>> {
    let Some(first) = cluster.get(kind, namespace, NAME).await? else { return Ok(None) };
    let (start, holder) = (Instant::now(), annotation(&first, HOLDER));
    if holder.is_empty() {
        bail!("{} {namespace}/{NAME} exists, and tillerguard did not make it: rename or delete it", kind.name);
    }
    console
        .note(&format!("The release records of {namespace} are locked by {holder}. Waiting to see if it still runs"));
    while start.elapsed() < ABANDONED_AFTER {
        sleep(Duration::from_millis(500)).await;
        match cluster.get(kind, namespace, NAME).await? {
            None => return Ok(None),
            Some(lock) if lock["metadata"]["annotations"] != first["metadata"]["annotations"] => {
                bail!(busy(namespace, &lock))
            }
            Some(_) => {}
        }
    }
    Ok(Some(first))
}

fn busy(namespace: &str, lock: &Value) -> String {
    match annotation(lock, HOLDER) {
        "" => contested(namespace),
        holder => {
            format!("the release records of {namespace} are locked by {holder}: run this again when it has ended")
        }
    }
}

fn contested(namespace: &str) -> String {
    format!("another run is working on the release records of {namespace}: run this again when it has ended")
}

/// Enough for a colleague to find the run. Its flags are left out, since one may be a token.
fn holder() -> Result<String> {
    let command = std::env::args_os().nth(1).unwrap_or_default();
    let id: [u8; 4] = rand::generate(&rand::SystemRandom::new())?.expose();
    Ok(format!(
        "tillerguard {} (process {} on {}, since {:.0}, run {})",
        command.display(),
        std::process::id(),
        rustix::system::uname().nodename().to_string_lossy(),
        Timestamp::now(),
        hex::encode(id)
    ))
}
