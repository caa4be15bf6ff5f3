//! Tells what has changed for a job or sweep of format version 1, which kept no record of its dependencies.
//!
//! Without a record, only a file's time of modification can tell. In this module `last_ran` is when the job last ran, in
//! seconds on the file server's clock.

use std::path::Path;

use marla_common::text::OsText;
use marla_storage::input::InputFile;

use crate::fingerprint::{Fingerprint, PathKind, stat, stat_expected};
use crate::items::{FilesOf, ItemFiles, for_each_unit};
use crate::record::{DependencyRecord, describe};
use crate::search::{Role, SearchResult};

impl DependencyRecord {
    /// Version 1 recorded only the `programs` that its commands named directly, and those are compared with what it
    /// recorded. Any other file is taken to have changed if it was modified after `last_ran`.
    pub fn changes_since_version_1(
        programs: &[InputFile],
        found: &SearchResult,
        last_ran: i64,
    ) -> Vec<String> {
        let stamp_of = |path: &Path| match stat_expected(path)? {
            PathKind::File(status) => Some(status.stamp),
            PathKind::Folder => None,
        };
        let recorded = programs.iter().filter(|program| stamp_of(&program.path) != Some(program.stamp));
        let is_later = |(path, (role, fingerprint)): &(&OsText, &(Role, Fingerprint))| {
            matches!(role, Role::Input | Role::Program | Role::Data)
                && programs.iter().all(|program| program.path != **path)
                && matches!(fingerprint, Fingerprint::File { status, .. } if status.stamp.modified.0 > last_ran)
        };
        let later = found.files.iter().filter(is_later).map(|(path, (role, _))| (*role, path));
        let changed = recorded.map(|program| (Role::Program, &program.path)).chain(later);
        changed.map(|(role, path)| describe(role, (path.clone(), "has changed"))).collect()
    }
}

impl ItemFiles {
    /// The finished items' files that were modified after `last_ran`.
    pub fn changes_since_version_1(
        &self,
        files_of: FilesOf<'_>,
        folder: &Path,
        last_ran: i64,
    ) -> Vec<(OsText, &'static str)> {
        let is_later = |path: &OsText| matches!(stat(path), Some(PathKind::File(status)) if status.stamp.modified.0 > last_ran);
        for_each_unit(&self.finished.iter().collect::<Vec<_>>(), |unit| {
            let paths = files_of(unit).into_iter().map(|file| OsText::new(folder.join(file.path)));
            paths.filter(is_later).map(|path| (path, "has changed")).collect()
        })
    }

    /// Marks all of a finished job's `count` items as finished. Version 1 kept no list of them once the job had ended.
    pub fn finish_all(&mut self, count: u64) {
        self.finished = (0..count).into();
    }
}
