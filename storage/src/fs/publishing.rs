//! Giving a complete file its name in one step, so that no reader ever sees a part of it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use marla_common::{IoContext, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{Call, copy_access, exposed, flush, is_networked, look, refreshed, sync_name};

const OWNER_ONLY: u32 = 0o600;

/// A name beside `path` that no other process or node will choose.
pub fn temporary_name(path: &Path) -> PathBuf {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let tag = std::hash::BuildHasher::hash_one(
        &std::hash::RandomState::new(),
        COUNT.fetch_add(1, Ordering::Relaxed),
    );
    path.with_file_name(format!(".marla-{tag:016x}.tmp"))
}

/// Writes a temporary file with `mode`, less the umask, and calls `name` to move it to `path`.
fn publish(
    path: &Path,
    bytes: impl Read,
    (mode, sync): (u32, bool),
    name: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let temporary = temporary_name(path);
    // The file is closed before it is named, because BeeGFS may refuse to rename an open one.
    write_and_close(&temporary, bytes, (mode, sync))
        .and_then(|()| name(&temporary))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))
}

/// Nobody else can have made `path`: its folder is private, or its name is random. `O_EXCL` would therefore only cost NFS
/// one more request.
fn write_and_close(path: &Path, mut bytes: impl Read, (mode, sync): (u32, bool)) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false).mode(mode).custom_flags(libc::O_NOFOLLOW);
    let mut file = options.open(path)?;
    exposed(Call::Write, || io::copy(&mut bytes, &mut file))?;
    if sync || is_networked(path) { flush(&file) } else { Ok(()) }
}

/// Makes a file in a job directory that nobody looks for until they are told of it, so it needs no temporary name.
pub fn write_unannounced(path: &Path, bytes: &[u8]) -> Result<()> {
    write_and_close(path, bytes, (OWNER_ONLY, false)).doing("write", path)
}

/// Replaces a file in a job directory all at once. Only its owner can read it.
pub fn replace(path: &Path, bytes: &[u8], sync: bool) -> Result<()> {
    replace_with(path, bytes, sync)
}

/// Like `replace`, for more bytes than should be held in memory.
pub fn replace_with(path: &Path, bytes: impl Read, sync: bool) -> Result<()> {
    publish(path, bytes, (OWNER_ONLY, sync), |temporary| fs::rename(temporary, path)).doing("write", path)
}

/// Like `replace`, for a file among the user's own. It keeps the mode and group of the file that it replaces, and it
/// survives a power loss.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    save_with(path, bytes)
}

/// Like `save`, for more bytes than should be held in memory.
pub fn save_with(path: &Path, bytes: impl Read) -> Result<()> {
    let mode = if refreshed(path).exists() { OWNER_ONLY } else { 0o666 };
    let name = |temporary: &Path| copy_access(path, temporary).and_then(|()| fs::rename(temporary, path));
    publish(path, bytes, (mode, true), name).doing("write", path)?;
    sync_name(path)
}

/// Makes `path` with these bytes unless it exists. Of several nodes that try, exactly one gets `true`.
pub fn claim(path: &Path, bytes: &[u8]) -> Result<bool> {
    let name = |temporary: &Path| {
        if hard_link(temporary, path)? {
            let _ = fs::remove_file(temporary);
            return Ok(());
        }
        File::create_new(path)?;
        fs::rename(temporary, path).inspect_err(|_| drop(fs::remove_file(path)))
    };
    match publish(path, bytes, (OWNER_ONLY, false), name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true).doing("write", path),
    }
}

/// Gives a file the name `to`, unless that is taken. It keeps its old name too, where the filesystem has links.
pub fn link(from: &Path, to: &Path) -> io::Result<()> {
    if hard_link(from, to)? {
        return Ok(());
    }
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Holding the name with an empty file would close the gap between the look and the rename. But after a crash or
        // a refused rename, that file would pass for the output.
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => match look(to, || to.symlink_metadata()) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(error) if error.kind() == ErrorKind::NotFound => fs::rename(from, to),
            Err(error) => Err(error),
        },
        result => Ok(result?),
    }
}

/// Returns false if the filesystem cannot make this link: exFAT, SMB and some FUSE filesystems have none, and BeeGFS
/// may have none between folders.
fn hard_link(from: &Path, to: &Path) -> io::Result<bool> {
    let inode = |path| look(path, || fs::metadata(path)).map(|meta| meta.ino()).ok();
    match fs::hard_link(from, to) {
        // With `sysCreateHardlinksAsSymlinks`, BeeGFS makes a symbolic link, which would dangle once `from` is removed.
        Ok(()) if to.read_link().is_ok() => fs::remove_file(to).map(|()| false),
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS | Errno::XDEV)
            ) =>
        {
            Ok(false)
        }
        // NFS reports a failure when it repeats a request whose answer was lost.
        Err(_) if inode(from).is_some_and(|from| Some(from) == inode(to)) => Ok(true),
        result => result.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_of_many_claims_succeeds() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("claim");
        let winners: Vec<u8> = std::thread::scope(|scope| {
            let claims: Vec<_> =
                (0..8).map(|n| scope.spawn(move || claim(path, &[n]).unwrap().then_some(n))).collect();
            claims.into_iter().filter_map(|claim| claim.join().unwrap()).collect()
        });
        assert_eq!(fs::read(path).unwrap(), winners);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
