//! Reading manifests from files, folders and standard input.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::Spanned;
use walkdir::WalkDir;

use super::{Outcome, terminal};
use crate::json::{items, scalar, text};
use crate::policy::workload::pod_pointer;
use crate::policy::{self, Mode, Verdict};

const MAX_FILE_BYTES: u64 = 64 * 1024 * 1024;
const MAX_ALIASED_VALUES: usize = 100_000;
const MAX_ALIASED_BYTES: usize = 16 * 1024 * 1024;

pub struct Document {
    pub value: Value,
    pub workloads: Vec<Workload>,
}

/// An object that holds a Tiller.
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The line on which its document starts.
    pub line: u64,
    /// From the document to the pod.
    pub pointer: String,
    pub verdict: Verdict,
}

/// Judges each file and hands `visit` its name and documents. A file with a fault is reported and passed over.
pub fn judge_all(
    paths: &[PathBuf],
    mode: Mode,
    mut visit: impl FnMut(&str, Vec<Document>) -> Result<()>,
) -> Result<Outcome> {
    let mut outcome = Outcome::Fine;
    for source in paths.iter().flat_map(|path| sources(path)) {
        let judged = source.and_then(|source| {
            let name = source.path.display().to_string();
            Ok((judge_file(&source, mode).with_context(|| name.clone())?, name))
        });
        match judged {
            Ok((documents, name)) => {
                if documents.iter().flat_map(|document| &document.workloads).any(|found| !found.verdict.is_allowed()) {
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
    Ok(outcome)
}

/// The text of a file, or with `-` of standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let reader: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path).context("can't be opened")?) };
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).context("can't be read")?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "larger than the limit of {} MiB: split it", MAX_FILE_BYTES >> 20);
    Ok(crate::text::decode(&bytes).context("not UTF-8 text: save it as UTF-8")?.into_owned())
}

struct Source {
    path: PathBuf,
    /// A folder may hold other YAML, such as a chart's values, beside its manifests.
    is_from_folder: bool,
}

fn sources(path: &Path) -> Vec<Result<Source>> {
    if !path.is_dir() {
        return vec![Ok(Source { path: path.to_owned(), is_from_folder: false })];
    }
    let is_manifest = |path: &Path| {
        path.extension()
            .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|entry| entry.file_name() != ".git");
    let mut sources: Vec<Result<Source>> = entries
        .filter(|entry| entry.as_ref().map_or(true, |entry| is_manifest(entry.path()) && !entry.path().is_dir()))
        .map(|entry| Ok(Source { path: entry?.into_path(), is_from_folder: true }))
        .collect();
    if sources.is_empty() {
        sources.push(Err(anyhow!("{}: this folder holds no .yaml, .yml or .json file", path.display())));
    }
    sources
}

fn judge_file(source: &Source, mode: Mode) -> Result<Vec<Document>> {
    let parsed = parse(&read_text(&source.path)?)?;
    if parsed.is_empty() && !source.is_from_folder {
        terminal::note(&format!("warning: {} holds no document", source.path.display()));
    }
    let mut documents = Vec::new();
    for (index, (line, value)) in parsed.into_iter().enumerate() {
        if source.is_from_folder && ["kind", "spec", "items"].iter().all(|field| value[field].is_null()) {
            terminal::note(&format!("{}:{line}: passed over, since it is no Kubernetes object", source.path.display()));
            continue;
        }
        let mut search = Search { mode, line, found: Vec::new() };
        search.object(&value, "", "").with_context(|| format!("document {}, line {line}", index + 1))?;
        documents.push(Document { value, workloads: search.found });
    }
    Ok(documents)
}

/// Each document that is not empty, with its first line.
fn parse(source: &str) -> Result<Vec<(u64, Value)>> {
    // As in kubectl, a brace announces JSON, whose documents may follow each other with nothing between.
    if source.trim_start().starts_with('{') {
        parse_json(source).or_else(|as_json| parse_yaml(source).map_err(|_| as_json))
    } else {
        parse_yaml(source)
    }
}

fn parse_json(source: &str) -> Result<Vec<(u64, Value)>> {
    let mut documents = Vec::new();
    let mut stream = serde_json::Deserializer::from_str(source).into_iter::<Value>();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = source.len() - source[stream.byte_offset()..].trim_start().len();
        line += source[counted..start].matches('\n').count() as u64;
        counted = start;
        match stream.next() {
            None => return Ok(documents),
            Some(Ok(value)) => documents.push((line, value)),
            Some(Err(error)) => {
                bail!("document {}, line {}: not valid JSON: {error}", documents.len() + 1, error.line())
            }
        }
    }
}

