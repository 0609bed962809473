//! What a move does with each record.

use anyhow::{Result, ensure};

use crate::finding::Command;
use crate::release::record::Medium;
use crate::store::{RecordPair, StoreSnapshot, Summary};
use crate::text::some_of;

/// What a move between storages does with one record.
#[derive(Clone, Debug, PartialEq)]
pub enum Transfer {
    /// The target is missing, or is this stale one.
    Copy { source: Summary, over: Option<Summary>, sets_aside: bool },
    /// The target has the same bytes already.
    Adopt { source: Summary, target: Summary },
    /// Tiller has written to the target since the source was copied from it.
    KeepTarget { source: Summary },
    /// A stale copy of a record that is gone. Left in Tiller's sight, it would bring a purged release back.
    SetAsideStale { target: Summary },
}

/// Fails on what must stop a move before it starts.
pub fn transfers(records: &StoreSnapshot, to: Medium) -> Result<Vec<Transfer>> {
    let (mut transfers, mut conflicts, mut immutable) = (Vec::new(), Vec::new(), Vec::new());
    let pairs = records.pairs();
    for (name, pair) in &pairs {
        match transfer(pair, to) {
            Err(Conflict) => conflicts.push(name),
            Ok(Some(Transfer::Copy { over: None, .. })) if records.is_taken(to, name) => conflicts.push(name),
            Ok(Some(Transfer::Copy { over: Some(over), .. })) if over.is_immutable => immutable.push(name.as_str()),
            Ok(transfer) => transfers.extend(transfer),
        }
    }
    let namespace = &records.namespace;
    ensure!(
        conflicts.is_empty(),
        "conflict: in {namespace}, a {to} with other content has the name of the release record {}. It was not \
         overwritten. Save both, delete the one that is wrong, and run this again",
        some_of(conflicts)
    );
    ensure!(
        immutable.is_empty(),
        "stale {to}s in {namespace} are immutable and can't be brought up to date, so nothing was changed. Their {}s are \
         newer. Delete the stale ones, and run this again: {}",
        to.other(),
        Command::kubectl_in(namespace, "delete").arg(to.to_string().to_lowercase()).args(&immutable)
    );
    Ok(transfers)
}

struct Conflict;

fn transfer(pair: &RecordPair, to: Medium) -> Result<Option<Transfer>, Conflict> {
    let is_stale = |summary: &Summary| summary.header.is_moved();
    Ok(Some(match (pair.get(to.other()).cloned(), pair.get(to).cloned()) {
        (None, Some(target)) if is_stale(&target) => Transfer::SetAsideStale { target },
        (Some(source), None) if !is_stale(&source) => Transfer::Copy { source, over: None, sets_aside: false },
        (None, _) | (_, None) => return Ok(None),
        (Some(source), Some(target)) => match () {
            () if is_stale(&source) && !is_stale(&target) => return Ok(None),
            () if source.digest == target.digest => Transfer::Adopt { source, target },
            () if is_stale(&source) => return Err(Conflict),
            () if target.is_behind(&source) => {
                Transfer::Copy { source, over: Some(target), sets_aside: !pair.are_alike }
            }
            () if source.is_behind(&target) && !is_stale(&target) => Transfer::KeepTarget { source },
            () => return Err(Conflict),
        },
    }))
}

impl Transfer {
    /// The stale record that it takes out of Tiller's sight with no copy that stands in for it.
    pub fn set_aside(&self) -> Option<&Summary> {
        match self {
            Self::Copy { over: Some(target), sets_aside: true, .. } | Self::SetAsideStale { target } => Some(target),
            _ => None,
        }
    }
}
