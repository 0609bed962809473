//! What a rehearsal of a prepared chart has shown: what it still changes, and which live changes it keeps.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::report::{Kept, Prepared};
use super::subject::Subject;
use crate::release::chart_edits::{content, identity};
use crate::steps::rehearsal::{
    self, Attempt, Effect, EffectKind, Templates, Write, as_stored, fields, is_repeated_job,
};
use crate::text::some_of;

pub struct Outcome {
    /// Whether the upgrade fails, or makes, changes or deletes anything. Helm's own marks and hooks that run don't count.
    pub changes_something: bool,
    effects: Vec<Effect>,
    kept: Vec<Kept>,
}

impl Outcome {
    /// In a chart that `is_ours`, no change is meant, so each is an effect. In one that the user has edited, it may be.
    pub async fn of(subject: &Subject<'_>, attempt: &Attempt, chart: &Path, is_ours: bool) -> Result<Self> {
        let (log, release) = (&attempt.log, (subject.namespace.as_str(), subject.name));
        let templates = Templates::new(chart, log.record.as_ref().unwrap_or(&subject.current));
        let mut effects = subject.rehearser.effects(attempt, &subject.current, release, &templates).await?;
        let mut changes_something = attempt.failure.is_some();
        for write in log.writes.iter().filter(|write| !is_repeated_job(log, write)) {
            let Some(fields) = changed_fields(write) else { continue };
            changes_something = true;
            let is_reported = |effect: &Effect| effect.object == write.object() && effect.kind != EffectKind::Untried;
            if is_ours && !effects.iter().any(is_reported) {
                effects.push(unexplained(write, fields));
            }
        }
        let kept = log.record.as_ref().map(|record| kept(subject, &record.objects())).unwrap_or_default();
        Ok(Self { changes_something, effects, kept })
    }

    /// By the number of the gravest effects first.
    pub fn is_better_than(&self, other: &Self) -> bool {
        let weight = |outcome: &Self| {
            let count =
                |test: fn(EffectKind) -> bool| outcome.effects.iter().filter(|effect| test(effect.kind)).count();
            (count(|kind| kind == EffectKind::Fails), count(EffectKind::needs_attention), outcome.effects.len())
        };
        weight(self) < weight(other)
    }

    pub fn add_to(self, prepared: &mut Prepared) {
        prepared.effects.extend(self.effects);
        prepared.kept = self.kept;
    }
}

/// `None` if the write changes nothing that was there. Empty if it concerns the whole object.
fn changed_fields(write: &Write) -> Option<Vec<String>> {
    match &write.outcome {
        rehearsal::Outcome::Updated { live, result } => {
            let changed = fields::changed(&content(live), &content(result));
            (!changed.is_empty()).then(|| changed.iter().map(ToString::to_string).collect())
        }
        rehearsal::Outcome::Created { hook: Some(_), .. } | rehearsal::Outcome::Untried(_) => None,
        _ => Some(Vec::new()),
    }
}

fn unexplained(write: &Write, fields: Vec<String>) -> Effect {
    let what = if fields.is_empty() { "makes it".to_owned() } else { format!("changes {}", some_of(&fields)) };
    Effect {
        kind: EffectKind::UndoesLiveChange,
        object: write.object(),
        message: format!("no edit has stopped this: the upgrade {what}"),
        fields,
        fix: "edit its template until it renders what is live, and run this again".into(),
    }
}

/// The fields in which the new manifest follows the live object, where the recorded one did not.
fn kept(subject: &Subject<'_>, rendered: &[Value]) -> Vec<Kept> {
    let (destination, mut kept) = (subject.destination(&subject.live), Vec::new());
    for old in subject.recorded.objects() {
        let new = rendered.iter().rfind(|new| identity(new, &subject.namespace) == identity(old, &subject.namespace));
        let (object, live) = (destination.describe(old), destination.live_object(old));
        match new {
            None if live.is_null() => kept.push(Kept { object, fields: Vec::new() }),
            Some(new) if !live.is_null() => {
                let [old, new] = [old, new].map(as_stored);
                let mut changed = fields::changed(&old, &new);
                changed.retain(|field| {
                    let (old, new, live) = (field.of(&old), field.of(&new), field.of(live));
                    let is_live = if live.is_null() {
                        new.is_null() && !old.is_null()
                    } else {
                        !new.is_null() && fields::is_as_written(new, live)
                    };
                    is_live && !field.is_under(&["stringData"])
                });
                if !changed.is_empty() {
                    kept.push(Kept { object, fields: changed.iter().map(ToString::to_string).collect() });
                }
            }
            _ => {}
        }
    }
    kept
}
