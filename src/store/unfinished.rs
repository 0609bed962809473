//! What a command that was stopped has left half done, and the one check that nothing is.

use std::fmt;

use anyhow::{Result, bail};

use super::import_mark::{self, ImportMark};
use super::{History, ReleaseState, StoreSnapshot};
use crate::cluster::inventory::Inventory;
use crate::cluster::{Cluster, Namespaces, annotation, kinds, label, name_of, refusal_code};
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::names::{ARRIVING_FROM_ANNOTATION, MOVED_FROM_LABEL, REPLICAS_ANNOTATION, RETIRED_LABEL, is_dns_label};
use crate::release::record::tombstone::{Departure, Tombstone};

/// A `setup --from` or its undo that has made Tiller's new workload, and not yet started it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnfinishedMove {
    /// The namespace that the records are leaving.
    pub from: String,
    pub to: String,
    is_undo: bool,
}

/// The unfinished moves that the user may see.
#[derive(Default)]
pub struct UnfinishedMoves {
    pub found: Vec<UnfinishedMove>,
    /// Whether none can have been missed.
    is_complete: bool,
}

/// The unfinished work that a command is able to go on with.
#[derive(Clone, Copy)]
pub enum ResumableWork<'a> {
    Nothing,
    Migrations,
    /// `retire` reports an unfinished migration itself, since `--abandon` may name it.
    Retirement,
    Import,
    /// A move to or from this namespace.
    MoveWith(&'a str),
}

impl UnfinishedMoves {
    /// Those to or from these namespaces.
    pub async fn read(cluster: &Cluster, namespaces: impl Into<Namespaces<'_>>) -> Result<Self> {
        let namespaces = namespaces.into();
        let listed = cluster.list(kinds::NAMESPACE.all_in(Namespaces::All).labelled(MOVED_FROM_LABEL).metadata()).await;
        let mut moves = Self { found: Vec::new(), is_complete: listed.is_ok() };
        let labelled = match (listed, namespaces) {
            (Err(error), Namespaces::One(own)) if refusal_code(&error) == Some(403) => {
                Vec::from_iter(cluster.get(kinds::NAMESPACE, "", own).await.ok().flatten())
            }
            (Err(error), Namespaces::All) if refusal_code(&error) == Some(403) => Vec::new(),
            (listed, _) => listed?,
        };
        let mut candidates = Vec::new();
        for object in &labelled {
            let (new, old) = (name_of(object), label(object, MOVED_FROM_LABEL));
            if is_dns_label(old) && (namespaces.include(new) || namespaces.include(old)) {
                candidates.extend([(Some(old), new, false), (Some(new), old, true)]);
            }
        }
        if let (false, Namespaces::One(own)) = (moves.is_complete, namespaces) {
            candidates.push((None, own, false));
        }
        for (from, to, is_undo) in candidates {
            let Inventory { tillers, errors } = Inventory::take(cluster, to).await?;
            moves.is_complete &= errors.is_empty();
            for tiller in tillers.iter().filter(|tiller| tiller.is_arriving()) {
                // The annotation that says where the records come from may be absent.
                let marked =
                    Some(annotation(&tiller.object, ARRIVING_FROM_ANNOTATION)).filter(|name| is_dns_label(name));
                if from.is_none() || marked.is_none() || from == marked {
                    let from = from.or(marked).unwrap_or("OLD-NAMESPACE").to_owned();
                    moves.found.push(UnfinishedMove { from, to: to.to_owned(), is_undo });
                }
            }
        }
        Ok(moves)
    }

    /// The one that concerns these records. For someone who may not look at the other namespace, tombstones show it.
    pub(super) fn concerning(&self, records: &StoreSnapshot) -> Option<UnfinishedMove> {
        let by_tombstone = |history: &History| match history.departure() {
            Some(Departure::Moved(to)) if !history.live.is_empty() && !self.is_complete => {
                Some(UnfinishedMove { from: records.namespace.clone(), to, is_undo: false })
            }
            _ => None,
        };
        let found = self.found.iter().find(|found| found.involves(&records.namespace));
        found.cloned().or_else(|| records.histories().find_map(by_tombstone))
    }
}

impl UnfinishedMove {
    fn involves(&self, namespace: &str) -> bool {
        self.from == namespace || self.to == namespace
    }

