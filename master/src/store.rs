//! One master's hold on a job directory: its epoch, its scratch and its staging folder.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use marla_common::contact::Contact;
use marla_common::text::shown;
use marla_common::{Epoch, Error, IoContext, JobId, Result, StageIndex};
use marla_storage::fs;
use marla_storage::input::InputFile;
use marla_storage::job_dir::{self, JobDir, numbered};
use marla_storage::spec::{JobSpec, Output};
use serde::{Deserialize, Serialize};

use crate::conditions::Conditions;
use crate::history::EarlierJob;
use crate::{dependencies, version_1};

#[derive(Serialize, Deserialize)]
pub struct StoredSpec {
    pub version: u32,
    pub id: JobId,
    pub job: JobSpec,
    #[serde(default)]
    pub conditions: Conditions,
    /// Set if the job began as an update, and keeps runs of these jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<Vec<EarlierJob>>,
    /// Version 1 had these stamps in place of a record of dependencies.
    #[serde(skip)]
    pub programs_of_version_1: Option<Vec<InputFile>>,
}

impl StoredSpec {
    pub fn new(id: JobId, job: &JobSpec, conditions: Conditions, follows: Option<Vec<EarlierJob>>) -> Self {
        Self {
            version: job_dir::VERSION,
            id,
            job: job.clone(),
            conditions,
            follows,
            programs_of_version_1: None,
        }
    }

    /// The stage whose units are the job's items. In an update, the check of earlier runs comes before it.
    pub fn item_stage(&self) -> StageIndex {
        StageIndex(self.follows.is_some().into())
    }

    pub fn read(dir: &JobDir) -> Result<Option<Self>> {
        let path = dir.spec();
        let Some(bytes) = fs::read_if_present(&path)? else { return Ok(None) };
        let mut stored: Self = fs::parse_stored(&path, &bytes, job_dir::VERSION)?;
        version_1::complete_spec(&mut stored, dir, &bytes).map(|()| Some(stored))
    }

    pub fn write(&self, dir: &JobDir, sync: bool) -> Result<()> {
        fs::replace(&dir.spec(), &fs::to_json(self), sync)
    }

    pub fn has_begun_output(&self, dir: &JobDir) -> bool {
        let stagings = numbered(&staging_root(dir, &self.job.output, self.id), "staging-");
        stagings
            .iter()
            .any(|(_, staging)| staging.read_dir().is_ok_and(|mut entries| entries.next().is_some()))
    }

    pub fn discard_scratch(&self, dir: &JobDir) {
        discard_scratch(dir, &self.job.output, self.id);
        self.discard_followed(dir);
    }

    pub fn discard_followed(&self, dir: &JobDir) {
        self.follows.iter().flatten().for_each(|earlier| earlier.discard(dir));
    }

    /// Leaves the job's master, should it wake from a pause, nothing to commit.
    fn discard_staging(&self, dir: &JobDir) {
        let root = staging_root(dir, &self.job.output, self.id);
        if root == dir.scratch(self.id) {
            numbered(&root, "staging-").iter().for_each(|(_, staging)| fs::discard(staging));
        } else {
            fs::discard(&root);
        }
    }
}

/// The output is renamed into place, so it is staged on its own filesystem even when the job directory is not.
fn staging_root(dir: &JobDir, output: &Output, id: JobId) -> PathBuf {
    if dir.is_beside(&output.path) {
        dir.scratch(id)
    } else {
        output.path.with_file_name(format!(".marla-{id}"))
    }
}

fn discard_scratch(dir: &JobDir, output: &Output, id: JobId) {
    fs::discard(&staging_root(dir, output, id));
    fs::discard(&dir.scratch(id));
}

#[derive(Clone)]
pub struct Store {
    pub dir: JobDir,
    pub id: JobId,
    pub epoch: Epoch,
    pub output: Output,
    pub scratch: PathBuf,
    /// Where the output is written before the commit. It is named after the epoch, and a new master renames it. So an
    /// old master that wakes from a pause finds nothing to commit.
    pub staging: PathBuf,
}

