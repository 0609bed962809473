//! Whether a release can go to Helm 3 or back, and the step for it. An error is the reason why it is refused.

use anyhow::{Result, bail, ensure};

use super::batch::ReleasePlan;
use super::converted::LeftOut;
use super::escalation::Choice;
use super::handback::Handback;
use super::handover::Handover;
use super::marks::{self, EarlierMarks};
use super::objects::ReleaseObjects;
use super::ownership::Ownership;
use super::snapshot::{ConvertedRelease, MigrateSnapshot, ReleaseToGiveBack, ReleaseToMigrate};
use crate::finding::{Command, Finding, Rule};
use crate::names::MANAGED_BY;
use crate::release::helm2::Status;
use crate::release::record::tombstone::{Departure, Tombstone};
use crate::release::record::{Header, Medium};
use crate::store::{self, Helm2Revision, History, Protection, ReleaseInBothHelms, ReleaseState, StorageInUse};

/// `None` when there is nothing to do.
pub fn handover(
    snapshot: &MigrateSnapshot,
    ownership: &Ownership,
    history: &History,
    read: Result<ReleaseToMigrate>,
) -> Result<Option<ReleasePlan>> {
    ensure_one_history(history, &snapshot.in_use)?;
    match read? {
        ReleaseToMigrate::Converted(read) if !is_uninstalled(&read.release, &read.objects) => {
            let (step, warnings) = step_for(snapshot, ownership, read)?;
            Ok(Some(ReleasePlan {
                release: step.release.clone(),
                warnings,
                new_objects: step.new_objects(),
                step: Box::new(step),
            }))
        }
        ReleaseToMigrate::Migrated(release, Some(mut mend)) => {
            let warnings = mend.taken.warnings(history, mend.choice)?;
            mend.protection = Some(protection(snapshot, &release)).filter(|protection| !protection.is_empty());
            let new_objects = mend.protection.iter().flat_map(Protection::new_objects).collect();
            Ok(Some(ReleasePlan { release, warnings, new_objects, step: Box::new(mend) }))
        }
        ReleaseToMigrate::Migrated(release, None) | ReleaseToMigrate::Converted(ConvertedRelease { release, .. }) => {
            let step = Some(protection(snapshot, &release)).filter(|protection| !protection.is_empty());
            Ok(step.map(|step| ReleasePlan {
                release,
                warnings: Vec::new(),
                new_objects: step.new_objects().collect(),
                step: Box::new(step),
            }))
        }
    }
}

/// The step for a release that Helm 3 does not have yet, and the warnings about it.
pub fn step_for(
    snapshot: &MigrateSnapshot,
    ownership: &Ownership,
    read: ConvertedRelease,
) -> Result<(Handover, Vec<String>)> {
    let ConvertedRelease { release, mut converted, mut objects, has_namespace } = read;
    let history = &release.history;
    let (namespace, mut earlier) = (&release.namespace, marks::earlier(&history.migrated));
    ensure_fit(&release)?;
    ensure_not_purged(&release, &objects, &earlier)?;
    ownership.ensure_name_is_free(namespace, &history.name)?;
    ensure!(
        has_namespace,
        "its namespace does not exist, and Helm 3 keeps its records there. Run: {}",
        Command::kubectl("create namespace").operand(namespace)
    );
    let escalations = converted.taken.warnings(history, converted.choice)?;
    if converted.choice != Choice::Allow {
        for list in [&mut objects.deployed, &mut objects.made_by_failed] {
            list.retain(|object| !converted.taken.left_out.contains(&object.marking.address));
        }
    }
    objects.deployed.iter().try_for_each(|object| ownership.ensure_own(history, object))?;
    let claimed = objects.made_by_failed.extract_if(.., |object| ownership.ensure_own(history, object).is_err());
    objects.foreign.extend(claimed.map(|object| object.marking.address));

    let mut markings = Vec::new();
    for object in objects.all() {
        let mut marking = object.marking.clone();
        marking.to = marks::helms(&history.name, namespace);
        if object.selected_by.is_some() {
            marking.to[0].clone_from(&marking.from[0]);
        }
        earlier.entry(marking.uid().to_owned()).or_insert_with(|| marking.from.clone());
        markings.extend((marking.from != marking.to).then_some(marking));
    }
    let notes = converted.notes.iter().map(ToString::to_string);
    let warnings = notes.chain(escalations).chain(warnings(&release, &objects)).collect();
    let watched =
        objects.deployed.into_iter().filter(|object| object.goes_with_release).map(|object| object.marking).collect();
    converted.leave_out(LeftOut::new(&release, objects.foreign));
    let protection = protection(snapshot, &release);
    Ok((
        Handover { release, converted, markings, watched, earlier, protection, is_tillers_yet: <_>::default() },
        warnings,
    ))
}

