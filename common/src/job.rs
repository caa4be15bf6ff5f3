//! What a job implements: `Plan` for the master, `Execute` for the workers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::job_dir::JobDir;
use crate::options::RunOptions;
use crate::piece::{AttemptFile, Piece, PieceWriter, Pieces};
use crate::placement::LocalCopies;
use crate::ranks::Ranked;
use crate::spec::{JobSpec, from_value, to_value};
use crate::text::OsText;
use crate::{AttemptId, Error, Result, StageIndex, TaskId, Unit, fs};

/// Group, then name, then amount.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

pub fn count(counters: &mut Counters, group: &str, name: &str, amount: i64) {
    let total = counters.entry(group.to_owned()).or_default().entry(name.to_owned()).or_default();
    *total = total.saturating_add(amount);
}

pub fn add_counters(counters: &mut Counters, more: &Counters) {
    for (group, names) in more {
        names.iter().for_each(|(name, &amount)| count(counters, group, name, amount));
    }
}

/// The name of the stage that does a job's main work.
pub const MAP: &str = "map";
pub const VERIFY: &str = "verify";

/// What a stage's units ask of the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Even,
    /// Units are few and unequal, and numbered from the largest: the fastest nodes get the first.
    LargestFirst,
    /// Each unit checks the same unit of the stage before, on another node, and reports that piece's checksum.
    Check,
    /// Each unit runs on the one node that `Plan::pin` names.
    Pinned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub units: u64,
    pub bytes: u64,
    pub role: Role,
    /// The earlier stage whose pieces this one reads.
    pub reads: Option<StageIndex>,
    /// A digest of all else that its results depend on. Units finished on another basis are not kept.
    pub basis: u64,
    /// Whether `--keep-going` may leave units out.
    pub may_skip: bool,
    /// Whatever else the job's workers need.
    pub detail: Value,
}

impl Stage {
    pub fn new(name: &str, units: u64, bytes: u64) -> Self {
        Self { name: name.to_owned(), units, bytes, ..Self::default() }
    }

    #[must_use]
    pub fn reading(self, pieces: &Pieces) -> Self {
        Self { reads: Some(pieces.stage()), basis: crate::piece::digest(pieces.all()), ..self }
    }

    #[must_use]
    pub fn with_detail(self, detail: &impl Serialize) -> Self {
        Self { detail: to_value(detail), ..self }
    }

    pub fn detail<T: DeserializeOwned>(&self) -> Result<T> {
        from_value(&self.detail)
    }
}

pub enum Step {
    Run(Stage),
    /// The output is complete under this name in the staging folder.
    Commit(String),
}

/// A usable node, as a plan sees it.
#[derive(Clone, Debug)]
pub struct PlannedNode {
    pub name: String,
    pub rack: String,
    pub ranked: Ranked,
}

pub struct PlanContext {
    /// The pieces of every stage so far.
    pub finished: Vec<Arc<Pieces>>,
    /// A folder on the output's filesystem, which keeps its content across resumes.
    pub staging: PathBuf,
    pub scratch: PathBuf,
    pub options: RunOptions,
    /// Empty unless the plan `needs_nodes`.
    pub nodes: Vec<PlannedNode>,
    /// Whether some unit may have had two writers at once, or may have one still.
    pub had_stragglers: bool,
    /// Whether nodes with different instruction sets may have worked on the job.
    pub mixed_kernels: bool,
}

/// A job as the master sees it. Its methods may read and write files; they never run on the serving thread.
pub trait Plan: Send + Sync {
    /// What follows the finished stages. Asked again whenever one of their pieces was redone.
    /// An `ErrorKind::Damaged` sends the pieces that it names back to be redone.
    fn next(&self, context: &PlanContext) -> Result<Step>;

    /// Whether a piece from the journal, for the stage that `next` just gave, is still as it was written.
    fn is_sound(&self, context: &PlanContext, stage: &Stage, unit: Unit, journalled: &Pieces) -> bool;