fn parse_yaml(source: &str) -> Result<Vec<(u64, Value)>> {
    let options = || {
        serde_saphyr::options! {
            // Kubernetes reads YAML 1.1, where `defaultMode: 0400` is octal.
            legacy_octal_numbers: true,
            // A snippet could show a Secret's value.
            with_snippet: false,
            emit_comments: false,
            // Aliases may add only so much to what the file itself could hold.
            budget: serde_saphyr::budget! {
                max_nodes: source.len() / 2 + MAX_ALIASED_VALUES,
                max_total_scalar_bytes: source.len() + MAX_ALIASED_BYTES,
                max_documents: usize::MAX,
                max_events: usize::MAX,
                enforce_alias_anchor_ratio: false,
            },
        }
    };
    let documents: Vec<Spanned<Value>> =
        serde_saphyr::from_str_multiple_with_options(source, options()).map_err(|error| {
            let mut reader = source.as_bytes();
            let sound = serde_saphyr::read_with_options::<_, IgnoredAny>(&mut reader, options())
                .take_while(Result::is_ok)
                .count();
            let line = error.location().map_or(1, |location| location.line());
            let fault = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            anyhow!("document {}, line {line}: can't be read as YAML: {fault}", sound + 1)
        })?;
    Ok(documents.into_iter().map(|document| (document.referenced.line(), document.value)).collect())
}

struct Search {
    mode: Mode,
    line: u64,
    found: Vec<Workload>,
}

impl Search {
    /// `implied_kind` is for the items of a typed list, which the API server sends with no kind.
    fn object(&mut self, object: &Value, pointer: &str, implied_kind: &str) -> Result<()> {
        let kind = object["kind"].as_str().unwrap_or(implied_kind);
        let place = if pointer.is_empty() { "this" } else { pointer };
        ensure!(object.is_object() && !kind.is_empty(), "{place} is not a Kubernetes object: it needs a kind");
        let list = if kind == "Template" {
            Some(("objects", ""))
        } else {
            kind.strip_suffix("List").map(|item| ("items", item))
        };
        if let Some((field, item_kind)) = list {
            ensure!(object[field].is_array() || object[field].is_null(), "the {field} of a {kind} must be a list");
            for (index, item) in items(&object[field]).iter().enumerate().filter(|(_, item)| !item.is_null()) {
                self.object(item, &format!("{pointer}/{field}/{index}"), item_kind)?;
            }
        }
        let Some((to_pod, pod)) = pod_pointer(kind).and_then(|to_pod| Some((to_pod, object.pointer(to_pod)?))) else {
            return Ok(());
        };
        let metadata = &object["metadata"];
        let namespace = scalar(&metadata["namespace"]).into_owned();
        let name = Some(scalar(&metadata["name"])).filter(|name| !name.is_empty());
        let name = name.unwrap_or(text(&metadata["generateName"]).into()).into_owned();
        let verdict = policy::judge(pod, &policy::Context::new(&namespace, self.mode.into()));
        if let Some(verdict) = verdict.with_context(|| format!("{kind} {name}"))? {
            let pointer = format!("{pointer}{to_pod}");
            self.found.push(Workload { kind: kind.into(), namespace, name, line: self.line, pointer, verdict });
        }
        Ok(())
    }
}

impl Workload {
    /// One line with the verdict, then one for each finding and each fix.
    pub fn report(&self, source: &str) -> Vec<String> {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        let verdict = if self.verdict.is_allowed() { "allowed" } else { "rejected" };
        let mut lines =
            vec![format!("{source}:{}: {} {}{slash}{}: {verdict}", self.line, self.kind, self.namespace, self.name)];
        let mut fixes = Vec::new();
        for finding in &self.verdict.findings {
            lines.push(format!(
                "  {:<6} {} (container {}): {}",
                finding.action, finding.rule, finding.container, finding.message
            ));
            if finding.action != policy::Action::Patch && !fixes.contains(&&finding.fix) {
                fixes.push(&finding.fix);
            }
        }
        lines.extend(fixes.iter().map(|fix| format!("  fix:   {fix}")));
        lines
    }
}
