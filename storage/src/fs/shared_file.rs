//! Files that several nodes read or write at offsets.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};

use marla_common::{Error, IoContext, Result, lock};
use rustix::io::Errno;

use super::{Call, STALE_TRIES, exposed, flush, is_networked, is_stale, open_expected};
use crate::input::Stamp;
use crate::read_ahead::ReadAhead;
use crate::timing;

/// A file that is read or written at offsets, by any number of threads.
#[derive(Debug)]
pub struct SharedFile {
    path: PathBuf,
    writable: bool,
    handle: Mutex<Arc<File>>,
    ahead: ReadAhead,
    /// The first error of a write since the last flush. NFS reports the loss of earlier, cached bytes just once, to
    /// whichever write comes next. The flush must still fail, since those bytes may have been another unit's.
    write_error: Mutex<Option<Error>>,
    /// Held by every write until its error is noted.
    writes: RwLock<()>,
}

impl SharedFile {
    fn with(path: &Path, writable: bool, file: File) -> Self {
        Self {
            path: path.to_owned(),
            writable,
            handle: Mutex::new(Arc::new(file)),
            ahead: ReadAhead::default(),
            write_error: Mutex::default(),
            writes: RwLock::default(),
        }
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        timing::reading(0, || open_expected(path, false)).map(|file| Self::with(path, false, file))
    }

    /// For a file that need not exist. It does not wait for one to appear.
    pub fn open_if_present(path: &Path) -> Result<Option<Self>> {
        let file = timing::reading(0, || super::if_present(path, || File::open(path)))?;
        Ok(file.map(|file| Self::with(path, false, file)))
    }

    /// Never creates the file, because a late attempt must not bring back what a commit has moved away.
    pub fn open_for_writing(path: &Path) -> Result<Self> {
        timing::writing(0, || open_expected(path, true))
            .map(|file| Self::with(path, true, file))
            .doing("open", path)
    }

    /// Opens the file, making it if need be, and keeps what it holds.
    pub fn create(path: &Path) -> Result<Self> {
        let file = timing::writing(0, || {
            exposed(Call::Write, || {
                OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)
            })
        });
        file.map(|file| Self::with(path, true, file)).doing("create", path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn handle(&self) -> Arc<File> {
        lock(&self.handle).clone()
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        timing::reading(0, || self.reopening(Stamp::of))
    }

    /// Starts to fetch these bytes, and does not wait for them.
    pub fn expect(&self, bytes: Range<u64>) {
        timing::reading(0, || self.ahead.all(&self.handle(), bytes));
    }

    /// Says that these bytes are about to be read in order, however many they are. The first are fetched now, so call
    /// this again before each read, with what is left.
    pub fn expect_in_order(&self, bytes: Range<u64>) {
        timing::reading(0, || self.ahead.in_order(&self.handle(), bytes));
    }

    /// Runs `operation`, and opens the file again if its handle has gone stale. A file that is open for writing is
    /// not opened again: earlier writes may have been lost, so the attempt must fail.
    fn reopening<T>(&self, mut operation: impl FnMut(&File) -> io::Result<T>) -> io::Result<T> {
        let mut operation = |file: &File| exposed(Call::Read, || operation(file));
        for _ in 1..STALE_TRIES {
            match operation(&self.handle()) {
                Err(error) if is_stale(&error) && !self.writable => super::forget_names(),
                result => return result,
            }
            let file = open_expected(&self.path, false)?;
            *lock(&self.handle) = Arc::new(file);
        }
        operation(&self.handle())
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        crate::usage::count_read(buffer.len());
        timing::reading(buffer.len(), || match self.reopening(|file| file.read_exact_at(buffer, offset)) {
            // A client believes an old size until the file is opened again.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && is_networked(&self.path) => {
                open_expected(&self.path, false)?.read_exact_at(buffer, offset)
            }
            result => result,
        })
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let _writing = self.writes.read();
        let write = || self.handle().write_all_at(bytes, offset);
        let written = timing::writing(bytes.len(), || exposed(Call::Write, write));
        written.doing("write", &self.path).inspect_err(|error| {
            lock(&self.write_error).get_or_insert_with(|| error.clone());
        })
    }

    /// Asks the kernel to start writing what it has cached, and does not wait. A later flush then has little left to
    /// do.
    pub fn start_writing_back(&self) {
        let file = self.handle();
        // SAFETY: the call takes no pointer, and the descriptor stays open while `file` lives.
        timing::writing(0, || unsafe {
            libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE)
        });
    }

    /// Sets the size, and reserves the space where the filesystem can: a full disk then shows at the start.
    pub fn reserve(&self, size: u64) -> Result<()> {
        let file = self.handle();
        match rustix::fs::fallocate(&*file, rustix::fs::FallocateFlags::empty(), 0, size) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT)) => {
                // A failed reservation keeps the space that it did get, which would leave the disk full.
                if file.metadata().is_ok_and(|meta| meta.len() < size) {
                    let _ = file.set_len(0);
                }
                Err(full).doing(&format!("reserve {} for", marla_common::text::size(size)), &self.path)
            }
            _ => file.set_len(size).doing("write", &self.path),
        }
    }

    pub fn flush(&self) -> Result<()> {
        let flushed = exposed(Call::Write, || flush(&self.handle())).doing("flush", &self.path);
        drop(self.writes.write());
        lock(&self.write_error).take().map_or(flushed, Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_a_write_was_given_also_fails_the_next_flush() {
        let folder = tempfile::tempdir().unwrap();
        let file = SharedFile::create(&folder.path().join("file")).unwrap();
        file.write_at(b"one unit", 0).unwrap();
        let error = file.write_at(b"another", i64::MAX as u64).unwrap_err();
        assert_eq!((file.flush(), file.flush()), (Err(error), Ok(())));
    }
}
