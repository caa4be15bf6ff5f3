//! Reads results that the first release stored. They have no record of the files that their runs depend on.
//!
//! Everything else in such a folder is stored as it is today. Once its runs are accepted, a record is written for them.

use marla_dependencies::{DependencyRecord, SearchResult};

use super::store::Run;

/// What may have changed since `runs` were made. With no record to compare, only the files' times can tell: an input or
/// a program counts as changed if it was modified after the last of the runs began.
pub fn changes_since(runs: &[&Run], found: &SearchResult) -> Vec<String> {
    let last_started = runs.iter().map(|run| run.started.ceil() as i64).max().unwrap_or(i64::MAX);
    DependencyRecord::changes_since_version_1(&[], &found.inputs_and_programs(), last_started)
}
