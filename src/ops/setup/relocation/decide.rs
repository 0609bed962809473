//! Where a move stands, and the steps that are left of it.

use anyhow::{Result, bail, ensure};

use super::referenced::ReferencedObjects;
use super::transfer::TransferRecords;
use super::workloads::{CreateWorkload, StartMovedWorkload, UNDER_WAY};
use crate::cluster::inventory::{TillerWorkload, storage_of};
use crate::cluster::kinds;
use crate::cluster::quota::NewObjects;
use crate::finding::Command;
use crate::ops::setup::Options;
use crate::ops::setup::moving::Move;
use crate::ops::setup::snapshot::SetupSnapshot;
use crate::plan::Plan;
use crate::plan::objects::{Delete, LabelNamespace};
use crate::release::record::tombstone::Departure;
use crate::release::record::{Header, Medium};
use crate::steps::workload::{DeleteWorkload, Start, Stop, TemplateChange};
use crate::store::{ProtectReleases, ReleaseState, ResumableWork, StorageInUse};

pub struct Relocation {
    /// The workload that Tiller leaves. `None` once it has been deleted.
    pub source: Option<TillerWorkload>,
    /// The workload in the other namespace. `None` until it has been made.
    pub target: Option<TillerWorkload>,
    /// The source as it is to be made in the other namespace.
    pub arriving: Option<TillerWorkload>,
}

impl Relocation {
    pub fn of(from: &SetupSnapshot, to: &SetupSnapshot) -> Result<Self> {
        let (source, target) = (only_tiller(from)?, only_tiller(to)?);
        match (&source, &target) {
            (Some(source), Some(target)) if !source.is_arriving() && !target.is_arriving() => bail!(
                "{} is in the way of {}, so nothing was changed. Choose a namespace with no Tiller",
                target.describe(),
                source.describe()
            ),
            (Some(source), _) => ensure_movable(source, from)?,
            (None, Some(_)) => {}
            (None, None) => bail!(
                "there is no Tiller in {}. For records with no Tiller, use `releases export` and `releases import`",
                from.namespace
            ),
        }
        Ok(Self { source, target, arriving: None })
    }

    /// `close` keeps a new Tiller, which would see no release, out of the namespace that this one leaves.
    pub fn add_to(
        self,
        plan: &mut Plan,
        options: &Options,
        [from, to]: [&SetupSnapshot; 2],
        referenced: &ReferencedObjects,
        medium: Medium,
        close: impl IntoIterator<Item = LabelNamespace>,
    ) -> Result<()> {
        let Self { source, target, arriving } = self;
        from.records.ensure_settled(ResumableWork::MoveWith(&to.namespace))?;
        to.records.ensure_settled(ResumableWork::MoveWith(&from.namespace))?;
        let transfer = TransferRecords::decide(&from.records, &to.records, medium, &mut plan.warnings);
        let is_first_run = target.is_none() && !source.iter().any(TillerWorkload::is_arriving);
        let is_waiting = target.as_ref().is_none_or(TillerWorkload::is_arriving);
        if is_first_run {
            ensure_one_history_each(from, to)?;
        }
        let count = ensure_records_fit(from, to, is_waiting.then_some(&transfer), medium, is_first_run)?;
        ensure!(
            is_waiting || count == 0,
            "the Tiller has moved to {} and has started, but {} holds release records again. Move them with \
             `releases export` and `releases import`",
            to.namespace,
            from.namespace
        );
        Move::ensure_quiet(&from.records, options.ignore_pending)?;

        plan.warnings.extend(referenced.other_services.iter().map(|name| {
            format!(
                "Service {}/{name} selects Tiller's pod for another port. It stays, and will lose that pod",
                from.namespace
            )
        }));
        let is_made = target.is_some();
        let Some(tiller) = target.or(arriving) else { return Ok(()) };
        if let Some(source) = source {
            plan.push(CreateWorkload { tiller: tiller.clone(), is_made });
            plan.push(Stop {
                tillers: vec![TemplateChange::none(&source)],
                store: from.namespace.clone(),
                timeout: options.timeout,
                tries_new_pods: false,
                may_resume: true,
                advice: "run this again to go on",
            });
            plan.extend(
                referenced.services.iter().map(|service| Delete { kind: kinds::SERVICE, object: service.clone() }),
            );
            plan.push(DeleteWorkload { workload: source, advice: UNDER_WAY });
        }
        plan.extend(close);
        if is_waiting {
            plan.push(transfer);
            plan.push(StartMovedWorkload { tiller, timeout: options.timeout });
        } else {
            // A move that is called off may have left it stopped.
            let stopped = Some(TemplateChange::none(&tiller)).filter(TemplateChange::needs_restart);
            plan.extend(stopped.map(|stopped| Start { tillers: vec![stopped], timeout: options.timeout }));
            plan.extend(ProtectReleases::departed(&from.records));
        }
        Ok(())
    }
}