fn protection(snapshot: &MigrateSnapshot, release: &ReleaseInBothHelms) -> Protection {
    let (name, namespace) = (release.history.name.clone(), release.namespace.clone());
    Protection::decide(&snapshot.records, Tombstone { release: name, namespace, departure: Departure::Migrated })
}

/// Whether a migrated release's objects went with its Helm 3 records. If they did not, those records were lost.
fn is_uninstalled(release: &ReleaseInBothHelms, objects: &ReleaseObjects) -> bool {
    release.state() == ReleaseState::Migrated
        && !objects.all().any(|object| object.is_marked && object.goes_with_release)
}

/// Fails if Tiller's records and the release's objects have all gone since an earlier run began on it.
fn ensure_not_purged(release: &ReleaseInBothHelms, objects: &ReleaseObjects, earlier: &EarlierMarks) -> Result<()> {
    let is_purged = release.history.live.is_empty()
        && release.is_half_written()
        && objects.names_any
        && !earlier.is_empty()
        && !objects.deployed.iter().any(|object| object.goes_with_release);
    ensure!(
        !is_purged,
        "its objects were deleted while it was being migrated, as by helm delete --purge. Its records stay set aside. \
         Take the unfinished release from Helm 3: {}",
        delete_from_helm3(release)
    );
    Ok(())
}

fn delete_from_helm3(release: &ReleaseInBothHelms) -> Command {
    Command::kubectl_in(&release.namespace, "delete secrets -l").pair("owner=helm,name", &release.history.name)
}

/// `None` when Tiller has it already. `in_use` is the storage that Tiller reads, if there is a Tiller.
pub fn handback(in_use: Option<Medium>, read: Result<Option<ReleaseToGiveBack>>) -> Result<Option<ReleasePlan>> {
    let Some(ReleaseToGiveBack { release, objects, medium }) = read? else { return Ok(None) };
    ensure_unused(&release)?;
    let history = &release.history;
    let (earlier, helms) = (marks::earlier(&history.migrated), marks::helms(&history.name, &release.namespace));
    let mut markings = Vec::new();
    // Only an object that still has this release's marks is changed.
    for mut marking in objects.all().filter(|object| object.is_marked).map(|object| object.marking.clone()) {
        marking.to.clone_from(earlier.get(marking.uid()).unwrap_or(&marking.from));
        if marking.from[0] != helms[0] {
            marking.to[0].clone_from(&marking.from[0]);
        }
        markings.extend((marking.from != marking.to).then_some(marking));
    }
    let to = history.live.first().map(|header| header.medium).or(in_use).unwrap_or(medium);
    let step = Handback { release: release.clone(), to, markings };
    Ok(Some(ReleasePlan { release, warnings: Vec::new(), new_objects: step.new_objects(), step: Box::new(step) }))
}

