//! One master's hold on a job directory: its epoch, its scratch and its staging folder.

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use marla_common::contact::Contact;
use marla_common::job_dir::{self, JobDir, numbered};
use marla_common::spec::{JobSpec, Output};
use marla_common::text::shown;
use marla_common::{Epoch, Error, IoContext, JobId, Result, fs};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct StoredSpec {
    pub version: u32,
    pub id: JobId,
    pub job: JobSpec,
}

impl StoredSpec {
    pub fn read(dir: &JobDir) -> Result<Option<Self>> {
        let path = dir.spec();
        fs::read_if_present(&path)?.map(|bytes| fs::parse_stored(&path, &bytes, job_dir::VERSION)).transpose()
    }

    pub fn discard_scratch(&self, dir: &JobDir) {
        discard_scratch(dir, &self.job.output, self.id);
    }
}

/// The output is renamed into place, so it is staged on its own filesystem even when the job directory is not.
fn staging_root(dir: &JobDir, output: &Output, id: JobId) -> PathBuf {
    if *dir == JobDir::beside(&output.path) {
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
    /// Named after the epoch. A new master renames it, so an old one that wakes has nothing to commit.
    pub staging: PathBuf,
}

impl Store {
    pub fn new(dir: &JobDir, id: JobId, epoch: Epoch, output: &Output) -> Self {
        let staging = staging_root(dir, output, id).join(format!("staging-{}", epoch.0));
        Self { dir: dir.clone(), id, epoch, output: output.clone(), scratch: dir.scratch(id), staging }
    }

    pub fn claim(&self, contact: &Contact) -> Result<()> {
        let path = self.dir.path();
        path.parent().map_or(Ok(()), std::fs::create_dir_all).doing("write the output", &self.output.path)?;
        make_private_folder(path)?;
        if fs::claim(&self.dir.claim(self.epoch), &fs::to_json(contact))? {
            return Ok(());
        }
        Err(Error::invalid(format!("another marla has just started the job in {}", shown(path)))
            .hint("wait for it, or stop it with marla cancel"))
    }

    /// Makes the directory this job's. `replaced` is the job that it held before, if that is given up.
    pub fn prepare(&self, job: &JobSpec, replaced: Option<&StoredSpec>, sync: bool) -> Result<()> {
        let stored = StoredSpec { version: job_dir::VERSION, id: self.id, job: job.clone() };
        if let Some(replaced) = replaced {
            // First, so that the room it takes is free again.
            replaced.discard_scratch(&self.dir);
            fs::discard(&self.dir.logs());
        }
        fs::replace(&self.dir.spec(), &fs::to_json(&stored), sync)?;
        let root = staging_root(&self.dir, &self.output, self.id);
        [&self.scratch, &root, &self.dir.logs()]
            .into_iter()
            .try_for_each(|path| make_private_folder(path))?;
        match numbered(&root, "staging-").last() {
            Some((_, earlier)) => std::fs::rename(earlier, &self.staging),
            None => std::fs::create_dir(&self.staging),
        }
        .doing("create", &self.staging)
    }

    pub fn publish(&self, contact: &Contact) -> Result<()> {
        fs::replace(&self.dir.contact(), &fs::to_json(contact), false)
    }

    pub fn is_deposed(&self) -> bool {
        matches!(fs::read_if_present(&self.dir.claim(Epoch(self.epoch.0 + 1))), Ok(Some(_)))
    }

    pub fn pulse(&self, beat: u64) {
        let _ = std::fs::write(self.dir.pulse(), format!("{} {beat}\n", self.epoch.0));
    }

    pub fn discard_scratch(&self) {
        discard_scratch(&self.dir, &self.output, self.id);
    }

    /// Says that this master has ended. It needs no room on the disk.
    pub fn release(&self) {
        if !self.is_deposed() {
            fs::discard(&self.dir.contact());
            fs::discard(&self.dir.pulse());
        }
        let _ = std::fs::File::create(self.dir.claim(self.epoch));
    }
}

fn make_private_folder(path: &Path) -> Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).doing("create", path)?;
    let mode = std::fs::metadata(path).doing("read", path)?.permissions().mode();
    if mode & 0o077 != 0 {
        // Some filesystems have no modes to set.
        let _ = std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode & !0o077));
    }
    Ok(())
}
