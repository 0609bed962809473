//! What a run does about the parts of one release that are beyond Tiller's rights.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::MigrateOptions;
use crate::finding::Finding;
use crate::release::convert::revision::Revision;
use crate::release::escalation::{Screen, Screened};
use crate::release::served::{ObjectAddress, Served};
use crate::store::History;
use crate::survey::escalation::{ESCALATION_ALLOWED, escalation_fix};

/// How many losses a refusal spells out. `releases` shows all.
const LOSSES_SHOWN: usize = 20;

/// What the user has said of a release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    None,
    Allow,
    Drop,
}

impl Choice {
    pub fn of(options: &MigrateOptions, release: &str) -> Self {
        let names = |list: &[String]| list.iter().any(|name| name == release);
        match (names(&options.allow_escalation), names(&options.drop_escalation)) {
            (_, true) => Self::Drop,
            (true, _) => Self::Allow,
            _ => Self::None,
        }
    }

    pub fn annotation(self) -> &'static str {
        if self == Self::Allow { ESCALATION_ALLOWED } else { "screened" }
    }
}

/// What screening has taken from the revisions of one release.
#[derive(Default)]
pub struct Taken {
    /// What the deployed revision has lost.
    pub losses: Vec<Finding>,
    pub notes: BTreeSet<Finding>,
    pub left_out: BTreeSet<ObjectAddress>,
}

impl Taken {
    /// Screens the revision that describes what is live. It must come before the others.
    pub fn screen_current(
        &mut self,
        screen: &mut Screen,
        revision: &Revision,
        served: &Served,
        is_deployed: bool,
    ) -> Revision {
        let mut screened = screen.apply_to_current(revision, served);
        screen.set_current(&screened.revision, served);
        if is_deployed {
            self.losses = std::mem::take(&mut screened.losses);
        }
        self.add(screened, if is_deployed { "" } else { "in the newest revision, " })
    }

    pub fn screen_other(&mut self, screen: &Screen, revision: &Revision, served: &Served) -> Revision {
        self.add(screen.apply_to_other(revision, served), "in a revision that is not deployed, ")
    }

    fn add(&mut self, Screened { revision, losses, notes, left_out }: Screened, lead: &str) -> Revision {
        let notes = losses.into_iter().chain(notes);
        self.notes.extend(notes.map(|note| Finding { message: format!("{lead}{}", note.message), ..note }));
        self.left_out.extend(left_out);
        revision
    }

    /// Fails if the deployed revision would lose something that the user has not agreed to.
    pub fn warnings(&self, history: &History, choice: Choice) -> Result<Vec<String>> {
        let losses = self.losses.iter();
        match choice {
            Choice::Allow => {
                let others =
                    (!self.notes.is_empty()).then(|| "its hooks and its other revisions are kept whole".into());
                Ok(losses.map(|loss| format!("allowed: {loss}")).chain(others).collect())
            }
            Choice::None if !self.losses.is_empty() => {
                let shown = losses.take(LOSSES_SHOWN).map(|loss| format!("{loss}. "));
                let more = self.losses.len().saturating_sub(LOSSES_SHOWN);
                let more = if more == 0 { String::new() } else { format!("`releases` shows {more} more. ") };
                bail!("{}{more}To go on without that, run: {}", shown.collect::<String>(), escalation_fix(history))
            }
            _ => {
                let losses = losses.map(|loss| format!("left out: {loss}"));
                Ok(losses.chain(self.notes.iter().map(ToString::to_string)).collect())
            }
        }
    }
}
