//! The rules for shared filesystems. Everything that one node writes for another goes through here.
//!
//! - A client may write back a whole page when it was given only part of one. So each writer owns whole aligned
//!   blocks, and gives it only whole pages.
//! - A client caches names, and "no such file", for up to a minute. So names are looked at through `names`.
//! - Other nodes see a write, and a full disk shows, only at a flush or a close. So work is flushed before it is
//!   reported.
//! - A handle goes stale when the server loses track of it. The file is then opened again by name.
//! - `flock` and `RENAME_NOREPLACE` cannot be relied on. So the one node that may do something is chosen by `link`.

mod access;
mod injection;
mod kind;
mod names;
mod open_files;
mod publishing;
mod removal;
mod shared_file;
mod stored;
mod striping;
mod user_files;
mod whole_pages;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use marla_common::{IoContext, Result};
use rustix::io::Errno;

use crate::timing;

pub use access::{copy_access, is_own, make_private_folder, protect_entries};
pub use injection::{Call, Injected, exposed, inject};
pub use kind::is_networked;
pub use marla_common::defaults::BLOCK;
pub use names::{forget_names, is_absence, is_unlisted, look, refresh_folder, refreshed};
pub use open_files::OpenFiles;
pub use publishing::{
    claim, link, replace, replace_with, save, save_with, temporary_name, write_unannounced,
};
pub use removal::discard;
pub use shared_file::SharedFile;
pub use stored::{parse_stored, to_json};
pub use striping::{Striping, lustre_striping, preferred_boundary, stripes};
pub use user_files::Limit;
pub use whole_pages::WholePages;

/// How long a file that another node has made is looked for. NFS shows it at the first look, but a FUSE client or a
/// gateway may have a cache that cannot be asked past.
const VISIBILITY_PATIENCE: Duration = Duration::from_secs(75);
const STALE_TRIES: u32 = 5;

fn is_stale(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::STALE)
}

/// Like `look`, for a file that need not exist.
pub fn if_present<T>(path: &Path, read: impl FnMut() -> io::Result<T>) -> Result<Option<T>> {
    match look(path, read) {
        Err(error) if is_absence(&error) => Ok(None),
        result => result.map(Some).doing("read", path),
    }
}

/// Makes what was written visible to other nodes, and returns any write error that the filesystem has delayed.
pub fn flush(file: &File) -> io::Result<()> {
    file.sync_data()?;
    // Some filesystems report a lost write only at a close, and dropping a `File` ignores that error. Closing a
    // duplicate of the descriptor reports it too, and leaves the file open.
    let copy = file.try_clone()?.into_raw_fd();
    // SAFETY: the descriptor was made just above and nothing else holds it.
    Ok(unsafe { rustix::io::try_close(copy) }?)
}

/// Like `look`, for a file that another node has already made. It waits if this node cannot see it yet.
fn expected<T>(path: &Path, mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let started = Instant::now();
    let mut pause = Duration::from_millis(5);
    loop {
        match look(path, &mut operation) {
            Err(error)
                if (error.kind() == io::ErrorKind::NotFound || is_stale(&error))
                    && started.elapsed() < VISIBILITY_PATIENCE
                    && is_networked(path) => {}
            result => return result,
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_secs(2));
        forget_names();
    }
}

fn open_expected(path: &Path, writable: bool) -> io::Result<File> {
    expected(path, || OpenOptions::new().read(true).write(writable).open(path))
}

/// Reads a whole file that another node has already made in a job directory.
pub fn read_expected(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let mut bytes = Vec::new();
        access::refuse_if_planted(File::open(path)?)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    timing::reading(0, || expected(path, read)).doing("read", path)
}

/// Reads one of marla's own files that may or may not be there.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(path, || fs::read(path))
}

/// A checksum of all the file's bytes, or `None` if it cannot be read.
pub fn content_checksum(path: &Path) -> Option<u64> {
    let (mut file, mut block, mut sum) = (File::open(path).ok()?, Vec::with_capacity(BLOCK as usize), 0);
    while Read::by_ref(&mut file).take(BLOCK).read_to_end(&mut block).ok()? > 0 {
        sum = marla_common::checksum(sum, &block);
        block.clear();
    }
    Some(sum)
}

/// Sets the times of a file, or of a folder and its files, to the server's current time. After other nodes have
/// written a file, this client may go on showing an earlier time, even through a new handle. A time that it has set
/// itself is always up to date.
pub fn refresh_times(path: &Path) {
    walkdir::WalkDir::new(path).into_iter().flatten().for_each(|entry| touch(entry.path()));
}

/// Sets the times of one file or folder to the server's current time, if it can.
pub fn touch(path: &Path) {
    let now = rustix::fs::Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    let times = rustix::fs::Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(rustix::fs::CWD, path, &times, rustix::fs::AtFlags::empty());
}

/// Makes a file's bytes, or a folder's names, survive a power loss.
pub fn sync_path(path: &Path) -> Result<()> {
    match exposed(Call::Write, || File::open(path)?.sync_all()) {
        // Some filesystems cannot flush a folder, and need not: they make each name durable at once.
        Err(error)
            if matches!(Errno::from_io_error(&error), Some(Errno::INVAL | Errno::OPNOTSUPP))
                && path.is_dir() =>
        {
            Ok(())
        }
        result => result.doing("flush", path),
    }
}

/// Makes the name `path` survive a power loss.
pub fn sync_name(path: &Path) -> Result<()> {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    if rustix::fs::access(&folder, rustix::fs::Access::READ_OK).is_ok() {
        return sync_path(&folder);
    }
    // A folder that may be written and not read cannot be opened, so its whole filesystem is flushed.
    File::open(path).and_then(|file| Ok(rustix::fs::syncfs(file)?)).doing("flush", path)
}
