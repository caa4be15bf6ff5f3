//! A job's input files: what identifies them, and reading them while they stay the same.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use marla_common::text::{OsText, shown};
use marla_common::{Error, IoContext, Result};
use rustix::fs::{AtFlags, StatxFlags};
use serde::{Deserialize, Serialize};

use crate::fs::{SharedFile, if_present, refreshed};
use crate::placement::{FileCopies, LocalCopies};
use crate::read_ahead::AHEAD_BYTES;
use crate::timing;

/// A file counts as unchanged while its size and modification time stay the same. The time comes from the file
/// server's clock, so it is never compared with a node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified: (i64, i64),
}

impl Stamp {
    /// Unlike `File::metadata`, this does not ask for the access time. An NFS client would have to fetch that from the
    /// server after every read.
    pub fn of(file: &File) -> io::Result<Self> {
        match rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::SIZE | StatxFlags::MTIME) {
            Ok(it) => {
                Ok(Self { size: it.stx_size, modified: (it.stx_mtime.tv_sec, it.stx_mtime.tv_nsec.into()) })
            }
            // Linux has had the call since 4.11, and clusters still run older kernels.
            Err(rustix::io::Errno::NOSYS) => file.metadata().map(|meta| Self::from(&meta)),
            Err(error) => Err(error.into()),
        }
    }
}

impl From<&Metadata> for Stamp {
    fn from(meta: &Metadata) -> Self {
        Self { size: meta.len(), modified: (meta.mtime(), meta.mtime_nsec()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputFile {
    /// The absolute path. A link in its last part is not followed, since jobs go by names and extensions.
    pub path: OsText,
    #[serde(flatten)]
    pub stamp: Stamp,
}

impl InputFile {
    pub fn find(path: &Path) -> Result<Self> {
        let meta = std::fs::metadata(refreshed(path)).doing("read", path)?;
        if !meta.is_file() {
            let what = if meta.is_dir() { "a folder" } else { "a pipe or device" };
            return Err(Error::invalid(format!("{} is {what}, not a file", shown(path)))
                .hint("workers read their own parts of an input, so it must be a file that they all see"));
        }
        let meta = File::open(path).and_then(|file| file.metadata()).doing("read", path)?;
        Ok(Self { path: OsText::new(absolute(path).doing("read", path)?), stamp: Stamp::from(&meta) })
    }

    pub fn size(&self) -> u64 {
        self.stamp.size
    }

    pub fn open(&self, copies: Option<&Arc<LocalCopies>>) -> Result<Input> {
        let file = SharedFile::open(refreshed(&self.path)).doing("read", &self.path)?;
        let input = Input { file, stamp: self.stamp, copies: copies.map(|copies| copies.of(self)) };
        input.ensure_unchanged()?;
        Ok(input)
    }

    /// A file that is gone has changed. One that cannot be read just now may well be the same, so that is an error.
    pub fn is_unchanged(&self) -> Result<bool> {
        let stamp = if_present(&self.path, || Stamp::of(&File::open(refreshed(&self.path))?))?;
        Ok(stamp == Some(self.stamp))
    }

    pub fn ensure_unchanged(&self) -> Result<()> {
        if self.is_unchanged()? { Ok(()) } else { Err(changed(&self.path)) }
    }
}

pub fn changed(path: &Path) -> Error {
    Error::invalid(format!("{} changed while the job was running", shown(path)))
        .hint("when it is complete, run the command again with --fresh")
}

/// Resolves the folder that holds `path`, and keeps its last name as it is.
pub fn absolute(path: &Path) -> io::Result<std::path::PathBuf> {
    match (refreshed(path).parent(), path.file_name()) {
        (Some(folder), Some(name)) => Ok(Path::new(".").join(folder).canonicalize()?.join(name)),
        _ => path.canonicalize(),
    }
}

/// Like `absolute`, but also follows a link in the last part, even if its target does not exist yet.
pub fn link_target(path: &Path) -> io::Result<std::path::PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut path = absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path = absolute(&path.with_file_name(target))?;
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// Bytes that can be read at any offset: an input, or a piece of an earlier stage.
pub trait ReadAt: Send + Sync {
    fn size(&self) -> u64;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()>;

    /// Starts to fetch these bytes, and does not wait for them.
    fn expect(&self, _bytes: Range<u64>) {}

    /// Says that these bytes are about to be read in order, however many they are. The first are fetched now, so call
    /// this again before each read, with what is left.
    fn expect_in_order(&self, _bytes: Range<u64>) {}
}

impl ReadAt for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let bytes = self.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or_else(|| Error::failed("read past the end of the data"))?);
        Ok(())
    }
}

/// An open input.
pub struct Input {
    file: SharedFile,
    stamp: Stamp,
    copies: Option<FileCopies>,
}

impl Input {
    pub fn file(&self) -> &SharedFile {
        &self.file
    }

    /// Whether the job has a placement. Every read must then go through `ReadAt`, which tries the copies and counts.
    pub fn is_placed(&self) -> bool {
        self.copies.is_some()
    }

    /// Units call this after reading and before writing, so that no result comes from a file that was being changed.
    pub fn ensure_unchanged(&self) -> Result<()> {
        let stamp = self.file.stamp().doing("read", self.file.path())?;
        if stamp == self.stamp { Ok(()) } else { Err(changed(self.file.path())) }
    }

    /// The first of these bytes, as far as they must come from the shared filesystem.
    fn without_copies(&self, bytes: Range<u64>) -> Range<u64> {
        let end = bytes.end.min(self.stamp.size);
        bytes.start..self.copies.as_ref().map_or(end, |copies| copies.first_held(bytes.start..end))
    }

    fn read_shared(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let read = self.file.read_exact_at(buffer, offset);
        if read.is_err() {
            self.ensure_unchanged()?;
        }
        read.doing("read", self.file.path())
    }
}

impl ReadAt for Input {
    fn size(&self) -> u64 {
        self.stamp.size
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        timing::reading(buffer.len(), || match &self.copies {
            Some(copies) => copies.read(buffer, offset, |part, offset| self.read_shared(part, offset)),
            None => self.read_shared(buffer, offset),
        })
    }

    fn expect(&self, bytes: Range<u64>) {
        self.file.expect(self.without_copies(bytes));
    }

    fn expect_in_order(&self, bytes: Range<u64>) {
        self.file.expect_in_order(self.without_copies(bytes.start..bytes.end.min(bytes.start + AHEAD_BYTES)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_that_cannot_be_read_is_not_said_to_have_changed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("input");
        std::fs::write(&path, "text").unwrap();
        let input = InputFile::find(&path).unwrap();
        assert!(input.is_unchanged().unwrap());
        std::fs::write(&path, "longer text").unwrap();
        assert!(!input.is_unchanged().unwrap());
        std::fs::remove_file(&path).unwrap();
        assert!(!input.is_unchanged().unwrap());
        // A link to itself gives an error that even root cannot get past.
        std::os::unix::fs::symlink(&path, &path).unwrap();
        assert!(input.ensure_unchanged().unwrap_err().message.contains("cannot read"));
    }
}
