//! The person at the other end of a command.

use anyhow::Result;
use futures::future::LocalBoxFuture;
use indicatif::ProgressBar;

use crate::finding::Fix;

/// No output can fail here: a full disk must not leave a change half made. The command's exit code tells of it.
pub trait Console {
    /// A result, for standard output.
    fn line(&self, text: &str);
    /// What to run next, under a line that leads to it.
    fn steps(&self, steps: Vec<Fix>) {
        for step in steps {
            self.line(&format!("  {step}"));
        }
    }
    /// Progress or a warning.
    fn note(&self, text: &str);
    fn warn(&self, text: &str) {
        self.note(&format!("warning: {text}"));
    }
    /// Fails unless the user agrees.
    fn confirm(&self, question: &str) -> Result<()>;
    fn progress(&self, verb: &'static str, total: usize) -> ProgressBar;
    /// Ends with the name of the next SIGINT or SIGTERM. From this call on, neither ends the process.
    fn interruption(&self) -> Result<LocalBoxFuture<'static, &'static str>>;
}
