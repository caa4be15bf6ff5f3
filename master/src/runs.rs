//! Reads the event logs of a job's runs, for its report.

use std::sync::OnceLock;

use marla_common::{Epoch, Result};
use marla_report::{Fold, Report, Runs, ended_run, runs_before};
use marla_storage::fs;
use marla_storage::job_dir::JobDir;

/// No work rests on an earlier run's log, so one that cannot be read only leaves a gap in the report.
fn earlier_log(dir: &JobDir, epoch: Epoch) -> Option<Vec<u8>> {
    fs::read_if_present(&dir.events(epoch)).ok()?
}

/// The runs of this master's job before its own.
pub struct EarlierRuns {
    dir: JobDir,
    pub epochs: Vec<Epoch>,
    folds: OnceLock<Vec<Fold>>,
}

impl EarlierRuns {
    pub fn new(dir: &JobDir, epochs: Vec<Epoch>) -> Self {
        Self { dir: dir.clone(), epochs, folds: OnceLock::new() }
    }

    /// The first call reads the logs, so the serving thread must not make it.
    pub fn folds(&self) -> &[Fold] {
        let fold_of = |&epoch: &Epoch| ended_run(earlier_log(&self.dir, epoch).as_deref());
        self.folds.get_or_init(|| self.epochs.iter().map(fold_of).collect())
    }
}

/// A job's runs up to some master's, as their logs have them.
pub struct StoredRuns {
    earlier: Vec<Fold>,
    pub latest: Fold,
}

impl StoredRuns {
    pub fn read(dir: &JobDir, epoch: Epoch) -> Result<Self> {
        let Self { latest, .. } = Self::read_latest(dir, epoch)?;
        Ok(Self { earlier: runs_before(epoch, &latest, |epoch| earlier_log(dir, epoch)), latest })
    }

    /// Spares the file server the earlier logs, for a reader that wants only the present state.
    pub fn read_latest(dir: &JobDir, epoch: Epoch) -> Result<Self> {
        let latest = Fold::of_log(&fs::read_if_present(&dir.events(epoch))?.unwrap_or_default())?;
        Ok(Self { earlier: Vec::new(), latest })
    }

    pub fn runs(&self) -> Runs<'_> {
        Runs { earlier: &self.earlier, latest: &self.latest }
    }

    pub fn report(&self) -> Report {
        self.runs().report(0, self.latest.latest())
    }
}
