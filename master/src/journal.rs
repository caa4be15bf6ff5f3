//! The journal: what a later master may take over. Each epoch appends to a file of its own.
//!
//! A line is a checksum, a space and one entry in JSON. It stands alone, so damage costs only the lines it touches.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};

use marla_common::text::shown;
use marla_common::wire::Finished;
use marla_common::{Epoch, Error, IoContext, JobId, Result, StageIndex, Unit, checksum};
use marla_scheduler::{Deaths, Strikes};
use marla_storage::job_dir::numbered;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry<'a> {
    Version(u32),
    /// A later entry for a unit replaces an earlier one: it was redone.
    Units {
        stage: StageIndex,
        #[serde(rename = "basis")]
        inputs_hash: u64,
        node: Cow<'a, str>,
        finished: Cow<'a, [Finished]>,
    },
    /// A later entry for a node replaces an earlier one: it may have returned from the blacklist.
    Strikes {
        node: Cow<'a, str>,
        strikes: u32,
        #[serde(default)]
        caught: bool,
    },
    /// How many workers were lost while they ran this unit, and how many of those ran nothing else.
    Deaths {
        stage: StageIndex,
        #[serde(rename = "basis")]
        inputs_hash: u64,
        unit: Unit,
        all: u32,
        alone: u32,
    },
    /// An injected fault that fires once per job.
    Spent(Cow<'a, str>),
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

/// Visits the sound entries of these epochs, in order, until `visit` returns false.
/// Only lines that `wanted` picks by their text are parsed.
fn replay(
    scratch: &Path,
    job: JobId,
    epochs: impl RangeBounds<Epoch>,
    wanted: impl Fn(&[u8]) -> bool,
    mut visit: impl FnMut(Entry<'static>) -> bool,
) -> Result<()> {
    for (_, path) in numbered(scratch, "journal-").into_iter().filter(|(epoch, _)| epochs.contains(epoch)) {
        for line in std::io::BufReader::new(std::fs::File::open(&path).doing("read", &path)?).split(b'\n') {
            let line = line.doing("read", &path)?;
            let json =
                sound_json(job, &line).filter(|json| json.starts_with(br#"{"version""#) || wanted(json));
            match json.and_then(|json| serde_json::from_slice(json).ok()) {
                Some(Entry::Version(version)) if version > VERSION => {
                    return Err(Error::later_format(shown(&path), version, VERSION)
                        .hint("use the marla that wrote it, or start over with --fresh"));
                }
                Some(Entry::Version(_)) | None => {}
                Some(entry) => {
                    if !visit(entry) {
                        return Ok(());
                    }
                }
            }
        }
    }
    Ok(())
}

fn is_units(json: &[u8]) -> bool {
    json.starts_with(br#"{"units""#)
}

pub fn has_finished_units(scratch: &Path, job: JobId) -> Result<bool> {
    let mut found = false;
    replay(scratch, job, .., is_units, |_| {
        found = true;
        false
    })?;
    Ok(found)
}

/// Visits what earlier masters' nodes finished of one stage, as planned on one inputs_hash.
pub fn replay_stage(
    scratch: &Path,
    (job, epoch): (JobId, Epoch),
    (stage, inputs_hash): (StageIndex, u64),
    mut visit: impl FnMut(&str, Finished),
) -> Result<()> {
    let start = format!(r#"{{"units":{{"stage":{},"basis":{inputs_hash},"#, stage.0);
    replay(
        scratch,
        job,
        ..epoch,
        |json| json.starts_with(start.as_bytes()),
        |entry| {
            if let Entry::Units { node, finished, .. } = entry {
                finished.into_owned().into_iter().for_each(|done| visit(&node, done));
            }
            true
        },
    )
}

/// Visits what was finished of the first stage in the epochs after `after`.
pub fn replay_first_stage(
    scratch: &Path,
    job: JobId,
    after: Epoch,
    mut visit: impl FnMut(Finished),
) -> Result<()> {
    let is_wanted = |json: &[u8]| json.starts_with(br#"{"units":{"stage":0,"#);
    replay(scratch, job, (Bound::Excluded(after), Bound::Unbounded), is_wanted, |entry| {
        if let Entry::Units { finished, .. } = entry {
            finished.into_owned().into_iter().for_each(&mut visit);
        }
        true
    })
}

/// What a job remembers besides its units.
#[derive(Default)]
pub struct Memory {
    pub strikes: BTreeMap<String, Strikes>,
    /// By stage and inputs_hash.
    pub deaths: BTreeMap<(StageIndex, u64), BTreeMap<Unit, Deaths>>,
    pub spent_faults: BTreeSet<String>,
}

pub fn recall(scratch: &Path, job: JobId) -> Result<Memory> {
    let mut memory = Memory::default();
    replay(
        scratch,
        job,
        ..,
        |json| !is_units(json),
        |entry| {
            match entry {
                Entry::Strikes { node, strikes, caught } => {
                    memory.strikes.insert(node.into_owned(), Strikes { count: strikes, was_caught: caught });
                }
                Entry::Deaths { stage, inputs_hash, unit, all, alone } => {
                    memory
                        .deaths
                        .entry((stage, inputs_hash))
                        .or_default()
                        .insert(unit, Deaths { all, alone });
                }
                Entry::Spent(fault) => drop(memory.spent_faults.insert(fault.into_owned())),
                Entry::Version(_) | Entry::Units { .. } => {}
            }
            true
        },
    )?;
    Ok(memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: JobId = JobId(7);

    fn finished(unit: u64) -> Finished {
        Finished { unit, piece: [1, 2, 3, 4, unit * 1000].into(), ..Finished::default() }
    }

    fn units_line(job: JobId, inputs_hash: u64, unit: u64) -> Vec<u8> {
        line(
            job,
            &Entry::Units {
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
        replay_stage(scratch.path(), (JOB, Epoch(2)), (StageIndex(0), 5), |_, done| all.push(done))
            .map(|()| all)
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
    fn lines_of_another_job_or_basis_are_not_used() {
        let journal = [units_line(JobId(8), 5, 0), units_line(JOB, 55, 1), units_line(JOB, 5, 2)].concat();
        assert_eq!(replayed(&journal).unwrap(), [finished(2)]);
    }

    #[test]
    fn a_later_version_is_refused() {
        assert!(
            replayed(&line(JOB, &Entry::Version(VERSION + 1))).unwrap_err().message.contains("version 2")
        );
    }
}
