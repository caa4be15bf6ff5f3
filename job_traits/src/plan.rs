//! A job as the master sees it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use marla_common::item_files::ItemFile;
use marla_common::options::RunOptions;
use marla_common::piece::Piece;
use marla_common::ranks::PlannedNode;
use marla_common::stage::Stage;
use marla_common::{Result, Unit};
use marla_storage::piece::Pieces;
use marla_storage::spec::JobSpec;

pub enum Step {
    Run(Stage),
    /// The output is complete under this name in the staging folder.
    Commit(String),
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

/// The same command's job, as format version 1 left it.
pub struct FirstRelease<'a> {
    pub spec: &'a JobSpec,
    pub is_finished: bool,
    pub has_begun_output: bool,
}

/// Its methods may read and write files; they never run on the serving thread.
pub trait Plan: Send + Sync {
    /// What follows the finished stages. Asked again whenever one of their pieces was redone.
    /// An `ErrorKind::Damaged` sends the pieces that it names back to be redone.
    fn next(&self, context: &PlanContext) -> Result<Step>;

    /// Whether a piece from the journal, for the stage that `next` just gave, is still as it was written.
    fn is_sound(&self, context: &PlanContext, stage: &Stage, unit: Unit, journalled: &Pieces) -> bool;

    /// Whether `output` has the bytes that a unit wrote into it, given the unit's piece from the last stage.
    fn is_in_output(&self, _output: &Path, _unit: Unit, _piece: Piece) -> bool {
        false
    }

    /// What the user should know of the inputs before the job starts.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }

    /// Refuses to do any work on a guess. A job that has already finished is not asked.
    fn ensure_no_doubt(&self) -> Result<()> {
        Ok(())
    }

    /// Why that job's work cannot be kept: the fault, since mended, that may have spoiled it. A finished job is not
    /// run again on mere doubt.
    fn fault_of(&self, _old: &FirstRelease<'_>) -> Option<String> {
        None
    }

    /// How many units the first stage has, if they are items that may name files of their own.
    fn item_count(&self) -> Option<u64> {
        None
    }

    fn item_files(&self, _item: Unit) -> Vec<ItemFile> {
        Vec::new()
    }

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
