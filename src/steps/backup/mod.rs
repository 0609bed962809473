//! The file that holds a namespace's release records.

mod file;
mod write;

pub use self::file::BackupFile;
pub use self::write::{ensure_writable, write};
