//! Looking at a name, without being fooled by what this node has cached.
//!
//! An NFS client remembers for up to a minute what each name led to, or that it led nowhere. It drops what it remembers
//! of a folder's names as soon as it learns that the folder has changed. So the way to see the truth is to ask the
//! server about every folder on the way, from the top down, since a folder may itself be cached as missing, or have
//! been replaced.
//!
//! That costs a request for each folder, so a process asks about each just once. It then sees all that other nodes did
//! before it started, or before it last called `forget_names`.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use marla_common::lock;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::io::Errno;

use super::{Call, STALE_TRIES, exposed, is_stale};

/// Links that lead to further links are followed this deep, which also ends a loop of them.
const DEEPEST_LINK: u32 = 8;
/// A job over a large tree must not fill the memory with its folders.
const MOST_FOLDERS: usize = 100_000;
/// A folder with more entries than this takes too many requests to list.
const LONGEST_LISTING: usize = 1000;

/// The folders that the server has been asked about.
struct Asked {
    folders: BTreeSet<PathBuf>,
    /// How often they have been forgotten. An answer that was on its way meanwhile must not be remembered.
    round: u64,
}

static ASKED: Mutex<Asked> = Mutex::new(Asked { folders: BTreeSet::new(), round: 0 });

/// Makes every later look see all that other nodes have done until now. For a process that has waited for a while.
pub fn forget_names() {
    let mut asked = lock(&ASKED);
    asked.folders.clear();
    asked.round += 1;
}

/// Returns `path`, once this node's view of it is as new as the start of the process or the last `forget_names`.
///
/// This is for a name that the user gave, as in `refreshed(path).is_dir()`.
pub fn refreshed(path: &Path) -> &Path {
    ask_on_the_way(path, DEEPEST_LINK);
    follow_link(path, DEEPEST_LINK);
    path
}

/// Like `refreshed`, for every name in this folder, which must be given by its absolute path.
pub fn refresh_folder(folder: &Path) {
    ask_down_to(folder, DEEPEST_LINK);
}

/// Calls `operation`, which opens or examines `path`. It fails for a missing name only if the server says so now, and
/// it is repeated if a handle goes stale. Where the name is there and its folder is known, this costs no request.
pub fn look<T>(path: &Path, mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut operation = || exposed(Call::Read, &mut operation);
    let asked_earlier = ask_on_the_way(path, DEEPEST_LINK);
    let mut result = operation();
    if result.as_ref().is_err_and(is_absence) {
        if asked_earlier.is_some_and(|folder| !ask_server(&folder)) {
            forget_names();
        }
        refreshed(path);
        result = operation();
    }
    for _ in 1..STALE_TRIES {
        if !result.as_ref().is_err_and(is_stale) {
            break;
        }
        forget_names();
        refreshed(path);
        result = operation();
    }
    result
}

/// Whether a listing of its folder shows that `path` is missing. A look at the name would leave its absence in this
/// node's cache, and hide the file from the user's other programs for a minute after it has appeared.
pub fn is_unlisted(path: &Path) -> bool {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return false };
    let Ok(mut entries) = refreshed(folder).read_dir() else { return false };
    let is_other = |entry: io::Result<DirEntry>| entry.is_ok_and(|entry| entry.file_name() != name);
    entries.by_ref().take(LONGEST_LISTING).all(is_other) && entries.next().is_none()
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn ask_on_the_way(path: &Path, links_left: u32) -> Option<PathBuf> {
    ask_down_to(std::path::absolute(path).ok()?.parent()?, links_left)
}

/// Asks about each folder down to `deepest` that has not been asked about, as far as they exist. If the last of them
/// had been asked about earlier, it is returned, since that answer may be old by now.
fn ask_down_to(deepest: &Path, links_left: u32) -> Option<PathBuf> {
    let (unasked, round) = {
        let asked = lock(&ASKED);
        (
            Vec::from_iter(deepest.ancestors().take_while(|folder| !asked.folders.contains(*folder))),
            asked.round,
        )
    };
    let mut asked_earlier = deepest.ancestors().nth(unasked.len());
    for folder in unasked.into_iter().rev() {
        follow_link(folder, links_left);
        if !ask_server(folder) {
            break;
        }
        asked_earlier = None;
        let mut asked = lock(&ASKED);
        if asked.folders.len() >= MOST_FOLDERS {
            asked.folders.clear();
        }
        if asked.round == round {
            asked.folders.insert(folder.to_owned());
        }
    }
    asked_earlier.map(Path::to_owned)
}

/// A link's target has its own folders on the way.
fn follow_link(path: &Path, links_left: u32) {
    if let (Some(links_left), Ok(target)) = (links_left.checked_sub(1), path.read_link()) {
        let target = path.with_file_name(target);
        ask_on_the_way(&target, links_left);
        follow_link(&target, links_left);
    }
}

/// Fetches the folder's time of change from the server, and returns whether the folder exists.
fn ask_server(folder: &Path) -> bool {
    match statx(CWD, folder, AtFlags::STATX_FORCE_SYNC, StatxFlags::CTIME) {
        // Kernels before 4.11 have no statx. Opening the folder does as well, unless it is mounted with `nocto`.
        Err(Errno::NOSYS) => folder.read_dir().is_ok() || folder.is_dir(),
        answer => answer.is_ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_handle_is_tried_again_but_not_for_ever() {
        for (failures, succeeds) in [(STALE_TRIES - 1, true), (STALE_TRIES, false)] {
            let mut results = (0..failures).map(|_| Err(Errno::STALE.into()));
            assert_eq!(look(Path::new("file"), || results.next().unwrap_or(Ok(()))).is_ok(), succeeds);
        }
    }

    #[test]
    fn a_loop_of_links_is_an_error_and_no_hang() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("loop");
        std::os::unix::fs::symlink("loop/loop", &path).unwrap();
        let error = look(refreshed(&path), || path.metadata()).unwrap_err();
        assert_eq!(Errno::from_io_error(&error), Some(Errno::LOOP));
    }
}
