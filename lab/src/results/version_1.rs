//! Reads results that the first release stored. They have fewer measures, no checksums, and no record of the files that
//! their runs depend on.
//!
//! Everything else in such a folder is stored as it is today. Once its runs are accepted, a record is written for them.

use std::path::Path;

use marla_dependencies::{DependencyRecord, SearchResult};

use super::store::{
    read_report, {Mode, Run},
};
use crate::measures;

/// Adds the cores, the counters and the faults from the run's report, if that is still there.
pub fn with_todays_measures(mut run: Run, reports: &Path) -> Run {
    let is_old = run.mode != Mode::Simulated && run.error.is_none() && run.checksum.is_none();
    if let Some(mut report) = is_old.then(|| read_report(&reports.join(run.report_name())).ok()).flatten() {
        report.faults_fired = report.faults.iter().map(|fault| (fault.fault.clone(), fault.fired)).collect();
        run.measures = measures::of(&report, None).into_iter().chain(run.measures).collect();
    }
    run
}

/// What may have changed since `runs` were made. With no record to compare, only the files' times can tell: an input or
/// a program counts as changed if it was modified after the last of the runs began.
pub fn changes_since(runs: &[&Run], found: &SearchResult) -> Vec<String> {
    let last_started = runs.iter().map(|run| run.started.ceil() as i64).max().unwrap_or(i64::MAX);
    DependencyRecord::changes_since_version_1(&[], &found.inputs_and_programs(), last_started)
}
