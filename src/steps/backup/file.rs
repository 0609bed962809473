//! A backup on disk that has been checked from end to end.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::release::backup;
use crate::release::record::ReleaseRecord;
use crate::store::Summary;

pub struct BackupFile {
    pub path: PathBuf,
    /// The namespace that its records came from.
    pub namespace: String,
    /// Its records, each with the offset of its line.
    pub entries: Vec<(u64, Summary)>,
    file: File,
}

impl BackupFile {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path != "-" && path.metadata()?.is_file(), "it is read twice, so it must be an ordinary file");
            let (file, mut entries) = (File::open(path)?, Vec::new());
            let namespace =
                backup::scan(BufReader::new(&file), |offset, record| entries.push((offset, Summary::of(&record))))?;
            Ok(Self { path: path.to_owned(), namespace, entries, file })
        };
        read().with_context(|| format!("{} can't be used as a backup of releases", path.display()))
    }

    /// The record of one of its entries.
    pub fn read(&self, index: usize) -> Result<ReleaseRecord> {
        let (offset, summary) = &self.entries[index];
        (&self.file).seek(SeekFrom::Start(*offset))?;
        let record = backup::read_one(BufReader::new(&self.file), &self.namespace)?;
        let record = record.filter(|record| Summary::of(record) == *summary);
        record.with_context(|| format!("{} has changed since it was checked", self.path.display()))
    }
}
