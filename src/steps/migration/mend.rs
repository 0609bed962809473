//! The step that takes what escalates out of Helm 3 records that were written before `migrate` looked for it.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::batch::WRITES_AT_ONCE;
use super::escalation::{Choice, Taken};
use super::marks::{self, Marking};
use super::snapshot::MigrateSnapshot;
use crate::cluster::discovery::path_of;
use crate::cluster::{Cluster, Right, kinds, unless_untestable};
use crate::concurrent::each;
use crate::finding::Finding;
use crate::plan::objects::stale_on_conflict;
use crate::plan::{Run, Step};
use crate::release::convert::revision::Revision;
use crate::release::escalation::Screen;
use crate::release::helm2::Status;
use crate::release::helm3::Helm3Record;
use crate::release::record::{Header, Medium};
use crate::store::helm3::{self, Helm3Revision, Likeness};
use crate::store::{self, Protection, ReleaseInBothHelms, rights_on};
use crate::survey::conversion::LiveObject;
use crate::survey::escalation::{ESCALATION_ANNOTATION, look_up, losses};

pub struct Mend {
    pub taken: Taken,
    pub choice: Choice,
    /// The tombstones and placeholders that the release lacks.
    pub protection: Option<Protection>,
    /// Each record that we wrote and that changes, with the Secret that takes its place.
    records: Vec<(Header, Value)>,
    /// The objects that leave the release get their earlier marks back.
    markings: Vec<Marking>,
    /// The set-aside record that notes the decision.
    newest_aside: Header,
}

impl Mend {
    /// `None` if nothing escalates.
    pub async fn read(
        snapshot: &MigrateSnapshot,
        release: &mut ReleaseInBothHelms,
        choice: Choice,
    ) -> Result<Option<Self>> {
        let (cluster, served) = (&snapshot.cluster, snapshot.converter.served());
        let mut screen = snapshot.rights.screen(&release.history.tiller_namespace);
        let deployed = release.helm3.iter().rposition(|revision| revision.status == Status::Deployed);
        let Some(current) = deployed.or(release.helm3.len().checked_sub(1)).filter(|_| !screen.passes_everything())
        else {
            return Ok(None);
        };
        release.read_revisions(cluster, async |_, _| Ok(())).await?;
        let (mut taken, mut records) = (Taken::default(), Vec::new());
        for index in [current].into_iter().chain((0..release.helm3.len()).filter(|index| *index != current)) {
            let Helm3Revision { header, likeness, number, .. } = &release.helm3[index];
            if *likeness == Likeness::Foreign && index != current {
                continue;
            }
            let mut secret = store::fetch(cluster, header).await?.to_object();
            let record = Helm3Record::of_secret(&secret)?;
            let revision = Revision::read(record.to_screen(&release.namespace));
            if *likeness == Likeness::Foreign && record.rolled_back_to().is_some() {
                let lead = format!(
                    "a rollback has copied it into revision {number}, which is Helm 3's own and stays as it is"
                );
                let copied = losses(cluster, served, &mut screen, &revision).await?.into_iter();
                taken.notes.extend(copied.map(|loss| Finding { message: format!("{lead}. {}", loss.message), ..loss }));
            }
            if *likeness == Likeness::Foreign || !look_up(cluster, served, &mut screen, &revision).await? {
                if index == current {
                    screen.set_current(&revision, served);
                }
                continue;
            }
            let screened = if index == current {
                taken.screen_current(&mut screen, &revision, served, deployed.is_some())
            } else {
                taken.screen_other(&screen, &revision, served)
            };
            if screened.release != revision.release {
                let mended = record.screened_to(&screened.release).into_secret(&mut Vec::new())?;
                (secret["type"], secret["data"]) = (mended["type"].clone(), mended["data"].clone());
                records.push((header.clone(), secret));
            }
        }
        if taken.losses.is_empty() && taken.notes.is_empty() && records.is_empty() {
            return Ok(None);
        }
        // Helm would write its own copy of the record back over ours.
        let is_busy = release.helm3.last().is_some_and(|newest| newest.status.is_pending());
        ensure!(!is_busy, "Helm 3 is at work on it: wait, and run this again");
        let mut markings = unmarkings(release, &screen, &taken);
        if choice == Choice::Allow {
            (records, markings) = (Vec::new(), Vec::new());
        }
        let newest_aside = release.history.migrated.last().context("it has no record that was set aside")?.clone();
        Ok(Some(Self { taken, choice, protection: None, records, markings, newest_aside }))
    }

    async fn write(&self, cluster: &Cluster) -> Result<()> {
        // The marks go first, since a second run finds these objects only in a record that is not mended yet.
        marks::apply(cluster, &self.markings).await?;
        each(WRITES_AT_ONCE, &self.records, async |(over, secret)| {
            helm3::put(cluster, secret.clone(), Some(over)).await
        })
        .await?;
        let note = json!({"metadata": {"annotations": {ESCALATION_ANNOTATION: self.choice.annotation()}}});
        let reference = self.newest_aside.reference();
        stale_on_conflict(cluster.change(kinds::SECRET, &reference, note).await, kinds::SECRET, &reference).map(drop)
    }
}

fn unmarkings(release: &ReleaseInBothHelms, screen: &Screen, taken: &Taken) -> Vec<Marking> {
    let earlier = marks::earlier(&release.history.migrated);
    let unmarking = |place: &_| {
        let object = screen.live.get(place)?.clone();
        let object = object.filter(|object| marks::is_marked(object, &release.history.name, &release.namespace));
        let mut marking = Marking::of(LiveObject { path: path_of(place), place: place.clone(), object })?;
        marking.to.clone_from(earlier.get(marking.uid())?);
        Some(marking)
    };
    taken.left_out.iter().filter_map(unmarking).collect()
}

#[async_trait(?Send)]
impl Step for Mend {
    fn describe(&self) -> Vec<String> {
        let name = self.newest_aside.release();
        let own = match self.choice {
            Choice::Allow => format!("note that Helm 3 may have {name} whole"),
            _ => format!(
                "mend {name}: take what is beyond Tiller's rights out of {} Helm 3 records, and unmark {} objects",
                self.records.len(),
                self.markings.len()
            ),
        };
        self.parts().into_iter().flat_map(Step::describe).chain([own]).collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        self.protection.iter().map(|protection| protection as &dyn Step).collect()
    }

    fn rights(&self) -> Vec<Right> {
        let updates = self.records.iter().flat_map(|(over, _)| rights_on(Medium::Secret, &over.namespace, &["update"]));
        let note = rights_on(Medium::Secret, &self.newest_aside.namespace, &["patch"]);
        updates.chain(note).chain(self.markings.iter().map(Marking::right)).collect()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        unless_untestable(self.write(&cluster.dry()).await)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        if let Some(protection) = &self.protection {
            protection.apply(run).await?;
        }
        self.write(&run.cluster).await
    }
}