fn only_tiller(snapshot: &SetupSnapshot) -> Result<Option<TillerWorkload>> {
    let namespace = &snapshot.namespace;
    ensure!(
        snapshot.store == *namespace,
        "the Tiller in {namespace} keeps its releases in {}, so it can't be moved with them. Run setup with no --from",
        snapshot.store
    );
    match snapshot.tillers.as_slice() {
        [] => Ok(None),
        [tiller] => Ok(Some(tiller.clone())),
        [one, other, ..] => bail!("{} and {} are both Tillers: delete one first", one.describe(), other.describe()),
    }
}

fn ensure_movable(tiller: &TillerWorkload, from: &SetupSnapshot) -> Result<()> {
    tiller.ensure_restartable()?;
    ensure!(
        storage_of(tiller.template()).and_then(Medium::of).is_some(),
        "{} keeps its releases neither in ConfigMaps nor in Secrets, so they can't be moved",
        tiller.describe()
    );
    ensure!(
        !tiller.has_persistent_volume(),
        "{} has a persistent volume, which can't follow it to another namespace. Remove that first",
        tiller.describe()
    );
    if let Some(writer) = from.outside_writers.iter().flatten().next() {
        bail!("{} also keeps its releases in {}: stop it first", writer.describe(), from.namespace);
    }
    StorageInUse::of(&from.tillers).ensure_no_doubt(&from.namespace, from.records.tillers_records())
}

/// Fails if a live release would arrive beside what a migrated one of its name has left, and so end that protection.
fn ensure_one_history_each(from: &SetupSnapshot, to: &SetupSnapshot) -> Result<()> {
    for history in from.records.histories().filter(|history| !history.live.is_empty()) {
        let name = &history.name;
        ensure!(
            history.state() != ReleaseState::Diverged,
            "Helm 2 has written to {name} since it left, so nothing was changed. See: {}",
            Command::ours_in(&from.namespace, "releases")
        );
        let Some(there) = to.records.history(name) else { continue };
        // A Tiller that returns finds the tombstones of its own releases, whose migration it may have undone since.
        let is_own = super::origin(from) == Some(&to.namespace);
        ensure!(
            there.migrated.is_empty() && (is_own || there.departure() != Some(Departure::Migrated)),
            "another release named {name} was migrated from {}, so nothing was changed. Choose another namespace, or \
             free the name there as docs/records.md describes",
            to.namespace
        );
    }
    Ok(())
}

/// Returns how many are to move.
fn ensure_records_fit(
    from: &SetupSnapshot,
    to: &SetupSnapshot,
    transfer: Option<&TransferRecords>,
    medium: Medium,
    is_first_run: bool,
) -> Result<usize> {
    let moving: Vec<&Header> = from.records.tillers_records().filter(|header| !header.is_moved()).collect();
    ensure!(
        moving.windows(2).all(|pair| pair[0].medium == pair[1].medium),
        "{} has release records in both ConfigMaps and Secrets. First run: {}",
        from.namespace,
        Command::setup(&from.namespace)
    );
    if let Some(foreign) = to.records.tillers_records().find(|header| is_first_run && !header.is_moved()) {
        bail!("{foreign} is another Tiller's release record, so nothing was changed. Choose a namespace with none");
    }
    let (mut needed, arrived) = (0, to.records.pairs());
    for header @ Header { name, .. } in &moving {
        let digest = from.records.summary(header).map(|summary| summary.digest);
        let there = arrived.get(name).and_then(|pair| pair.get(medium));
        ensure!(
            there.is_none_or(|there| Some(&there.digest) == digest.as_ref() && !there.header.is_moved())
                && !to.records.is_in_the_way(medium, header),
            "conflict: {medium} {}/{name} exists with other content, and was not overwritten. Save it, delete it, and \
             run this again",
            to.namespace
        );
        needed += usize::from(there.is_none());
    }
    let new_in =
        |side: &SetupSnapshot| transfer.map(|transfer| transfer.protections_in(&side.namespace)).unwrap_or_default();
    from.quotas.beside_lock(&from.namespace).reserve(new_in(from))?;
    // Tiller's certificates and its token are Secrets too.
    let aside = from.records.records().filter(|header| !header.is_tillers()).count();
    let records = [(medium, needed), (Medium::Secret, aside + if needed > 0 { 2 } else { 0 })];
    let records = records.map(|(medium, count)| NewObjects::new(&to.namespace, medium, count));
    to.quotas.beside_lock(&to.namespace).reserve(new_in(to).into_iter().chain(records))?;
    Ok(moving.len())
}
