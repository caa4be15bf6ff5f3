//! The journal: what a later master may take over. Each epoch appends to a file of its own.
//!
//! A line is a checksum, a space and one entry in JSON. It stands alone, so damage costs only the lines it touches.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::{ControlFlow, RangeBounds};
use std::path::{Path, PathBuf};

use marla_common::stage::{Role, Stage};
use marla_common::text::shown;
use marla_common::wire::Finished;
use marla_common::{AttemptId, Epoch, Error, IoContext, JobId, Result, StageIndex, Unit, checksum};
use marla_scheduler::{Deaths, Strikes};
use marla_storage::fs;
use marla_storage::job_dir::numbered;
use serde::{Deserialize, Serialize};

use crate::version_1;

pub const VERSION: u32 = 2;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry<'a> {
    Version(u32),
    /// A later entry for a unit replaces an earlier one, since the unit was redone.
    Results {
        stage: StageIndex,
        inputs_hash: u64,
        node: Cow<'a, str>,
        attempt: AttemptId,
        finished: Cow<'a, [Finished]>,
    },
    /// The pieces of all that the stage has finished up to here are about to be deleted.
    Released {
        stage: StageIndex,
        inputs_hash: u64,
    },
    /// A later entry for a node replaces an earlier one, since the node may have returned from the blacklist.
    Strikes {
        node: Cow<'a, str>,
        strikes: u32,
        #[serde(default)]
        caught: bool,
    },
    /// How many workers were lost while they ran this unit, and how many of those ran nothing else.
    Deaths {
        stage: StageIndex,
        inputs_hash: u64,
        unit: Unit,
        all: u32,
        alone: u32,
    },
    /// An injected fault that fires only once in a job has done so.
    #[serde(rename = "spent")]
    FaultFired(Cow<'a, str>),
}

pub fn path(scratch: &Path, epoch: Epoch) -> PathBuf {
    scratch.join(format!("journal-{}", epoch.0))
}

/// The checksum is seeded with the job's id, so another job's line never passes.
pub fn line(job: JobId, entry: &Entry<'_>) -> Vec<u8> {
    let json = serde_json::to_vec(entry).expect("marla's stored types have string keys");
    [format!("{:016x} ", checksum(job.0, &json)).as_bytes(), &json, b"\n"].concat()
}

fn sound_json(job: JobId, line: &[u8]) -> Option<&[u8]> {
    let (sum, json) = line.split_at_checked(17)?;
    (sum == format!("{:016x} ", checksum(job.0, json)).as_bytes()).then_some(json)
}

/// Which entries a reader wants. It is told from the start of a line, since parsing every line of a large journal for
/// every stage would take too long.
enum Wanted {
    /// The `Results` of any stage.
    AllResults,
    /// The `Results` and `Released` of one stage, which has this role.
    OfStage(StageIndex, Role),
    Others,
}

