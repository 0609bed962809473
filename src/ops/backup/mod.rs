//! `releases export` and `releases import`.

mod export;
mod file;
mod import;
mod marks;
mod restore;

pub use self::export::{ensure_writable, export, write};
pub use self::file::BackupFile;
pub use self::import::import;
