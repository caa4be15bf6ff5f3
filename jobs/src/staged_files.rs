//! The files of a staged output that a worker writes in place, by their number in it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use marla_common::fs::{OpenFiles, SharedFile};
use marla_common::{Result, lock};

pub struct StagedFiles {
    open: OpenFiles<usize, SharedFile>,
    /// Those written since the last flush; `None` where writes need no flush.
    unflushed: Option<Mutex<BTreeMap<usize, Arc<SharedFile>>>>,
}

impl StagedFiles {
    pub fn new(flushes: bool) -> Self {
        Self { open: OpenFiles::default(), unflushed: flushes.then(Mutex::default) }
    }

    pub fn open(&self, number: usize, path: impl FnOnce() -> PathBuf) -> Result<Arc<SharedFile>> {
        self.open.get(number, || SharedFile::open_for_writing(&path()))
    }

    pub fn written(&self, number: usize, file: Arc<SharedFile>) {
        if let Some(unflushed) = &self.unflushed {
            lock(unflushed).insert(number, file);
        }
    }

    pub fn flush(&self) -> Result<()> {
        let files =
            self.unflushed.as_ref().map(|files| std::mem::take(&mut *lock(files))).unwrap_or_default();
        files.values().try_for_each(|file| file.flush())
    }
}
