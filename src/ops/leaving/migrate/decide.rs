//! Whether a release can go to Helm 3 or back, and the step for it. An error is the reason why it is refused.

use anyhow::{Result, bail, ensure};

use super::batch::ReleasePlan;
use super::handback::Handback;
use super::handover::Handover;
use super::marks;
use super::ownership::Ownership;
use super::snapshot::{MigrateSnapshot, ReleaseToGiveBack, ReleaseToMigrate};
use crate::release::helm2::Status;
use crate::release::record::{Header, Medium};
use crate::store::{self, Helm2Revision, History, Protection, ReleaseInBothHelms, State, StorageInUse};

/// `None` when there is nothing to do.
pub fn handover(
    snapshot: &MigrateSnapshot,
    ownership: &Ownership,
    history: &History,
    read: Result<ReleaseToMigrate>,
) -> Result<Option<ReleasePlan>> {
    ensure_one_history(history, &snapshot.in_use)?;
    let protection = Protection::decide(&snapshot.records, &history.name);
    let (release, converted, objects, has_namespace) = match read? {
        ReleaseToMigrate::Migrated(_) if protection.is_empty() => return Ok(None),
        ReleaseToMigrate::Migrated(release) => {
            let new_objects = protection.new_objects().collect();
            return Ok(Some(ReleasePlan { release, warnings: Vec::new(), new_objects, step: Box::new(protection) }));
        }
        ReleaseToMigrate::Converted { release, converted, objects, has_namespace } => {
            (release, converted, objects, has_namespace)
        }
    };
    ensure_fit(&release)?;
    let namespace = &release.namespace;
    ownership.ensure_name_is_free(namespace, &history.name)?;
    ensure!(
        has_namespace,
        "its namespace does not exist, and Helm 3 keeps its records there. Run: kubectl create namespace {namespace}"
    );
    let (mut earlier, mut markings) = (marks::earlier(&history.migrated), Vec::new());
    for object in objects.live {
        ownership.ensure_own(history, &object)?;
        let mut marking = object.marking;
        marking.to = marks::helms(&history.name, namespace);
        earlier.entry(marking.uid().to_owned()).or_insert_with(|| marking.from.clone());
        markings.extend((marking.from != marking.to).then_some(marking));
    }
    let notes = converted.notes.iter().map(ToString::to_string);
    let warnings = notes.chain(warnings(&release)).chain(objects.hazards.iter().map(ToString::to_string)).collect();
    let step = Handover { release: release.clone(), converted, markings, earlier, protection };
    Ok(Some(ReleasePlan { release, warnings, new_objects: step.new_objects(), step: Box::new(step) }))
}

/// `None` when Tiller has it already. `in_use` is the storage that Tiller reads, if there is a Tiller.
pub fn handback(
    snapshot: &MigrateSnapshot,
    in_use: Option<Medium>,
    read: Result<Option<ReleaseToGiveBack>>,
) -> Result<Option<ReleasePlan>> {
    let Some(ReleaseToGiveBack { release, objects, medium }) = read? else { return Ok(None) };
    ensure_unused(&release)?;
    let history = &release.history;
    let (earlier, helms) = (marks::earlier(&history.migrated), marks::helms(&history.name, &release.namespace));
    let mut markings = Vec::new();
    for mut marking in objects.live.into_iter().map(|object| object.marking) {
        // Only an object that still has this release's marks is changed.
        if let Some(earlier) = earlier.get(marking.uid()).filter(|earlier| marking.from == helms && **earlier != helms)
        {
            marking.to.clone_from(earlier);
            markings.push(marking);
        }
    }
    let to = history.live.first().map(|header| header.medium).or(in_use).unwrap_or(medium);
    let step = Handback { release: release.clone(), converter: snapshot.converter.clone(), to, markings };
    Ok(Some(ReleasePlan { release, warnings: Vec::new(), new_objects: step.new_objects(), step: Box::new(step) }))
}

/// Fails unless it is plain which records Tiller goes by.
fn ensure_one_history(history: &History, in_use: &StorageInUse) -> Result<()> {
    let History { live, moved, migrated, tiller_namespace, .. } = history;
    // Once a run has begun, the missing copies are its own doing.
    if migrated.is_empty() {
        in_use.ensure_no_doubt(tiller_namespace, live.iter().chain(moved))?;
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

fn ensure_fit(release: &ReleaseInBothHelms) -> Result<()> {
    ensure_not_diverged(release)?;
    let Helm2Revision { header: newest, status, .. } = release.newest();
    ensure!(
        !status.is_pending(),
        "{} is {}: Tiller is at work on it, or was stopped midway. Wait; if Tiller has given up, {}",
        newest.name,
        status.name(),
        store::back_up_and_delete(&newest.namespace, std::slice::from_ref(newest))
    );
    let (name, namespace) = (&release.history.name, &release.namespace);
    ensure!(
        release.helm3.iter().all(|revision| release.is_unused(revision)),
        "its name is taken in {namespace} by a Helm 3 release with another history; see helm history {name} --namespace \
         {namespace}. If that one is right, leave this one behind with tillerguard retire --abandon {name}. If not, \
         save and delete its records: kubectl -n {namespace} delete secrets -l owner=helm,name={name}"
    );
    Ok(())
}

/// Fails once Helm 3 has upgraded, rolled back or uninstalled the release.
fn ensure_unused(release: &ReleaseInBothHelms) -> Result<()> {
    ensure_not_diverged(release)?;
    let (name, namespace) = (&release.history.name, &release.namespace);
    ensure!(!release.helm3.is_empty(), "Helm 3 has uninstalled it, so Tiller's records no longer describe anything");
    ensure!(
        release.helm3.iter().all(|revision| release.is_unused(revision)),
        "Helm 3 has upgraded, rolled back or uninstalled it, so Tiller's records are out of date; see helm history {name} \
         --namespace {namespace}"
    );
    Ok(())
}

/// Fails if Helm 2 has written to a release that Helm 3 has been given.
fn ensure_not_diverged(release: &ReleaseInBothHelms) -> Result<()> {
    let History { live, migrated, tiller_namespace, .. } = &release.history;
    let is_tillers_alone =
        release.helm3.is_empty() && live.last().map(Header::revision) >= migrated.last().map(Header::revision);
    ensure!(
        release.state() != State::Diverged || is_tillers_alone,
        "Helm 2 has written to it since it was migrated. Never purge it there, which would delete the workload. Stop \
         what still runs Helm 2, then {}",
        store::back_up_and_delete(tiller_namespace, live)
    );
    Ok(())
}

fn warnings(release: &ReleaseInBothHelms) -> Vec<String> {
    let elsewhere = release.helm2.iter().rfind(|revision| revision.namespace != release.namespace).map(|revision| {
        format!(
            "revision {} was installed in {:?}, and Helm 3 would roll back to it in {}",
            revision.header.revision(),
            revision.namespace,
            release.namespace
        )
    });
    let never_deployed = (release.deployed().is_none() && release.newest().status != Status::Deleted).then(|| {
        "it has no deployed revision, so no object is marked. helm uninstall would delete whatever its manifest names, \
         even what another release made"
            .to_owned()
    });
    elsewhere.into_iter().chain(never_deployed).collect()
}
