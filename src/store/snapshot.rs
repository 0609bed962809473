//! What one namespace holds of Helm 2's releases, as it was when it was read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::pair::{Content, RecordPair, Summary};
use super::{Class, History, UnfinishedMove, UnfinishedMoves, placeholder, read, unfinished};
use crate::cluster::Cluster;
use crate::concurrent;
use crate::names::MOVED_LABEL;
use crate::plan::Stale;
use crate::release::record::{Header, Medium, ReleaseRecord, TILLERS_OWN};

/// Between them, these select each object of a snapshot once. They are listed one after the other, in the order in which
/// records move, so that one that moves meanwhile is still seen.
pub(super) const SELECTORS: [(Medium, &str); 5] = [
    (Medium::ConfigMap, TILLERS_OWN),
    (Medium::Secret, TILLERS_OWN),
    (Medium::Secret, "tillerguard.dev/set-aside,OWNER!=TILLER"),
    (Medium::ConfigMap, placeholder::SELECTOR),
    (Medium::Secret, placeholder::SELECTOR),
];

#[derive(Clone, Default)]
pub struct StoreSnapshot {
    pub namespace: String,
    /// The objects that have a record's labels and no release in them. Only reading the contents tells these apart.
    pub impostors: Vec<Header>,
    pub unfinished_move: Option<UnfinishedMove>,
    histories: BTreeMap<String, History>,
    /// The releases that it has been narrowed to. Empty for all.
    chosen: Vec<String>,
    counts: BTreeMap<(Class, Medium), usize>,
    /// By the name of each record whose content was read.
    contents: BTreeMap<(String, Medium), Content>,
    /// The names of the namespace's objects that are not Tiller's records.
    other_names: BTreeSet<(String, Medium)>,
}

