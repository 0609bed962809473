//! Results go to stdout; progress, questions and errors to stderr.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use futures::future::LocalBoxFuture;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::plan::Console;
use crate::text::{explain, printable, printable_json};

/// The forms of a report.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    #[default]
    Text,
    Json,
}

/// The forms of a report that a code scanner may read.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum FindingsFormat {
    Text,
    Json,
    Sarif,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ObjectsFormat {
    Yaml,
    Json,
}

impl ObjectsFormat {
    pub fn print(self, object: &impl Serialize) -> Result<()> {
        match self {
            Self::Yaml => yaml(object),
            Self::Json => json(object),
        }
    }
}

/// The first failure to write a result that could not be reported at once.
static LOST_OUTPUT: Mutex<Option<anyhow::Error>> = Mutex::new(None);

pub struct Terminal;

impl Console for Terminal {
    fn line(&self, text: &str) {
        if let (Err(error), Ok(mut lost)) = (line(text), LOST_OUTPUT.lock()) {
            lost.get_or_insert(error);
        }
    }

    fn note(&self, text: &str) {
        note(text);
    }

    fn confirm(&self, question: &str) -> Result<()> {
        // Nobody can agree to a plan that they were not shown.
        lost_output().context("nothing was changed")?;
        confirm(question)
    }

    fn progress(&self, verb: &'static str, total: usize) -> ProgressBar {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("the template is constant");
        ProgressBar::new(total as u64).with_style(style).with_message(verb)
    }

    fn interruption(&self) -> Result<LocalBoxFuture<'static, &'static str>> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        Ok(Box::pin(async move {
            tokio::select! { _ = interrupt.recv() => "SIGINT", _ = terminate.recv() => "SIGTERM" }
        }))
    }
}

/// Fails if `Terminal` could not write a result.
pub fn lost_output() -> Result<()> {
    LOST_OUTPUT.lock().ok().and_then(|mut lost| lost.take()).map_or(Ok(()), Err)
}

/// One line of a report. Whatever a manifest or a cluster put into it stays text.
pub fn line(text: &str) -> Result<()> {
    raw(&(printable(text) + "\n"))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    raw(&(printable_json(&serde_json::to_string_pretty(value)?) + "\n"))
}

pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    raw(&(table.trim_fmt() + "\n"))
}

/// One document of a stream.
pub fn yaml(value: &impl Serialize) -> Result<()> {
    raw(&format!("---\n{}", crate::yaml::write(&serde_json::to_value(value)?)))
}

/// Output that a serializer has already escaped. A reader that has gone away, as `head` does, is no error.
pub fn raw(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("could not write the output"),
        _ => Ok(()),
    }
}

pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn error(error: &anyhow::Error) {
    format!("error: {}", explain(error)).lines().for_each(note);
}

/// Fails unless the user agrees.
fn confirm(question: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        bail!("{question} There is no terminal to ask on: add --yes to agree. Nothing was changed");
    }
    let _ = write!(io::stderr(), "{} [y/N] ", printable(question));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!("not agreed, so nothing was changed");
    }
    Ok(())
}
