//! What `prepare` did. The JSON form is released.

use serde::{Deserialize, Serialize};

use crate::steps::rehearsal::{Effect, Skipped};

#[derive(Default, Serialize)]
pub struct Report {
    pub releases: Vec<Prepared>,
    pub skipped: Vec<Skipped>,
    /// The releases that the user's own `helmfile.yaml` does not name.
    #[serde(skip)]
    pub unlisted: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Prepared {
    pub name: String,
    /// Empty if the release could not be read.
    pub namespace: String,
    /// What an upgrade to the saved chart would still do.
    pub effects: Vec<Effect>,
    pub templates: TemplateCounts,
    pub kept: Vec<Kept>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Why it could not be prepared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    pub saving: Saving,
    #[serde(skip)]
    pub is_migrated: bool,
    /// Whether its saved chart would roll it back, so that the helmfile must not list it.
    #[serde(skip)]
    pub is_stale: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TemplateCounts {
    /// Of the templates that render an object.
    pub count: usize,
    pub edited: Vec<String>,
    pub replaced: Vec<String>,
}

/// A live change that the upgrade keeps. With no field, the object was deleted, and stays away.
#[derive(Serialize)]
pub struct Kept {
    pub object: String,
    pub fields: Vec<String>,
}

/// What this run did with the release's folder.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Saving {
    #[default]
    LeftAlone,
    Saved,
    SavedAgain,
}

impl Prepared {
    pub fn needs_attention(&self) -> bool {
        self.effects.iter().any(|effect| effect.kind.needs_attention())
    }
}