    /// The command that finishes it, but for the flags that it was given.
    pub fn command(&self) -> Command {
        let Self { from, to, is_undo } = self;
        if *is_undo { Command::setup(from).words("--undo") } else { Command::setup(to).words("--from").arg(from) }
    }
}

impl fmt::Display for UnfinishedMove {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, .. } = self;
        write!(
            formatter,
            "the Tiller of {from} is in the middle of a move to {to}, and each may hold only some of its records"
        )
    }
}

/// Whether `retire` has labelled the namespace and stopped its Tiller, which it deletes last.
pub(super) async fn is_retiring(cluster: &Cluster, namespace: &str) -> Result<bool> {
    let object = cluster.get(kinds::NAMESPACE, "", namespace).await.ok().flatten().unwrap_or_default();
    if label(&object, RETIRED_LABEL) != "true" {
        return Ok(false);
    }
    let tillers = Inventory::take(cluster, namespace).await?.tillers;
    Ok(tillers.iter().any(|tiller| !annotation(&tiller.object, REPLICAS_ANNOTATION).is_empty()))
}

impl StoreSnapshot {
    /// Fails while something is half done that this command can't finish, and names the command that can.
    pub fn ensure_settled(&self, finishes: ResumableWork<'_>) -> Result<()> {
        if let Some(unfinished) = &self.unfinished_move
            && !matches!(finishes, ResumableWork::MoveWith(other) if unfinished.involves(other))
        {
            bail!(
                "{unfinished}, so nothing was changed. Run that command again to finish it: {}",
                unfinished.command()
            );
        }
        for history in self.histories() {
            if let Some(newer) = history.tombstones.iter().find(|header| Tombstone::of(header).is_none()) {
                bail!("{newer} is a tombstone that needs a newer tillerguard, so nothing was changed");
            }
            let state = history.state();
            let is_own = match finishes {
                ResumableWork::Migrations => state == ReleaseState::Migrating,
                ResumableWork::Import => matches!(state, ReleaseState::Retiring | ReleaseState::Importing),
                ResumableWork::Retirement => state != ReleaseState::Importing,
                ResumableWork::Nothing | ResumableWork::MoveWith(_) => false,
            };
            if let Some(Finding { message, fix, .. }) = history.unfinished(state).filter(|_| !is_own) {
                bail!("{message}, so nothing was changed. First: {fix}");
            }
        }
        Ok(())
    }
}

impl History {
    /// The advice for someone whose import of it can't be finished. Empty if none has begun.
    pub fn give_up_import(&self) -> String {
        self.import_marks.first().map(|mark| format!(". {}", import_mark::give_up(mark))).unwrap_or_default()
    }

    /// What is half done of this release alone in that state, and how to finish it.
    pub fn unfinished(&self, state: ReleaseState) -> Option<Finding> {
        let (namespace, name) = (&self.tiller_namespace, &self.name);
        let (message, fix) = match state {
            ReleaseState::Importing => (
                format!("releases import was stopped, and may have restored only some records of {name}"),
                ImportMark::of(self.import_marks.first()?).command(namespace).into(),
            ),
            ReleaseState::Migrating => (
                format!("the migration of {name} is not finished"),
                Fix::noting(Command::migrate(namespace, name), "with --undo, Tiller keeps it"),
            ),
            ReleaseState::Retiring if self.live.is_empty() => (
                format!("retire was stopped, and may have deleted some records of {name}"),
                Fix::noting(
                    Command::ours_in(namespace, "retire").words("--backup FILE"),
                    "with the file that it was given",
                ),
            ),
            ReleaseState::Retiring => (
                format!("retire was stopped while it deleted the records of {name}"),
                Fix::after(
                    "run that again; to keep the release",
                    Command::ours_in(namespace, "releases import").words("--file FILE").arg(name),
                ),
            ),
            _ => return None,
        };
        Some(Finding::warning(Rule::Unfinished, self, message, fix))
    }

    pub fn ensure_finished(&self, state: ReleaseState) -> Result<()> {
        self.unfinished(state).map_or(Ok(()), |Finding { message, fix, .. }| bail!("{message}. First: {fix}"))
    }
}

impl From<&History> for ObjectRef {
    fn from(history: &History) -> Self {
        Self::new("release", "", &history.name)
    }
}
