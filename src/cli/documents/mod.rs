//! Judging the manifests in files, folders and standard input.

mod parse;
mod search;
mod sources;

use std::path::PathBuf;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde_json::Value;

use self::parse::parse;
pub use self::search::Workload;
use self::search::{DOCUMENT, Lean, search};
use self::sources::{Source, sources};
use super::{Outcome, terminal};
use crate::files;
use crate::json::Node;
use crate::json::lean::FieldMask;
use crate::policy::Mode;

/// Each holds a whole file in memory.
const MAX_THREADS: usize = 8;

#[derive(Clone, Copy)]
pub enum Detail {
    Verdicts,
    WholeDocuments,
}

pub struct Document {
    /// Null unless whole documents are wanted.
    pub value: Value,
    pub workloads: Vec<Workload>,
}

/// Judges each file and hands `visit` its name and documents. A file with a fault is reported and passed over.
pub fn judge_all(
    paths: &[PathBuf],
    mode: Mode,
    wanted: Detail,
    mut visit: impl FnMut(&str, Vec<Document>) -> Result<()>,
) -> Result<Outcome> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().context("could not start a thread")?;
    // A batch is judged side by side, and kept until it can be reported in order.
    let batch_size = match wanted {
        Detail::Verdicts => 1024,
        Detail::WholeDocuments => threads,
    };
    let mut outcome = Outcome::Fine;
    let mut sources = paths.iter().flat_map(|path| sources(path)).peekable();
    while sources.peek().is_some() {
        let batch: Vec<Result<Source>> = sources.by_ref().take(batch_size).collect();
        let judged: Vec<_> =
            pool.install(|| batch.into_par_iter().map(|source| File::judge(&source?, mode, wanted)).collect());
        for file in judged {
            match file {
                Ok(File { name, documents, notes }) => {
                    for note in &notes {
                        terminal::note(note);
                    }
                    if documents
                        .iter()
                        .flat_map(|document| &document.workloads)
                        .any(|found| !found.verdict.is_allowed())
                    {
                        outcome = outcome.max(Outcome::Findings);
                    }
                    visit(&name, documents)?;
                }
                Err(error) => {
                    terminal::error(&error);
                    outcome = Outcome::Failed;
                }
            }
        }
    }
    Ok(outcome)
}

struct File {
    name: String,
    documents: Vec<Document>,
    notes: Vec<String>,
}

impl File {
    fn judge(source: &Source, mode: Mode, wanted: Detail) -> Result<Self> {
        let mut file = Self { name: source.path.display().to_string(), documents: Vec::new(), notes: Vec::new() };
        file.read(source, mode, wanted).with_context(|| file.name.clone())?;
        if file.documents.is_empty() && !source.is_from_folder {
            file.notes.push(format!("warning: {} holds no document", file.name));
        }
        Ok(file)
    }

    fn read(&mut self, source: &Source, mode: Mode, wanted: Detail) -> Result<()> {
        let bytes = files::read(&source.path)?;
        let text = files::decode(&bytes)?;
        let mut judge = |index: usize, line: u64, document: &Node<'_>| {
            if source.is_from_folder && ["kind", "spec", "items"].into_iter().all(|field| document[field].is_null()) {
                self.notes.push(format!("{}:{line}: passed over, since it is no Kubernetes object", self.name));
                return Ok(None);
            }
            search(document, line, mode).map(Some).with_context(|| format!("document {}, line {line}", index + 1))
        };
        match wanted {
            Detail::Verdicts => {
                for (index, (line, Lean(document))) in parse(&text, &DOCUMENT)?.into_iter().enumerate() {
                    let workloads = judge(index, line, &document)?;
                    self.documents.extend(workloads.map(|workloads| Document { value: Value::Null, workloads }));
                }
            }
            Detail::WholeDocuments => {
                for (index, (line, value)) in parse::<Value>(&text, &FieldMask::All)?.into_iter().enumerate() {
                    let workloads = judge(index, line, &Node::from(&value))?;
                    self.documents.extend(workloads.map(|workloads| Document { value, workloads }));
                }
            }
        }
        Ok(())
    }
}
