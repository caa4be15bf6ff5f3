//! The key `model.fit`. Runs that several settings name are read and fitted only once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use marla_common::Result;
use marla_common::text::{counted, shown};

use super::keys::{self, Keys};
use crate::fit::{Fit, FittedRuns, Fitting, Site};

const KEY: &str = "model.fit";

struct Source {
    runs: FittedRuns,
    /// By the job of the runs.
    fits: BTreeMap<String, Arc<Fit>>,
}

/// By the paths that the key names, and the text of the cluster file in which their nodes are looked up.
#[derive(Default)]
pub struct Fits(BTreeMap<(Vec<PathBuf>, Option<String>), Source>);

pub fn take_paths(keys: &mut Keys, folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(keys.take(KEY, keys::texts)?.unwrap_or_default().iter().map(|path| folder.join(path)).collect())
}

impl Fits {
    /// Returns what a setting of `job` takes from the runs at `paths`, and the checksum of their reports.
    pub fn fitting(
        &mut self,
        keys: &Keys,
        paths: Vec<PathBuf>,
        site: Site,
        job: &str,
    ) -> Result<(Fitting, u64)> {
        let key = (paths, site.cluster.map(|cluster| cluster.file.text().to_owned()));
        let source = match self.0.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let runs = site.read(&new.key().0).map_err(|error| keys.blame(KEY, error))?;
                new.insert(Source { runs, fits: BTreeMap::new() })
            }
        };
        // If none of the runs is of this job, those of the first one's stand in.
        let runs = &source.runs.runs;
        let fitted_job = &runs.iter().find(|run| run.job == job).unwrap_or(&runs[0]).job;
        let fit = source.fits.entry(fitted_job.clone()).or_insert_with(|| {
            Arc::new(Fit::of(&runs.iter().filter(|run| run.job == *fitted_job).collect::<Vec<_>>()))
        });
        let is_given = |name: &str| keys.all.contains_key(&format!("model.{name}"));
        // A report does not say how large its matrices were, and their size changes the time for a byte.
        let varies_matrices = keys.all.iter().any(|(key, entry)| key.starts_with("matrix-") && entry.varies);
        let fitting = Fitting {
            fit: fit.clone(),
            local_cores: site.cluster.is_none().then_some(site.local_cores),
            sets_rate: !is_given("rate") && !is_given("unit-cost"),
            sets_reduce_effort: !is_given("reduce-effort"),
            sets_closing: !is_given("closing"),
            gives_interval: fitted_job == job
                && !varies_matrices
                && !["rate", "unit-cost", "task-cost", "stage-cost", "reduce-effort", "closing", "shuffle"]
                    .into_iter()
                    .any(is_given),
        };
        Ok((fitting, source.runs.checksum))
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for ((paths, _), Source { runs, fits }) in &self.0 {
            let names = paths.iter().map(|path| shown(path).to_string()).collect::<Vec<_>>().join(", ");
            for (job, fit) in fits {
                let count = counted(fit.runs as u64, "run");
                notes.push(format!("fitted to {names} ({count} of {job}): {}", fit.model.describe()));
            }
            if runs.passed_over > 0 {
                let count = counted(runs.passed_over as u64, "run");
                notes.push(format!("the fit leaves out {count} with faults, a failure or other nodes"));
            }
        }
        notes
    }
}
