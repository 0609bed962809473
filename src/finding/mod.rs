//! What is wrong and what mends it, as values. Nothing reads them back from their text.

mod command;
mod fix;
mod rule;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::command::{ClusterFlags, Command, adopt_cluster_name};
pub use self::fix::Fix;
pub use self::rule::Rule;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    pub level: Level,
    /// The namespace of the Tiller that it counts against: its object's own, unless `against` names another.
    #[serde(skip)]
    pub tiller_namespace: String,
    pub object: ObjectRef,
    pub message: String,
    pub fix: Fix,
}

/// How grave a finding is, in the words of SARIF. A note fails no pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Note,
}

/// A Kubernetes object. A part of a release, such as a revision or a template, has only a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct ObjectRef {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Finding {
    pub fn error(rule: Rule, object: impl Into<ObjectRef>, message: impl Into<String>, fix: impl Into<Fix>) -> Self {
        let object = object.into();
        let tiller_namespace = if object.kind == "Namespace" { &object.name } else { &object.namespace }.clone();
        Self { rule, level: Level::Error, tiller_namespace, object, message: message.into(), fix: fix.into() }
    }

    pub fn warning(rule: Rule, object: impl Into<ObjectRef>, message: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self { level: Level::Warning, ..Self::error(rule, object, message, fix) }
    }

    pub fn note(rule: Rule, object: impl Into<ObjectRef>, message: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self { level: Level::Note, ..Self::error(rule, object, message, fix) }
    }

    pub fn against(self, tiller_namespace: &str) -> Self {
        Self { tiller_namespace: tiller_namespace.to_owned(), ..self }
    }

    pub fn with_fix(self, fix: impl Into<Fix>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// Puts `prepare` before the fix, if that mends it.
    pub fn advise_prepare(&mut self, store: &str, release: &str) {
        use Rule::{BlankData, CrdInstall, FrozenLabel, RecreatedHook, RemovedValue};
        if matches!(self.rule, FrozenLabel | RemovedValue | CrdInstall | RecreatedHook | BlankData) {
            let by_hand = format!("or, with a chart of your own: {}", self.fix);
            self.fix = Fix::noting(Command::prepare(store).arg(release), by_hand);
        }
    }

    /// How many there are, notes aside.
    pub fn count<'a>(findings: impl IntoIterator<Item = &'a Self>) -> usize {
        findings.into_iter().filter(|finding| finding.level != Level::Note).count()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, object, message, fix, .. } = self;
        write!(formatter, "{rule}: {object}: {message}{}{fix}", if fix.is_empty() { "" } else { ". Fix: " })
    }
}

impl ObjectRef {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn namespace(name: &str) -> Self {
        Self::new("Namespace", "", name)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (part, separator) in [(&self.kind, ' '), (&self.namespace, '/')] {
            if !part.is_empty() {
                write!(formatter, "{part}{separator}")?;
            }
        }
        formatter.write_str(&self.name)
    }
}

impl From<String> for ObjectRef {
    fn from(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

impl From<ObjectRef> for String {
    fn from(object: ObjectRef) -> Self {
        object.to_string()
    }
}