impl Wanted {
    fn parse(&self, json: &[u8]) -> Option<Entry<'static>> {
        let name_end = json.iter().position(|&byte| byte == b':')?;
        let (name, rest) = (json.get(2..name_end.checked_sub(1)?)?, &json[name_end + 1..]);
        let is_results = name == b"results" || name == version_1::RESULTS_ENTRY;
        let (is_wanted, role) = match *self {
            Self::AllResults => (is_results, Role::Even),
            Self::OfStage(stage, role) => {
                let is_of_stage = || rest.starts_with(format!(r#"{{"stage":{},"#, stage.0).as_bytes());
                ((is_results || name == b"released") && is_of_stage(), role)
            }
            Self::Others => (!is_results, Role::Even),
        };
        match name {
            _ if !is_wanted && name != b"version" => None,
            version_1::RESULTS_ENTRY => version_1::results_entry(json, role),
            _ => serde_json::from_slice(json).ok(),
        }
    }
}

/// Journals run to many megabytes, and each read may be a request to the file server.
const READ_BYTES: usize = 256 << 10;

/// Visits the wanted entries of one file, in order, and passes over damaged lines.
fn replay_file(
    (path, job): (&Path, JobId),
    wanted: &Wanted,
    visit: &mut impl FnMut(Entry<'static>) -> ControlFlow<()>,
) -> Result<ControlFlow<()>> {
    for line in BufReader::with_capacity(READ_BYTES, File::open(path).doing("read", path)?).split(b'\n') {
        match sound_json(job, &line.doing("read", path)?).and_then(|json| wanted.parse(json)) {
            Some(Entry::Version(version)) if version > VERSION => {
                return Err(Error::later_format(shown(path), version, VERSION)
                    .hint("use the marla that wrote it, or start over with --fresh"));
            }
            Some(Entry::Version(_)) | None => {}
            Some(entry) => {
                if visit(entry).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// The masters that the job has had. Each made a journal before its first event.
pub fn epochs(scratch: &Path) -> Vec<Epoch> {
    numbered(scratch, "journal-").into_iter().map(|(epoch, _)| epoch).collect()
}

/// Like `replay_file`, for the journals of these epochs.
fn replay(
    (scratch, job): (&Path, JobId),
    epochs: impl RangeBounds<Epoch>,
    wanted: Wanted,
    mut visit: impl FnMut(Entry<'static>) -> ControlFlow<()>,
) -> Result<ControlFlow<()>> {
    for (_, path) in numbered(scratch, "journal-").into_iter().filter(|(epoch, _)| epochs.contains(epoch)) {
        if replay_file((&path, job), &wanted, &mut visit)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn replay_all(
    journals: (&Path, JobId),
    epochs: impl RangeBounds<Epoch>,
    wanted: Wanted,
    mut visit: impl FnMut(Entry<'static>),
) -> Result<()> {
    let visit = |entry| {
        visit(entry);
        ControlFlow::Continue(())
    };
    replay(journals, epochs, wanted, visit).map(drop)
}

pub fn has_finished_units(scratch: &Path, job: JobId) -> Result<bool> {
    Ok(replay((scratch, job), .., Wanted::AllResults, |_| ControlFlow::Break(()))?.is_break())
}

/// Visits the `Results` and `Released` entries that masters before `epoch` wrote for a stage with the same inputs.
pub fn replay_stage(
    scratch: &Path,
    (job, epoch): (JobId, Epoch),
    (index, stage): (StageIndex, &Stage),
    mut visit: impl FnMut(Entry<'static>),
) -> Result<()> {
    replay_all((scratch, job), ..epoch, Wanted::OfStage(index, stage.role), |entry| match entry {
        Entry::Results { inputs_hash, .. } | Entry::Released { inputs_hash, .. }
            if inputs_hash == stage.inputs_hash =>
        {
            visit(entry)
        }
        _ => {}
    })
}

/// Visits the entries of one stage in these epochs, whatever its inputs were.
pub fn replay_results(
    scratch: &Path,
    job: JobId,
    stage: StageIndex,
    epochs: impl RangeBounds<Epoch>,
    visit: impl FnMut(Entry<'static>),
) -> Result<()> {
    replay_all((scratch, job), epochs, Wanted::OfStage(stage, Role::Even), visit)
}

/// Joins all the journals into one file, which outlives the scratch.
pub fn save_copy(scratch: &Path, copy: &Path, sync: bool) -> Result<()> {
    let mut joined: Box<dyn Read> = Box::new(std::io::empty());
    for (_, path) in numbered(scratch, "journal-") {
        // A crash may have cut the last line short.
        joined = Box::new(joined.chain(File::open(&path).doing("read", &path)?).chain(&b"\n"[..]));
    }
    fs::replace_with(copy, BufReader::with_capacity(READ_BYTES, joined), sync)
}

/// Like `replay_results`, for such a copy, which need not exist.
pub fn replay_copy(
    copy: &Path,
    job: JobId,
    stage: StageIndex,
    mut visit: impl FnMut(Entry<'static>),
) -> Result<()> {
    if !fs::refreshed(copy).exists() {
        return Ok(());
    }
    let mut visit = |entry| {
        visit(entry);
        ControlFlow::Continue(())
    };
    replay_file((copy, job), &Wanted::OfStage(stage, Role::Even), &mut visit).map(drop)
}

/// What a job remembers from its earlier masters, besides its results.
#[derive(Default)]
pub struct Memory {
    pub strikes: BTreeMap<String, Strikes>,
    /// By stage and the hash of its inputs.
    pub deaths: BTreeMap<(StageIndex, u64), BTreeMap<Unit, Deaths>>,
    /// The injected faults that fire only once, and have.
    pub spent_faults: BTreeSet<String>,
    /// How often each `--fault` has fired. This comes from the event log, which a fault of storage cannot stop.
    pub faults_fired: BTreeMap<String, u64>,
}

pub fn recall(scratch: &Path, job: JobId) -> Result<Memory> {
    let mut memory = Memory::default();
    replay_all((scratch, job), .., Wanted::Others, |entry| match entry {
        Entry::Strikes { node, strikes, caught } => {
            memory.strikes.insert(node.into_owned(), Strikes { count: strikes, was_caught: caught });
        }
        Entry::Deaths { stage, inputs_hash, unit, all, alone } => {
            memory.deaths.entry((stage, inputs_hash)).or_default().insert(unit, Deaths { all, alone });
        }
        Entry::FaultFired(fault) => drop(memory.spent_faults.insert(fault.into_owned())),
        Entry::Version(_) | Entry::Results { .. } | Entry::Released { .. } => {}
    })?;
    Ok(memory)
}

#[cfg(test)]
mod tests {
    use marla_common::unit_result::UnitResult;

    use super::*;

    const JOB: JobId = JobId(7);

    fn finished(unit: u64) -> Finished {
        Finished { unit, result: UnitResult::Piece([1, 2, 3, 4, unit * 1000].into()), ..Finished::default() }
    }

    fn units_line(job: JobId, inputs_hash: u64, unit: u64) -> Vec<u8> {
        line(
            job,
            &Entry::Results {
                attempt: AttemptId(1),
                stage: StageIndex(0),
                inputs_hash,
                node: "w0".into(),
                finished: vec![finished(unit)].into(),
            },
        )
    }

    fn replayed(journal: &[u8]) -> Result<Vec<Finished>> {
        let scratch = tempfile::tempdir().unwrap();
        std::fs::write(path(scratch.path(), Epoch(1)), journal).unwrap();
        let mut all = Vec::new();
        let stage = Stage { inputs_hash: 5, ..Stage::default() };
        replay_stage(scratch.path(), (JOB, Epoch(2)), (StageIndex(0), &stage), |entry| {
            let Entry::Results { finished, .. } = entry else { panic!("{entry:?}") };
            all.extend(finished.into_owned());
        })?;
        Ok(all)
    }

    #[test]
    fn a_cut_or_damage_at_any_byte_loses_only_nearby_lines_and_invents_nothing() {
        let lines: Vec<_> = (0..4).map(|unit| units_line(JOB, 5, unit)).collect();
        let journal = lines.concat();
        for place in 0..journal.len() {
            let whole_lines = journal[..=place].iter().filter(|&&byte| byte == b'\n').count() as u64;
            assert_eq!(
                replayed(&journal[..place]).unwrap(),
                (0..whole_lines).map(finished).collect::<Vec<_>>()
            );
            let mut damaged = journal.clone();
            damaged[place] ^= 1;
            let kept = replayed(&damaged).unwrap();
            assert!((2..4).contains(&kept.len()), "byte {place}");
            assert!(kept.iter().all(|done| *done == finished(done.unit)), "byte {place}");
        }
    }

    #[test]
    fn lines_of_another_job_or_other_inputs_are_not_used() {
        let journal = [units_line(JobId(8), 5, 0), units_line(JOB, 55, 1), units_line(JOB, 5, 2)].concat();
        assert_eq!(replayed(&journal).unwrap(), [finished(2)]);
    }

    #[test]
    fn a_later_version_is_refused() {
        assert!(
            replayed(&line(JOB, &Entry::Version(VERSION + 1))).unwrap_err().message.contains("version 3")
        );
    }
}
