//! A job as the master sees it: which stage comes next, and what can be said about a stage's units.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use marla_common::options::RunOptions;
use marla_common::ranks::PlannedNode;
use marla_common::stage::{Foreseen, Growth, Stage};
use marla_common::unit_result::UnitResult;
use marla_common::{Epoch, JobId, Result, StageIndex, Unit};
use marla_storage::piece::Pieces;

use crate::History;

/// What follows the stages that have finished.
pub enum Step<Detail, End = Staged> {
    /// A stage, with what its workers need to know about it.
    Run(Stage, Detail),
    /// Frees the pieces of a finished stage, because later stages have used them up. The master journals that and then
    /// asks again. Should the pieces be needed after all, their units are redone, and nobody is blamed.
    Release(StageIndex),
    Done(End),
}

/// The output is complete, under this name in the staging folder.
pub struct Staged(pub String);

#[derive(Clone)]
pub struct PlanContext {
    /// The results of every stage so far.
    pub finished: Vec<Arc<Pieces>>,
    /// Those of them that have been released.
    pub released: Vec<StageIndex>,
    /// A folder on the output's filesystem, which keeps its content across resumes.
    pub staging: PathBuf,
    pub scratch: PathBuf,
    pub options: RunOptions,
    pub job: JobId,
    /// This master's. A result whose attempt has an earlier epoch was taken from the journal.
    pub epoch: Epoch,
    /// Empty unless the job's kind supports `planning_by_nodes`.
    pub nodes: Vec<PlannedNode>,
    /// Whether some unit may have had two writers at once, or may have one still.
    pub had_stragglers: bool,
    /// Whether some unit may have been started more than once, be it one time after the other.
    pub had_repeats: bool,
    /// Whether earlier masters have worked on the job.
    pub resumed: bool,
    /// Whether the first of them wrote format version 1. The journal then counts in the units of that version.
    pub began_in_version_1: bool,
    /// Set if the job began as an update of an earlier one. See `Updates`.
    pub history: Option<Arc<History>>,
}

impl PlanContext {
    pub fn is_released(&self, stage: &Pieces) -> bool {
        self.released.contains(&stage.stage())
    }
}

pub trait Plan: Send + Sync + 'static {
    /// The `JobKind::Stage` of its job.
    type Stage: Send + Sync + 'static;
    /// `Staged`, if the plan makes the output itself. A plan that ends with something else needs a wrapper that does.
    type End;

    /// Asked after each stage, and again from there on whenever a unit of a finished stage was redone. It may read and
    /// write files. If it returns `ErrorKind::Damaged`, the units that the error names are redone.
    fn next(&self, context: &PlanContext) -> Result<Step<Self::Stage, Self::End>>;

    /// All the stages that `next` is expected to give, for users to see from the start. A job that repeats some of them
    /// lists those once. A job with one stage need not list it.
    fn outline(&self, _context: &PlanContext) -> Vec<Foreseen> {
        Vec::new()
    }

    /// On resume: whether a result from the journal is still as it was written. It may read files.
    ///
    /// The default suits pieces, of which only the index is checked now, since their readers check the blocks. A job
    /// that writes in place must look at those bytes itself. The master judges the results of checks on its own.
    fn is_sound(
        &self,
        _context: &PlanContext,
        _stage: &Self::Stage,
        unit: Unit,
        journalled: &Pieces,
    ) -> bool {
        journalled.has_sound_index(unit)
    }

    /// Whether the committed `output` still has the bytes that this unit of the last stage wrote into it.
    fn is_in_output(&self, _output: &Path, _unit: Unit, _result: UnitResult) -> bool {
        false
    }

    /// Names a unit in messages: its file and byte range, or its item. Like the methods below, it must not wait for a file.
    fn describe(&self, stage: &Self::Stage, unit: Unit) -> String;

    /// Where the unit reads, each as an input's place in the spec and an offset, starting with the one that it reads most
    /// of. With `--placement`, it is offered to the nodes that hold the first of these that is placed.
    fn sources(&self, _stage: &Self::Stage, _unit: Unit) -> Vec<(usize, u64)> {
        Vec::new()
    }

    /// The node that a unit of a `Role::Pinned` stage must run on.
    fn pin(&self, _stage: &Self::Stage, _unit: Unit) -> Option<String> {
        None
    }

    /// How large an open stage is by now. Workers are not told of the growth, so they must be able to run a new unit
    /// from its number, with the help of a file in scratch if need be.
    fn growth(&self, _stage: &Self::Stage) -> Option<Growth> {
        None
    }
}
