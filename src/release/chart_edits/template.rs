//! A template's text, and why it is no longer the stored one.

use super::syntax::{Splice, only_definitions, splice};

#[derive(Clone)]
pub struct Template {
    pub path: String,
    pub text: String,
    /// Empty while it is as it was stored.
    pub reasons: Vec<&'static str>,
}

impl Template {
    pub fn new(path: &str, content: &[u8]) -> Self {
        Self { path: path.to_owned(), text: String::from_utf8_lossy(content).into_owned(), reasons: Vec::new() }
    }

    pub fn is_notes(&self) -> bool {
        self.path.ends_with("NOTES.txt")
    }

    /// Helm renders such a file only where another includes it.
    pub fn is_helper(&self) -> bool {
        self.path.rsplit('/').next().is_some_and(|name| name.starts_with('_'))
    }

    pub fn edit(&mut self, splices: Vec<Splice>, reasons: impl IntoIterator<Item = &'static str>) {
        if !splices.is_empty() {
            self.text = splice(&self.text, splices);
            self.explain(reasons);
        }
    }

    pub fn rewrite(&mut self, text: String, reason: &'static str) {
        self.text = text;
        self.explain([reason]);
    }

    /// Leaves only what other templates may need of it.
    pub fn empty(&mut self, reason: &'static str) {
        self.reasons.clear();
        self.rewrite(format!("{{{{- /* {reason} */ -}}}}\n{}", only_definitions(&self.text)), reason);
    }

    pub fn explain(&mut self, reasons: impl IntoIterator<Item = &'static str>) {
        for reason in reasons {
            if !self.reasons.contains(&reason) {
                self.reasons.push(reason);
            }
        }
    }
}
