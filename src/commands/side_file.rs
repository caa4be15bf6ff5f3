//! Files that a command writes besides a job's output: reports and ranks.

use std::path::Path;

use marla_common::input::absolute;
use marla_common::spec::JobSpec;
use marla_common::text::shown;
use marla_common::{Error, IoContext, Result, fs};

/// A report or rank file is written last, so a mistake in its name is looked for first.
pub fn check(path: &Path, spec: &JobSpec) -> Result<()> {
    let resolved = path.canonicalize().or_else(|_| absolute(path));
    let resolved = match resolved {
        // Such as /dev/stdout when that is a pipe.
        Err(_) if path.exists() => return Ok(()),
        other => other.doing("write", path)?,
    };
    let is_input = spec
        .inputs
        .iter()
        .chain(&spec.programs)
        .any(|input| input.path.canonicalize().is_ok_and(|p| p == resolved));
    if is_input || resolved.starts_with(&spec.output.path) || resolved.is_dir() {
        let what = if is_input {
            "an input"
        } else if resolved.is_dir() {
            "a folder"
        } else {
            "the output, or in it"
        };
        return Err(
            Error::invalid(format!("cannot write {}: it is {what}", shown(path))).hint("choose another name")
        );
    }
    let writable = if resolved.exists() { &resolved } else { resolved.parent().unwrap_or(&resolved) };
    rustix::fs::access(writable, rustix::fs::Access::WRITE_OK).doing("write", path)
}

/// A file is replaced all at once; a link, pipe or device is written through.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    match std::fs::symlink_metadata(path) {
        Ok(meta) if !meta.is_file() => std::fs::write(path, bytes).doing("write", path),
        _ => fs::replace(path, bytes, false),
    }
}
