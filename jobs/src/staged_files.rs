//! The files of a staged output that a worker writes in place, by their number in it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use marla_common::{Result, lock};
use marla_job_traits::StageContext;
use marla_storage::fs::{BLOCK, OpenFiles, SharedFile};

pub struct StagedFiles {
    open: OpenFiles<usize, SharedFile>,
    /// A unit of at least this size is flushed before it is reported.
    least_flushed: Option<u64>,
    unflushed: Mutex<BTreeMap<usize, Arc<SharedFile>>>,
}

impl StagedFiles {
    /// On a local disk, the master's flush before the commit would do. Flushing beside the work leaves that one little
    /// to wait for. Small files are left to it, since it flushes many at once.
    pub fn new(stage: &StageContext) -> Self {
        let least_flushed =
            if stage.flushes { Some(0) } else { stage.manifest.options.flushes_output().then_some(BLOCK) };
        Self { open: OpenFiles::default(), least_flushed, unflushed: Mutex::default() }
    }

    pub fn open(&self, number: usize, path: impl FnOnce() -> PathBuf) -> Result<Arc<SharedFile>> {
        self.open.get(number, || SharedFile::open_for_writing(&path()))
    }

    pub fn written(&self, number: usize, file: Arc<SharedFile>, bytes: u64) {
        if self.least_flushed.is_some_and(|least| bytes >= least) {
            lock(&self.unflushed).insert(number, file);
        }
    }

    pub fn need_flushing(&self) -> bool {
        self.least_flushed.is_some()
    }

    pub fn flush(&self) -> Result<()> {
        let files = std::mem::take(&mut *lock(&self.unflushed));
        files.values().try_for_each(|file| file.flush())
    }
}
