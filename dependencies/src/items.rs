//! The files that each item names. They are stamped when the item's run ends, since a run may change its own.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use marla_common::item_files::{FileStamp, ItemFile};
use marla_common::text::OsText;
use marla_common::{Unit, UnitSet, checksum};
use marla_storage::fs;
use serde::{Deserialize, Serialize};

use crate::fingerprint::{Entry, Fingerprint, stat};
use crate::search::Roots;

/// A network filesystem answers many requests at once far sooner than one after another.
const THREADS: usize = 16;

fn name_of(file: &ItemFile) -> u64 {
    checksum(0, file.path.bytes())
}

fn digest_of(file: &ItemFile, roots: &Roots) -> Option<u64> {
    let path = roots.folder.join(&file.path);
    if roots.own.iter().any(|own| path.starts_with(own)) {
        return None;
    }
    match stat(&path)? {
        Entry::File(status) => Some(status.digest()),
        Entry::Folder => {
            let folder =
                path.canonicalize().ok().filter(|folder| file.may_be_folder && !roots.is_too_wide(folder))?;
            Some(Fingerprint::of_members(&[folder], &roots.own).digest())
        }
    }
}

/// Those of an item's files that exist. Of `roots`, only the working folder and marla's own files matter.
pub fn stamp_item_files(files: &[ItemFile], roots: &Roots) -> Vec<FileStamp> {
    files.iter().filter_map(|file| Some(FileStamp(name_of(file), digest_of(file, roots)?))).collect()
}

/// Gives the files that a unit names.
pub type FilesOf<'a> = &'a (dyn Fn(Unit) -> Vec<ItemFile> + Sync);

#[derive(Default, Serialize, Deserialize)]
pub struct ItemFiles {
    finished: UnitSet,
    /// Only of the units that have any.
    stamps: BTreeMap<Unit, Vec<FileStamp>>,
}

fn for_each_unit<T: Send>(units: &[Unit], work: impl Fn(Unit) -> Vec<T> + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let shares = units.chunks(units.len().div_ceil(THREADS).max(16));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().flat_map(|&unit| work(unit)).collect::<Vec<_>>()))
            .collect();
        let joined = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.flatten().collect()
    })
}

impl ItemFiles {
    /// A unit that was redone replaces what it recorded before.
    pub fn add(&mut self, unit: Unit, stamps: Vec<FileStamp>) {
        self.finished.insert(unit);
        if stamps.is_empty() {
            self.stamps.remove(&unit);
        } else {
            self.stamps.insert(unit, stamps);
        }
    }

    /// Each file's digest; or `None` if two runs left it differently, which shows that the job writes it.
    fn by_name(&self) -> HashMap<u64, Option<u64>> {
        let mut digests = HashMap::new();
        for &FileStamp(name, digest) in self.stamps.values().flatten() {
            digests
                .entry(name)
                .and_modify(|known: &mut Option<u64>| *known = known.filter(|&known| known == digest))
                .or_insert(Some(digest));
        }
        digests
    }

    pub fn count(&self) -> u64 {
        self.by_name().len() as u64
    }

    fn differences(
        &self,
        units: &[Unit],
        files_of: FilesOf<'_>,
        roots: &Roots,
    ) -> Vec<(OsText, &'static str)> {
        let known = self.by_name();
        // A file that many items name is looked at for the first of them only.
        let seen = std::sync::Mutex::new(std::collections::HashSet::new());
        let difference = |file: ItemFile| {
            let before = match known.get(&name_of(&file)) {
                Some(None) => return None,
                Some(_) if !marla_common::lock(&seen).insert(name_of(&file)) => return None,
                before => before.copied().flatten(),
            };
            let path = roots.folder.join(&file.path);
            let now = digest_of(&file, roots).or_else(|| {
                // This node may only have cached its absence.
                before.inspect(|_| fs::refresh_parent(&path)).and_then(|_| digest_of(&file, roots))
            });
            let how = match (before, now) {
                _ if before == now => return None,
                (None, _) => "is new",
                (_, None) => "is gone",
                _ => "has changed",
            };
            Some((OsText::new(path.components().as_path()), how))
        };
        for_each_unit(units, |unit| files_of(unit).into_iter().filter_map(difference).collect())
    }

    /// Each file of a finished item that is not as its run left it, and how it differs.
    pub fn changes(&self, files_of: FilesOf<'_>, roots: &Roots) -> Vec<(OsText, &'static str)> {
        self.differences(&self.finished.iter().collect::<Vec<_>>(), files_of, roots)
    }

    /// As `changes`, without looking for files of the items that had none.
    pub fn changes_of_known(&self, files_of: FilesOf<'_>, roots: &Roots) -> Vec<(OsText, &'static str)> {
        self.differences(&self.stamps.keys().copied().collect::<Vec<_>>(), files_of, roots)
    }

    /// For a job of format version 1, which stamped no item: the files that were modified after `last_ran`.
    pub fn changes_since_version_1(
        &self,
        files_of: FilesOf<'_>,
        folder: &Path,
        last_ran: i64,
    ) -> Vec<(OsText, &'static str)> {
        let is_later = |path: &OsText| matches!(stat(path), Some(Entry::File(status)) if status.stamp.modified.0 > last_ran);
        for_each_unit(&self.finished.iter().collect::<Vec<_>>(), |unit| {
            let paths = files_of(unit).into_iter().map(|file| OsText::new(folder.join(file.path)));
            paths.filter(is_later).map(|path| (path, "has changed")).collect()
        })
    }

    /// Takes the finished items' files as they are now.
    pub fn accept(&mut self, files_of: FilesOf<'_>, roots: &Roots) {
        let stamped = |unit| vec![(unit, stamp_item_files(&files_of(unit), roots))];
        let stamps = for_each_unit(&self.finished.iter().collect::<Vec<_>>(), stamped);
        self.stamps = stamps.into_iter().filter(|(_, stamps)| !stamps.is_empty()).collect();
    }

    /// For a finished job, whose units are not all listed if it is of format version 1.
    pub fn finish_all(&mut self, count: u64) {
        self.finished = (0..count).into();
    }

    /// Without the units beyond a list that has become shorter.
    #[must_use]
    pub fn up_to(mut self, count: u64) -> Self {
        self.finished.take_from(count);
        self.stamps.split_off(&count);
        self
    }
}
