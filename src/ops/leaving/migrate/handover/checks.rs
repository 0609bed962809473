//! Whether a release can go to Helm 3, and which of its revisions do.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use crate::ops::leaving::migrate::case::{Case, SourceRevision};
use crate::ops::leaving::migrate::successor::Likeness;
use crate::release::helm2::Status;
use crate::release::record::Header;
use crate::store::{self, History, StorageInUse};

/// Fails unless it is plain which records Tiller goes by.
pub fn ensure_one_history(
    History { live, twins, migrated, tiller_namespace, .. }: &History,
    in_use: &StorageInUse,
) -> Result<()> {
    // Once a run has begun, the missing twins are its own doing.
    if migrated.is_empty() {
        in_use.ensure_no_doubt(tiller_namespace, live.iter().chain(twins))?;
    }
    ensure!(
        live.iter().all(|header| header.medium == live[0].medium),
        "it has records both in ConfigMaps and in Secrets, and Tiller sees only one kind. Run: tillerguard setup -n \
         {tiller_namespace}"
    );
    if let Some([one, other]) = live.array_windows().find(|[one, other]| one.revision() == other.revision()) {
        bail!(
            "{one} and {other} are both labelled as revision {}: save the one that Tiller did not write, and delete it",
            one.revision()
        );
    }
    Ok(())
}

pub fn ensure_fit(case: &Case) -> Result<()> {
    case.ensure_not_diverged()?;
    let SourceRevision { header: newest, status, .. } = case.newest();
    ensure!(
        !status.is_pending(),
        "{} is {}: Tiller is at work on it, or was stopped midway. Wait; if Tiller has given up, {}",
        newest.name,
        status.name(),
        store::back_up_and_delete(&newest.namespace, std::slice::from_ref(newest))
    );
    // While our stand-in is there Helm 3 has not used the release, so a change of status was Tiller's.
    let may_go = |fit: Likeness| fit == Likeness::Untouched || (case.is_unfinished() && fit != Likeness::Foreign);
    let (name, namespace) = (&case.history.name, &case.namespace);
    ensure!(
        case.successors.iter().all(|successor| may_go(successor.fit)),
        "its name is taken in {namespace} by a Helm 3 release with another history; see helm history {name} --namespace \
         {namespace}. If that one is right, leave this one behind with tillerguard retire --abandon {name}. If not, \
         save and delete its records: kubectl -n {namespace} delete secrets -l owner=helm,name={name}"
    );
    Ok(())
}

/// The oldest of the last `limit` revisions.
pub fn first_kept(history: &History, limit: Option<usize>) -> u32 {
    let revisions: BTreeSet<u32> = history.migrated.iter().chain(&history.live).map(Header::revision).collect();
    limit.and_then(|limit| revisions.into_iter().rev().take(limit).next_back()).unwrap_or_default()
}

pub fn is_deployed(status: Status) -> bool {
    status == Status::Deployed
}

/// Tiller has been known to leave several, even in a release that has been deleted since.
pub fn deployed(sources: &[SourceRevision]) -> Option<usize> {
    let is_deleted = sources.last().is_some_and(|newest| matches!(newest.status, Status::Deleted | Status::Deleting));
    sources.iter().rposition(|source| is_deployed(source.status)).filter(|_| !is_deleted)
}

pub fn warnings(case: &Case, deployed: Option<usize>) -> Vec<String> {
    let elsewhere = case.sources.iter().rfind(|source| source.namespace != case.namespace).map(|source| {
        format!(
            "revision {} was installed in {:?}, and Helm 3 would roll back to it in {}",
            source.header.revision(),
            source.namespace,
            case.namespace
        )
    });
    let never_deployed = (deployed.is_none() && case.newest().status != Status::Deleted).then(|| {
        "it has no deployed revision, so no object is marked. helm uninstall would delete whatever its manifest names, \
         even what another release made"
            .to_owned()
    });
    elsewhere.into_iter().chain(never_deployed).collect()
}
