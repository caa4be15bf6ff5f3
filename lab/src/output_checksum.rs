//! One checksum for all that a run has made, which does not depend on where or when it ran.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use marla_common::text::shown;
use marla_common::{Error, IoContext, Result, checksum};
use marla_storage::fs;
use walkdir::WalkDir;

/// Adds the names and the bytes of a file, or of all the files in a folder, to `sum`. Names count from `base`, or for
/// files outside it from `root`.
pub fn add_files(mut sum: u64, root: &Path, base: &Path) -> Result<u64> {
    for entry in WalkDir::new(fs::refreshed(root)).sort_by_file_name() {
        let entry = entry.map_err(std::io::Error::from).doing("read", root)?;
        let (path, kind) = (entry.path(), entry.file_type());
        let content = if kind.is_symlink() {
            checksum(1, path.read_link().doing("read", path)?.as_os_str().as_bytes())
        } else if kind.is_file() {
            fs::content_checksum(path).ok_or_else(|| Error::failed(format!("cannot read {}", shown(path))))?
        } else {
            continue;
        };
        let name = path.strip_prefix(base).or(path.strip_prefix(root)).unwrap_or(path);
        sum = checksum(sum, &[name.as_os_str().as_bytes(), &content.to_le_bytes()].concat());
    }
    Ok(sum)
}