/// Fails unless it is plain which records Tiller goes by.
pub fn ensure_one_history(history: &History, in_use: &StorageInUse) -> Result<()> {
    let History { live, moved, migrated, tiller_namespace, .. } = history;
    // Once a run has begun, the missing copies are its own doing.
    if migrated.is_empty() {
        in_use.ensure_no_doubt(tiller_namespace, live.iter().chain(moved))?;
    }
    ensure!(
        live.iter().all(|header| header.medium == live[0].medium),
        "it has records both in ConfigMaps and in Secrets, and Tiller sees only one kind. Run: {}",
        Command::setup(tiller_namespace)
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
    if let Some(Finding { message, fix, .. }) = release.history.purged_elsewhere() {
        bail!("{message}. First {fix}");
    }
    let Helm2Revision { header: newest, status, .. } = release.newest();
    ensure!(
        !status.is_pending(),
        "{} is {}: Tiller is at work on it, or was stopped midway. {}",
        newest.name,
        status.name(),
        store::back_up_and_delete("Wait; if Tiller has given up,", std::slice::from_ref(newest))
    );
    let (name, namespace) = (&release.history.name, &release.namespace);
    ensure!(
        release.helm3.iter().all(|revision| release.is_unused(revision)),
        "its name is taken in {namespace} by a Helm 3 release with another history; see {}. If that one is right, \
         leave this one behind by giving retire --abandon {name}. If not, save and delete its records: {}",
        Command::helm3_history(namespace, name),
        delete_from_helm3(release)
    );
    Ok(())
}

/// Fails once Helm 3 has upgraded, rolled back or uninstalled the release.
fn ensure_unused(release: &ReleaseInBothHelms) -> Result<()> {
    ensure_not_diverged(release)?;
    let (name, namespace) = (&release.history.name, &release.namespace);
    // While Tiller has the release, another release of its name in Helm 3 is no reason not to take back our own writes.
    let is_tillers = !release.history.live.is_empty() && release.state() == ReleaseState::Migrating;
    if is_tillers && (release.is_half_written() || release.conversions().next().is_none()) {
        return Ok(());
    }
    ensure!(
        !release.helm3.is_empty(),
        "Helm 3 has uninstalled it, so Tiller's records no longer describe anything. If its records were lost instead, first migrate it again by name"
    );
    ensure!(
        release.helm3.iter().all(|revision| release.is_unused(revision)),
        "Helm 3 has upgraded, rolled back or uninstalled it, so Tiller's records are out of date; see {}",
        Command::helm3_history(namespace, name)
    );
    Ok(())
}

/// Fails if Helm 2 has written to a release that Helm 3 has been given.
fn ensure_not_diverged(release: &ReleaseInBothHelms) -> Result<()> {
    let History { live, migrated, .. } = &release.history;
    let is_tillers_alone = !migrated.is_empty()
        && release.helm3.is_empty()
        && live.last().map(Header::revision) >= migrated.last().map(Header::revision);
    ensure!(
        release.state() != ReleaseState::Diverged || is_tillers_alone,
        "Helm 2 has written to it since it left. Never purge it there, which would delete the workload. {}",
        store::back_up_and_delete("Stop what still runs Helm 2, then", live)
    );
    Ok(())
}

fn warnings(release: &ReleaseInBothHelms, objects: &ReleaseObjects) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(elsewhere) = release.helm2.iter().rfind(|revision| revision.namespace != release.namespace) {
        warnings.push(format!(
            "revision {} was installed in {:?}, and Helm 3 would roll back to it in {}",
            elsewhere.header.revision(),
            elsewhere.namespace,
            release.namespace
        ));
    }
    if release.newest().status == Status::Deleting {
        warnings.push("Tiller did not finish deleting it. helm uninstall deletes what is left of it".to_owned());
    }
    if release.state() == ReleaseState::Migrated {
        warnings.push(format!(
            "Helm 3 has no record of it, and gets its history up to revision {} again. If Helm 3 had upgraded it since, \
             give the next upgrade today's chart and values",
            release.newest().header.revision()
        ));
    }
    let foreign = objects.foreign.iter().map(|address| {
        let message = "a revision that is not deployed names it, and nothing shows that Tiller made it. It is left out of Helm 3's \
                       record of that revision, so that helm uninstall does not delete it";
        let fix = "if it is this release's, delete it before the next upgrade, or give that upgrade --take-ownership";
        Finding::warning(Rule::ForeignObject, address.to_string(), message, fix)
    });
    let selected = objects.all().filter_map(|object| {
        let message = format!(
            "{} selects on its label {MANAGED_BY}, so that label is left as it is. Helm 3's first upgrade will set it \
             to Helm",
            object.selected_by.as_ref()?
        );
        let fix = "before that upgrade, take the label out of the selector";
        Some(Finding::warning(Rule::SelectedLabel, object.marking.address.to_string(), message, fix))
    });
    for mut finding in foreign.chain(selected).chain(objects.hazards.iter().cloned()) {
        finding.advise_prepare(&release.history.tiller_namespace, &release.history.name);
        warnings.push(finding.to_string());
    }
    warnings
}
