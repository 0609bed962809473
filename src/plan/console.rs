//! The person at the other end of a command.

use anyhow::Result;

pub trait Console {
    /// A result, for standard output.
    fn line(&self, text: &str) -> Result<()>;
    /// Progress or a warning.
    fn note(&self, text: &str);
    /// Fails unless the user agrees, now or beforehand with `--yes`.
    fn confirm(&self, question: &str, yes: bool) -> Result<()>;
}