impl Store {
    pub fn new(dir: &JobDir, id: JobId, epoch: Epoch, output: &Output) -> Self {
        let staging = staging_root(dir, output, id).join(format!("staging-{}", epoch.0));
        Self { dir: dir.clone(), id, epoch, output: output.clone(), scratch: dir.scratch(id), staging }
    }

    pub fn claim(&self, contact: &Contact) -> Result<()> {
        let path = self.dir.path();
        let mode = if self.dir.home().is_some() { 0o700 } else { 0o777 };
        let make = |parent| DirBuilder::new().recursive(true).mode(mode).create(parent);
        path.parent().map_or(Ok(()), make).doing("write the output", &self.output.path)?;
        self.dir.home().inspect(|home| fs::protect_entries(home));
        if !fs::make_private_folder(path)? {
            return Err(Error::invalid(format!(
                "cannot keep other users out of {}, which would hold the job's token",
                shown(path)
            ))
            .hint("give a --job-dir that is yours, on a filesystem that has modes"));
        }
        if fs::claim(&self.dir.claim(self.epoch), &fs::to_json(contact))? {
            return Ok(());
        }
        Err(Error::invalid(format!("another marla has just started the job in {}", shown(path)))
            .hint("wait for it, or stop it with marla cancel"))
    }

    /// Makes the directory this job's. `replaced` is the job that it held before, if that is given up or
    /// updated.
    pub fn prepare(&self, stored: &StoredSpec, replaced: Option<&StoredSpec>, sync: bool) -> Result<()> {
        match replaced {
            Some(updated) if stored.follows.is_some() => updated.discard_staging(&self.dir),
            Some(replaced) => {
                // First, so that the room it takes is free again.
                replaced.discard_scratch(&self.dir);
                fs::discard(&self.dir.history(replaced.id));
                fs::discard(&self.dir.logs());
            }
            None => {}
        }
        stored.write(&self.dir, sync)?;
        if replaced.is_some() {
            dependencies::discard(&self.dir, self.epoch);
        }
        let root = staging_root(&self.dir, &self.output, self.id);
        [&self.scratch, &root, &self.dir.logs()]
            .into_iter()
            .try_for_each(|path| fs::make_private_folder(path).map(drop))?;
        match numbered(&root, "staging-").last() {
            // This master was stopped after its claim, and must not take the folder back from the one that followed.
            Some((later, _)) if *later > self.epoch => return Err(crate::fence::deposed()),
            Some((_, earlier)) => std::fs::rename(earlier, &self.staging),
            None => std::fs::create_dir(&self.staging),
        }
        .doing("create", &self.staging)
    }

    pub fn publish(&self, contact: &Contact) -> Result<()> {
        fs::replace(&self.dir.contact(), &fs::to_json(contact), false)
    }

    /// Marks the job's folders as changed once more. A client of NFS 3 tells a change by the folder's time, which moves
    /// in ticks of a few milliseconds. If a waiting worker looked between two changes in one tick, it would otherwise
    /// never see the second.
    pub fn touch_folders(&self) {
        if fs::is_networked(self.dir.path()) {
            self.dir.home().into_iter().chain([self.dir.path()]).for_each(fs::touch);
        }
    }

    pub fn is_deposed(&self) -> bool {
        matches!(fs::read_if_present(&self.dir.claim(Epoch(self.epoch.0 + 1))), Ok(Some(_)))
    }

    pub fn discard_scratch(&self) {
        discard_scratch(&self.dir, &self.output, self.id);
    }

    /// Says that this master has ended, by emptying its claim. That works even on a full disk.
    pub fn release(&self) {
        if !self.is_deposed() {
            fs::discard(&self.dir.contact());
            fs::discard(&self.dir.pulse());
        }
        let _ = std::fs::File::create(self.dir.claim(self.epoch));
    }
}
