//! What a rehearsal found. The JSON form is released.

use serde::Serialize;

use crate::finding::Fix;

#[derive(Default, Serialize)]
pub struct Report {
    pub releases: Vec<Rehearsed>,
    pub skipped: Vec<Skipped>,
}

#[derive(Default, Serialize)]
pub struct Rehearsed {
    pub name: String,
    /// Empty if the release could not be read.
    pub namespace: String,
    pub effects: Vec<Effect>,
    /// Every write, including those with no effect, such as to the object's own labels.
    pub changes: Vec<Change>,
    /// Why it could not be rehearsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub name: String,
    pub reason: &'static str,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Effect {
    #[serde(rename = "effect")]
    pub kind: EffectKind,
    pub object: String,
    pub fields: Vec<String>,
    pub message: String,
    pub fix: Fix,
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EffectKind {
    Escalates,
    Fails,
    Deletes,
    UndoesLiveChange,
    ChangesData,
    LosesPods,
    RestartsPods,
    Untried,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    pub object: String,
    /// `create`, `update` or `delete`.
    pub action: &'static str,
    pub fields: Vec<String>,
}

impl Rehearsed {
    pub fn needs_attention(&self) -> bool {
        self.effects.iter().any(|effect| effect.kind.needs_attention())
    }
}

impl EffectKind {
    pub fn needs_attention(self) -> bool {
        ![Self::RestartsPods, Self::Untried].contains(&self)
    }
}
