//! A release's revisions as Helm 3 records. All are converted beforehand, so that a dry run finds what would fail.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::escalation::{Choice, Taken};
use super::snapshot::MigrateSnapshot;
use crate::cluster::Cluster;
use crate::finding::Finding;
use crate::release::convert::destination::LiveObjects;
use crate::release::convert::revision::{Converted, Revision};
use crate::release::escalation::Screen;
use crate::release::helm2::{Release, Status};
use crate::release::manifest::Edited;
use crate::release::record::{Header, ReleaseRecord};
use crate::release::served::{ObjectAddress, Served};
use crate::store::{self, History, ReleaseInBothHelms, helm3};
use crate::survey::conversion::Converter;
use crate::survey::{escalation, unreadable_values};

pub struct ConvertedHistory {
    /// The objects that converting consults, as the check saw them, so that what is written is what was checked.
    pub live: LiveObjects,
    /// What could not be carried over as it was.
    pub notes: BTreeSet<Finding>,
    pub choice: Choice,
    /// What is beyond Tiller's rights. The records keep it only if the user allows that.
    pub taken: Taken,
    screen: Screen,
    converter: Converter,
    namespace: String,
    left_out: LeftOut,
    /// Oldest first.
    revisions: Vec<ConvertedRevision>,
}

/// The objects that Helm 3 must not find in the revisions after the deployed one, or it would delete them.
#[derive(Default)]
pub struct LeftOut {
    /// The number of the deployed revision, or 0.
    after: u32,
    objects: BTreeSet<ObjectAddress>,
}

struct ConvertedRevision {
    header: Header,
    /// Whether Helm 3 gets this revision.
    is_kept: bool,
    screening: Screening,
    /// Tiller's record and Helm 3's, if there was room for them.
    cached: Option<(ReleaseRecord, Value)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Screening {
    None,
    AsCurrent,
    AsOther,
}

impl ConvertedHistory {
    /// Helm 3 gets the last `limit` revisions and the deployed one.
    pub async fn read(
        snapshot: &MigrateSnapshot,
        release: &mut ReleaseInBothHelms,
        limit: Option<usize>,
        choice: Choice,
    ) -> Result<Self> {
        let (converter, namespace) = (snapshot.converter.clone(), release.namespace.clone());
        let (live, notes) = (tokio::sync::Mutex::new(LiveObjects::default()), RefCell::new(BTreeSet::new()));
        // What Helm 3 has already, such as an earlier run's stand-in, is brought up to date whatever the limit.
        let present: BTreeSet<u32> = release.helm3.iter().map(|revision| revision.number).collect();
        let first_kept = first_kept(&release.history, limit);
        let is_wanted = |revision: u32| revision >= first_kept || present.contains(&revision);
        let history = release.history.clone();
        let screen = tokio::sync::Mutex::new(snapshot.rights.screen(&history.tiller_namespace));
        let beyond_rights = RefCell::new(BTreeSet::new());
        let convert = async |record: ReleaseRecord, release: Release| {
            // Of the older ones, only the last that is deployed is kept. Which that is shows once all have been read.
            if !is_wanted(record.header.revision()) && release.status() != Status::Deployed {
                return Ok(None);
            }
            let (revision, mut live) = (revision_in(&namespace, release), live.lock().await);
            converter.look_up(&revision, &mut live).await?;
            let number = record.header.revision();
            if escalation::look_up(&snapshot.cluster, converter.served(), &mut *screen.lock().await, &revision).await? {
                beyond_rights.borrow_mut().insert(number);
            }
            let Converted { secret, notes: more } = match revision.convert(converter.served(), &live) {
                // Tiller has been known to leave several revisions deployed.
                Err(_) if !is_wanted(number) && unreadable_values::is_superseded(&history, number) => return Ok(None),
                converted => converted.map_err(|error| unreadable_values::with_fix(error, &history, number))?,
            };
            notes.borrow_mut().extend(more);
            let size = record.payload().map_or(0, <[u8]>::len) + secret["data"]["release"].as_str().map_or(0, str::len);
            Ok(snapshot.may_cache(size).then_some((record, secret)))
        };
        let cached = release.read_revisions(&snapshot.cluster, convert).await?;
        let (deployed, mut revisions) = (release.deployed(), Vec::new());
        for (index, (revision, cached)) in release.helm2.iter().zip(cached).enumerate() {
            let is_kept = is_wanted(revision.header.revision()) || Some(index) == deployed;
            revisions.push(ConvertedRevision {
                header: revision.header.clone(),
                is_kept,
                screening: Screening::None,
                cached,
            });
        }
        let mut converted = Self {
            choice,
            taken: Taken::default(),
            screen: screen.into_inner(),
            live: live.into_inner(),
            notes: notes.into_inner(),
            converter,
            namespace,
            left_out: LeftOut::default(),
            revisions,
        };
        converted.screen(&snapshot.cluster, deployed, &beyond_rights.into_inner()).await?;
        Ok(converted)
    }

