//! The master's migration from format version 1: its spec, its journal, and its lack of a record of dependencies.
//!
//! A job directory of version 1 becomes one of today when it resumes. Its old journals stay as they are, and a marker in
//! its scratch tells the jobs to go on cutting the input as version 1 did. Their part is in `jobs/src/version_1`.

use std::collections::BTreeSet;
use std::path::Path;

use marla_common::counters::Counters;
use marla_common::stage::Role;
use marla_common::unit_result::{Extent, Piece, UnitResult};
use marla_common::wire::Finished;
use marla_common::{AttemptId, Result, StageIndex, Unit};
use marla_job_traits::Version1Job;
use marla_report::Report;
use marla_storage::fs::{self, BLOCK};
use marla_storage::input::InputFile;
use marla_storage::job_dir::{self, JobDir};
use serde::Deserialize;

use crate::Job;
use crate::conditions::Conditions;
use crate::journal::Entry;
use crate::runs::StoredRuns;
use crate::store::StoredSpec;

/// Fills in what a spec of version 1 lacks, from the `bytes` that it was read from and from the last report.
pub fn complete_spec(stored: &mut StoredSpec, dir: &JobDir, bytes: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Spec {
        job: WithPrograms,
    }
    #[derive(Deserialize)]
    struct WithPrograms {
        programs: Vec<InputFile>,
    }
    if stored.version == 1 {
        stored.programs_of_version_1 = Some(fs::parse_stored::<Spec>(&dir.spec(), bytes, 1)?.job.programs);
        stored.conditions = conditions_of(&StoredRuns::read_latest(dir, dir.last_epoch())?.report());
    }
    Ok(())
}

fn conditions_of(report: &Report) -> Conditions {
    let faults: BTreeSet<_> = report.faults.iter().map(|fault| fault.fault.clone()).collect();
    Conditions {
        ok_exits: BTreeSet::new(),
        is_corrupted: faults.iter().any(|fault| fault.contains(":corrupt")),
        is_verified: report.stages.iter().any(|stage| stage.name == "verify"),
        faults,
    }
}

/// Must come before the spec of a resumed job is written anew, which makes it one of today's version.
pub fn mark_scratch(resumed: &StoredSpec, scratch: &Path, sync: bool) -> Result<()> {
    if resumed.version == 1 {
        fs::make_private_folder(scratch)?;
        fs::replace(&job_dir::version_1_marker(scratch), b"", sync)?;
    }
    Ok(())
}

/// Whether `mark_scratch` has marked the job as begun by version 1.
pub fn began(scratch: &Path) -> bool {
    job_dir::version_1_marker(scratch).exists()
}

/// Why the work that version 1 did for this job cannot be kept, if it cannot.
pub fn mended_fault(job: &Job, old: &StoredSpec, is_finished: bool) -> Option<String> {
    // Under --resume the work would be kept even if the commands have changed.
    let is_same_job =
        job.spec.has_same_commands(&old.job) || job.options.resume && job.spec.kind == old.job.kind;
    let faults = job.version_1_faults.as_ref().filter(|_| old.version == 1 && is_same_job)?;
    let has_begun_output = old.has_begun_output(&job.dir);
    let fault = faults.fault_in(&job.spec, &Version1Job { spec: &old.job, is_finished, has_begun_output })?;
    Some(format!("an earlier marla worked on it, which {fault}"))
}

/// The name of the journal entry that listed finished units.
pub const RESULTS_ENTRY: &[u8] = b"units";

/// Reads such an entry, of a stage with this role.
pub fn results_entry(json: &[u8], role: Role) -> Option<Entry<'static>> {
    #[derive(Deserialize)]
    struct Line {
        units: Units,
    }
    #[derive(Deserialize)]
    struct Units {
        stage: StageIndex,
        basis: u64,
        node: String,
        finished: Vec<OldFinished>,
    }
    #[derive(Deserialize)]
    struct OldFinished {
        unit: Unit,
        piece: [u64; 5],
        bytes: u64,
        seconds: f32,
        #[serde(default)]
        counters: Counters,
    }
    let Units { stage, basis, node, finished } = serde_json::from_slice::<Line>(json).ok()?.units;
    // Each unit named its attempt, but those of one entry always came from the same.
    let attempt = AttemptId(finished.first()?.piece[0]);
    let upgrade =
        |OldFinished { unit, piece: [_, offset, blocks, size, checksum], bytes, seconds, counters }| {
            Finished {
                unit,
                result: result_of([0, offset, blocks, size, checksum].into(), role),
                bytes,
                seconds,
                counters,
                ..Finished::default()
            }
        };
    let finished: Vec<_> = finished.into_iter().map(upgrade).collect();
    Some(Entry::Results { stage, inputs_hash: basis, node: node.into(), attempt, finished: finished.into() })
}

/// Version 1 stored every result in the fields of a piece. One with a checksum but no blocks was written in place. If
/// it also had a size it was assembled, and its offset held its part and, in the low bits, its first block there.
fn result_of(piece: Piece, role: Role) -> UnitResult {
    const BLOCK_BITS: u32 = 36;
    let Piece { index_offset, blocks, size, checksum, .. } = piece;
    if role == Role::Check {
        UnitResult::Checked { checksum }
    } else if blocks > 0 || checksum == 0 {
        UnitResult::Piece(piece)
    } else {
        let (part, start) =
            ((index_offset >> BLOCK_BITS) as u32, (index_offset & ((1 << BLOCK_BITS) - 1)) * BLOCK);
        UnitResult::InPlace { checksum, extent: (size > 0).then_some(Extent { part, start, size }) }
    }
}