impl StoreSnapshot {
    pub fn empty(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..Self::default() }
    }

    /// Reads every record's header, and no content.
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        Self::read_headers(cluster, namespace).await?.with_other_names_and_unfinished_work(cluster).await
    }

    /// Reads the digest of each record too, and compares the two copies of a name where those differ.
    pub async fn read_with_digests(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let mut snapshot = Self::scan(cluster, namespace, |_| Ok(())).await?;
        for (name, pair) in snapshot.pairs() {
            if let RecordPair { config_map: Some(one), secret: Some(other), are_alike: false } = pair
                && read::fetch(cluster, &one.header).await?.stands_in_for(&read::fetch(cluster, &other.header).await?)
            {
                snapshot.contents.entry((name, Medium::Secret)).and_modify(|content| content.is_like_namesake = true);
            }
        }
        snapshot.with_other_names_and_unfinished_work(cluster).await
    }

    /// Hands `visit` each record that a backup holds. It only lists, and has one page in memory at a time.
    pub async fn scan(
        cluster: &Cluster,
        namespace: &str,
        mut visit: impl FnMut(ReleaseRecord) -> Result<()>,
    ) -> Result<Self> {
        let mut snapshot = Self::empty(namespace);
        for (medium, selector) in SELECTORS {
            let add = |record: ReleaseRecord| if snapshot.add_record(&record) { visit(record) } else { Ok(()) };
            read::for_each(cluster, medium, namespace, selector, add).await?;
        }
        Ok(snapshot)
    }

    pub(super) async fn read_headers(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let mut snapshot = Self::empty(namespace);
        for (medium, selector) in SELECTORS {
            read::for_each_header(cluster, medium, namespace, selector, |header| _ = snapshot.add(header)).await?;
        }
        Ok(snapshot)
    }

    async fn with_other_names_and_unfinished_work(mut self, cluster: &Cluster) -> Result<Self> {
        let list = async |medium: Medium| {
            let mut names = Vec::new();
            let add = |header: Header| names.push((header.name, medium));
            read::for_each_header(cluster, medium, &self.namespace, "OWNER!=TILLER", add).await?;
            Ok(names)
        };
        let moves = Box::pin(UnfinishedMoves::read(cluster, &self.namespace));
        let (names, moves) = tokio::join!(concurrent::all(Medium::BOTH, list), moves);
        self.other_names.extend(names?.concat());
        self.note_move(&moves?);
        self.note_retirement(cluster).await?;
        Ok(self)
    }

    /// Live records show a stopped `retire` by their tombstones. Those that are set aside have theirs in any case.
    pub async fn note_retirement(&mut self, cluster: &Cluster) -> Result<()> {
        if self.count(Class::Migrated, Medium::Secret) > 0 && unfinished::is_retiring(cluster, &self.namespace).await? {
            self.histories.values_mut().for_each(|history| history.is_retiring = true);
        }
        Ok(())
    }

    pub fn note_move(&mut self, moves: &UnfinishedMoves) {
        self.unfinished_move = moves.concerning(self);
        for history in self.histories.values_mut() {
            history.is_moving = self.unfinished_move.is_some();
        }
    }

    /// Returns the history that it has joined.
    pub fn add(&mut self, header: Header) -> Option<&mut History> {
        let (class, name) = Class::of(&header)?;
        *self.counts.entry((class, header.medium)).or_default() += 1;
        let history = self.histories.entry(name.to_owned()).or_insert_with_key(|name| History {
            tiller_namespace: self.namespace.clone(),
            name: name.clone(),
            ..History::default()
        });
        history.add(class, header);
        Some(history)
    }

    /// Returns whether it holds a revision.
    pub fn add_record(&mut self, record: &ReleaseRecord) -> bool {
        let header = record.header.clone();
        let key = (header.name.clone(), header.medium);
        match Class::of(&header) {
            None => false,
            Some((class, _)) if !class.holds_a_revision() => {
                self.add(header);
                false
            }
            Some(_) if record.payload().is_none() => {
                self.other_names.insert(key);
                self.impostors.push(header);
                false
            }
            Some(_) => {
                self.contents.insert(key, Content::of(record));
                self.add(header).is_some()
            }
        }
    }

    /// Forgets every release but these. With no name it keeps all.
    pub fn narrow_to(&mut self, names: &[String]) {
        self.chosen = names.to_vec();
        self.histories.retain(|name, _| names.is_empty() || names.contains(name));
    }

    /// Fails with `Stale` if an object of its releases has come, changed or gone since it was read.
    pub async fn confirm_unchanged(&self, cluster: &Cluster) -> Result<()> {
        let mut now = Self::read_headers(cluster, &self.namespace).await?;
        now.narrow_to(&self.chosen);
        match now.versions().symmetric_difference(&self.versions()).next() {
            Some((name, medium, ..)) => bail!(Stale(format!("{medium} {}/{name}", self.namespace))),
            None => Ok(()),
        }
    }

    fn versions(&self) -> BTreeSet<(&str, Medium, &str, &str)> {
        let impostors = self
            .impostors
            .iter()
            .filter(|header| self.chosen.is_empty() || self.chosen.iter().any(|name| name == header.release()));
        let objects = self.histories.values().flat_map(History::objects).chain(impostors);
        objects.map(|header| (&*header.name, header.medium, &*header.uid, &*header.resource_version)).collect()
    }

    /// Every name that has an object here, also one with no revision.
    pub fn histories(&self) -> impl Iterator<Item = &History> {
        self.histories.values()
    }

    /// The histories that have a revision, live or migrated.
    pub fn releases(&self) -> impl Iterator<Item = &History> {
        self.histories().filter(|history| !history.revisions().is_empty())
    }

    pub fn history(&self, name: &str) -> Option<&History> {
        self.histories.get(name)
    }

    /// The objects that hold a revision, in Tiller's sight or not.
    pub fn records(&self) -> impl Iterator<Item = &Header> {
        self.histories().flat_map(History::records)
    }

    /// The records in three rounds, such that each release keeps its newest revision, and so its state, to the last.
    pub fn removal_order(&self) -> [Vec<&Header>; 3] {
        let mut rounds: [Vec<&Header>; 3] = <_>::default();
        for History { live, moved, migrated, stale, .. } in self.histories() {
            rounds[0].extend(moved.iter().chain(stale));
            for (round, revisions) in [(1, migrated), (2, live)] {
                let (older, newest) = revisions.split_at(revisions.len().saturating_sub(1));
                rounds[0].extend(older);
                rounds[round].extend(newest);
            }
        }
        rounds
    }

    /// The live records and the moved ones.
    pub fn tillers_records(&self) -> impl Iterator<Item = &Header> {
        self.records().filter(|header| header.is_tillers())
    }

    /// An outline counts the records that it has not kept, too.
    pub fn count(&self, class: Class, medium: Medium) -> usize {
        self.counts.get(&(class, medium)).copied().unwrap_or_default()
    }

    /// Whether an object that is not one of Tiller's records has this name.
    pub fn is_taken(&self, medium: Medium, name: &str) -> bool {
        self.other_names.contains(&(name.to_owned(), medium))
    }

    /// As `is_taken`, for a caller that deletes the release's placeholders first.
    pub fn is_in_the_way(&self, medium: Medium, record: &Header) -> bool {
        let mut placeholders = self.history(record.release()).into_iter().flat_map(|history| &history.placeholders);
        self.is_taken(medium, &record.name) && !placeholders.any(|own| own.medium == medium && own.name == record.name)
    }

    /// `None` unless the contents were read.
    pub fn summary(&self, header: &Header) -> Option<Summary> {
        let Content { digest, is_immutable, .. } = self.contents.get(&(header.name.clone(), header.medium))?.clone();
        Some(Summary { header: header.clone(), digest, is_immutable })
    }

    /// Tiller's records by their names, each beside its namesake in the other storage. It takes the contents.
    pub fn pairs(&self) -> BTreeMap<String, RecordPair> {
        let mut pairs: BTreeMap<String, RecordPair> = BTreeMap::new();
        for summary in self.tillers_records().filter_map(|header| self.summary(header)) {
            let key = (summary.header.name.clone(), Medium::Secret);
            let is_alike = self.contents.get(&key).is_some_and(|content| content.is_like_namesake);
            let pair = pairs.entry(key.0).or_default();
            pair.put(summary);
            pair.are_alike |= is_alike;
        }
        pairs
    }

    /// Hands `visit` each live record as it is now. It lists them and never gets one, so an auditor needs no further
    /// right.
    pub async fn for_each_live(&self, cluster: &Cluster, mut visit: impl FnMut(ReleaseRecord)) -> Result<()> {
        let selector = format!("{TILLERS_OWN},!{MOVED_LABEL}");
        for medium in Medium::BOTH.into_iter().filter(|medium| self.count(Class::Live, *medium) > 0) {
            let visit = |record: ReleaseRecord| {
                if record.payload().is_some()
                    && Class::of(&record.header).is_some_and(|(class, _)| class == Class::Live)
                {
                    visit(record);
                }
                Ok(())
            };
            read::for_each(cluster, medium, &self.namespace, &selector, visit).await?;
        }
        Ok(())
    }
}