    /// Names a unit in messages: its file and byte range, or its item.
    fn describe(&self, stage: &Stage, unit: Unit) -> String;

    /// The input, by its place in the spec, and the offset that a unit mostly reads from.
    fn source(&self, _stage: &Stage, _unit: Unit) -> Option<(usize, u64)> {
        None
    }

    /// The node that a unit of a `Role::Pinned` stage must run on.
    fn pin(&self, _stage: &Stage, _unit: Unit) -> Option<String> {
        None
    }

    /// Whether planning must wait for the workers to arrive.
    fn needs_nodes(&self) -> bool {
        false
    }
}

/// All that a worker needs to run a stage. The master writes each one once, under a new name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub job: JobSpec,
    pub options: RunOptions,
    pub stage: Stage,
    pub staging: OsText,
}

impl Manifest {
    /// A line of JSON, then the pieces that the stage reads.
    pub fn write(&self, path: &Path, reads: &[Piece]) -> Result<()> {
        let mut bytes = serde_json::to_vec(self).expect("marla's stored types have string keys");
        bytes.push(b'\n');
        bytes.extend_from_slice(bytemuck::cast_slice(reads));
        fs::replace(path, &bytes, false)
    }

    pub fn read(path: &Path) -> Result<(Self, Vec<Piece>)> {
        let bytes = fs::read_expected(path)?;
        let damaged = || Error::failed(format!("{} is damaged", path.display()));
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?;
        let manifest = serde_json::from_slice(&bytes[..end]).map_err(|_| damaged())?;
        Ok((manifest, bytemuck::pod_collect_to_vec(&bytes[end + 1..])))
    }
}

/// A stage as one worker is about to run it.
pub struct StageContext {
    pub manifest: Manifest,
    /// The pieces that the stage reads, if it reads any.
    pub reads: Option<Arc<Pieces>>,
    pub job_dir: JobDir,
    pub scratch: PathBuf,
    pub node: String,
    /// How many units this worker runs at once.
    pub slots: u32,
    pub copies: Option<Arc<LocalCopies>>,
    /// Whether writes must be flushed before they are reported.
    pub flushes: bool,
}

impl StageContext {
    pub fn reads(&self) -> Result<Arc<Pieces>> {
        self.reads.clone().ok_or_else(|| Error::failed("the stage's manifest lists no pieces"))
    }
}

/// What a running unit may ask of its worker.
pub trait Control: Sync {
    fn is_cancelled(&self) -> bool;

    /// Waits until the worker's lease is sure to hold. Called between computing and writing in place.
    fn await_lease(&self) -> Result<()>;
}

pub struct UnitContext<'a> {
    pub unit: Unit,
    pub task: TaskId,
    pub attempt: AttemptId,
    /// How often the task's units have failed before.
    pub earlier_failures: u32,
    pub file: &'a AttemptFile,
    pub control: &'a dyn Control,
    /// Whether the `corrupt` fault is on.
    pub corrupts: bool,
}

impl<'a> UnitContext<'a> {
    pub fn writer(&self) -> PieceWriter<'a> {
        PieceWriter::new(self.file, self.corrupts)
    }

    pub fn ensure_wanted(&self) -> Result<()> {
        if self.control.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }
}

#[derive(Debug, Default)]
pub struct Produced {
    pub piece: Piece,
    /// The size of the work, for rates and reports.
    pub bytes: u64,
    pub counters: Counters,
}

impl Produced {
    pub fn new(piece: Piece, bytes: u64) -> Self {
        Self { piece, bytes, counters: Counters::new() }
    }
}

/// One stage of a job as a worker sees it. All of the worker's cores call it at once.
pub trait Execute: Send + Sync {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced>;

    /// Makes what was written in place visible to other nodes.
    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

/// Finds the job that a manifest names, and readies its stage.
pub type Executors = Arc<dyn Fn(StageContext) -> Result<Box<dyn Execute>> + Send + Sync>;
