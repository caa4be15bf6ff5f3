//! A staged output that is a tree of folders, in which each file is written whole by one unit.
//!
//! The master makes only the root, so its work does not grow with the files. A worker writes a file under a name of its
//! own and then renames it into the tree, so a second attempt or a crash never leaves a torn or stray file there.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use marla_common::unit_result::UnitResult;
use marla_common::{IoContext, Result, checksum};
use marla_job_traits::{StageContext, Staged, UnitContext};
use marla_storage::fs::{self, SharedFile};

const ROOT: &str = "tree";

/// On the master, before the first stage that writes to it. Keeps what the tree already holds.
pub fn create(staging: &Path) -> Result<Staged> {
    std::fs::create_dir_all(root(staging)).doing("create", root(staging))?;
    Ok(Staged(ROOT.into()))
}

pub fn root(staging: &Path) -> PathBuf {
    staging.join(ROOT)
}

/// On a worker: makes `bytes` the file at `name` within the tree.
pub fn write(stage: &StageContext, unit: &UnitContext<'_>, name: &Path, bytes: &[u8]) -> Result<UnitResult> {
    let (root, draft) = (
        root(&stage.manifest.staging),
        stage.manifest.staging.join(format!("draft-{}-{}", unit.attempt, unit.unit)),
    );
    let file = SharedFile::create(&draft)?;
    file.write_at(bytes, 0)?;
    if stage.flushes {
        file.flush()?;
    }
    drop(file);
    // Folders are made one by one below the root, and never the root itself: a straggler must not bring back a tree
    // that the commit has moved away.
    let mut folder = root.clone();
    for part in name.parent().into_iter().flatten() {
        folder.push(part);
        match std::fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made.doing("create", &folder)?,
        }
    }
    unit.control.await_lease()?;
    std::fs::rename(&draft, root.join(name)).doing("write", root.join(name))?;
    Ok(UnitResult::in_place(checksum(0, bytes)))
}

/// Whether the tree at `root`, staged or committed, still has the file that gave this result.
pub fn holds(root: &Path, name: &Path, result: UnitResult) -> bool {
    let bytes = fs::read_if_present(&root.join(name)).ok().flatten();
    bytes.is_some_and(|bytes| result == UnitResult::in_place(checksum(0, &bytes)))
}
