//! The files that a real run has made, and one checksum for them all.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use marla_common::text::shown;
use marla_common::{Error, IoContext, Result, checksum};
use marla_storage::fs;
use walkdir::{DirEntry, WalkDir};

/// Everything but the folders in a tree, by its path within it. marla's own hidden files are no results.
pub fn files_in(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let is_result = |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".marla");
    let mut files = BTreeSet::new();
    for entry in WalkDir::new(fs::refreshed(root)).into_iter().filter_entry(is_result) {
        let entry = entry.doing("read", root)?;
        if !entry.file_type().is_dir() {
            files.extend(entry.path().strip_prefix(root).map(Path::to_owned));
        }
    }
    Ok(files)
}

/// Of the names and the bytes of the files in `root`. The names of those in `base` count from there, so that the sum does
/// not depend on where the run was made.
pub fn checksum_of(root: &Path, base: &Path) -> Result<u64> {
    files_in(root)?.iter().try_fold(0, |sum, name| {
        let path = root.join(name);
        let content = match path.read_link() {
            Ok(target) => checksum(1, target.as_os_str().as_bytes()),
            Err(_) => fs::content_checksum(&path)
                .ok_or_else(|| Error::failed(format!("cannot read {}", shown(&path))))?,
        };
        let name = path.strip_prefix(base).unwrap_or(name);
        Ok(checksum(sum, &[name.as_os_str().as_bytes(), &content.to_le_bytes()].concat()))
    })
}