    /// Finds what escalates in the revisions with these numbers. They are read again, since the deployed one must go
    /// first, and most releases have none.
    async fn screen(&mut self, cluster: &Cluster, deployed: Option<usize>, numbers: &BTreeSet<u32>) -> Result<()> {
        if numbers.is_empty() {
            return Ok(());
        }
        let (served, current) = (self.converter.served(), deployed.unwrap_or(self.revisions.len() - 1));
        for index in [current].into_iter().chain((0..self.revisions.len()).filter(|index| *index != current)) {
            let converted = &mut self.revisions[index];
            if index != current && !(converted.is_kept && numbers.contains(&converted.header.revision())) {
                continue;
            }
            let revision = revision_in(&self.namespace, store::fetch_revision(cluster, &converted.header).await?.1);
            let (screening, screened) = if index == current {
                (
                    Screening::AsCurrent,
                    self.taken.screen_current(&mut self.screen, &revision, served, deployed.is_some()),
                )
            } else {
                (Screening::AsOther, self.taken.screen_other(&self.screen, &revision, served))
            };
            if self.choice != Choice::Allow && screened.release != revision.release {
                // What is written in place of a document may be larger than it was.
                screened.convert(served, &self.live)?;
                (converted.screening, converted.cached) = (screening, None);
            }
        }
        Ok(())
    }

    pub fn leave_out(&mut self, left_out: LeftOut) {
        for revision in self.revisions.iter_mut().filter(|revision| left_out.concerns(revision.header.revision())) {
            revision.cached = None;
        }
        self.left_out = left_out;
    }

    /// The headers of the revisions that Helm 3 gets.
    pub fn kept(&self) -> impl Iterator<Item = &Header> {
        self.revisions.iter().filter(|revision| revision.is_kept).map(|revision| &revision.header)
    }

    pub fn is_kept(&self, index: usize) -> bool {
        self.revisions[index].is_kept
    }

    /// Tiller's record of a revision, and Helm 3's if it is kept.
    pub async fn records(&self, cluster: &Cluster, index: usize) -> Result<(ReleaseRecord, Option<Value>)> {
        let ConvertedRevision { header, is_kept, cached, .. } = &self.revisions[index];
        if let Some((record, secret)) = cached {
            return Ok((record.clone(), is_kept.then(|| secret.clone())));
        }
        let (record, release) = store::fetch_revision(cluster, header).await?;
        Ok((record, is_kept.then(|| self.convert(index, release)).transpose()?))
    }

    /// The stand-in for the newest revision, whose record this is.
    pub fn stand_in(&self, newest: &ReleaseRecord) -> Result<Value> {
        self.convert(self.revisions.len() - 1, helm3::stand_in(newest.release()?))
    }

    fn convert(&self, index: usize, release: Release) -> Result<Value> {
        let (served, revision) = (self.converter.served(), revision_in(&self.namespace, release));
        let revision = match self.revisions[index].screening {
            Screening::None => revision,
            Screening::AsCurrent => self.screen.apply_to_current(&revision, served).revision,
            Screening::AsOther => self.screen.apply_to_other(&revision, served).revision,
        };
        Ok(self.left_out.taken_from(revision, served).convert(served, &self.live)?.secret)
    }
}

impl LeftOut {
    pub fn new(release: &ReleaseInBothHelms, objects: BTreeSet<ObjectAddress>) -> Self {
        Self { after: release.deployed().map_or(0, |deployed| release.helm2[deployed].header.revision()), objects }
    }

    fn concerns(&self, revision: u32) -> bool {
        revision > self.after && !self.objects.is_empty()
    }

    fn taken_from(&self, revision: Revision, served: &Served) -> Revision {
        if !self.concerns(revision.release.version.cast_unsigned()) {
            return revision;
        }
        let live = LiveObjects::default();
        let place = |object: &Value| revision.destination(served, &live).place(object);
        let is_left_out = |object: &Value| place(object).is_some_and(|place| self.objects.contains(&place));
        let manifest = revision.manifest.rewrite(is_left_out, |_| Edited::Dropped);
        Revision::read(Release { manifest, ..revision.release })
    }
}

/// The number of the oldest of the last `limit` revisions.
fn first_kept(history: &History, limit: Option<usize>) -> u32 {
    let revisions: BTreeSet<u32> = history.migrated.iter().chain(&history.live).map(Header::revision).collect();
    limit.and_then(|limit| revisions.into_iter().rev().take(limit).next_back()).unwrap_or_default()
}

/// Helm 3 keeps all of a release's records in one namespace.
pub fn revision_in(namespace: &str, release: Release) -> Revision {
    Revision::read(Release { namespace: namespace.to_owned(), ..release })
}
