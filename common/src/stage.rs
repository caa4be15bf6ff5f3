//! A stage: a set of units that may run in any order, as its job describes it to the master and the scheduler.

use serde::{Deserialize, Serialize};

use crate::StageIndex;
use crate::stripes::Stripes;

/// What reports call the two stages of MapReduce. A name is for people and plots: no decision about a job rests on it.
pub const MAP: &str = "map";
pub const REDUCE: &str = "reduce";
/// And the stage that joins pieces into the output.
pub const ASSEMBLE: &str = "assemble";

/// What a stage's units ask of the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Units are about equally long, and any node will do.
    #[default]
    Even,
    /// Units are few and unequal, and are numbered from the largest down. The fastest nodes get the first ones.
    LargestFirst,
    /// Each unit checks the same unit of the first stage in `reads`, on another node than the one that ran it.
    Check,
    /// Each unit runs on the one node that the job names for it.
    Pinned,
}

/// What the user can change to give a stage more and smaller units. The diagnosis turns it into advice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SizedBy {
    #[default]
    Nothing,
    ChunkSize,
    Reducers,
    Files,
    Items,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub units: u64,
    pub bytes: u64,
    pub role: Role,
    /// The earlier stages whose results this one reads.
    pub reads: Vec<StageIndex>,
    /// A hash of whatever its results depend on, beyond the job's spec. Finished units are kept, after a redo of an
    /// earlier stage and on resume, only while this stays the same.
    pub inputs_hash: u64,
    /// Whether `--keep-going` may leave units out.
    pub may_skip: bool,
    /// Whether it does the job's main work, as opposed to preparing, checking or joining it. Nodes are ranked by their
    /// speed in such stages, and `--fault …@50%` counts the units of the first one.
    pub is_main: bool,
    /// Whether more units may still be added. The job does not move on until the stage is closed. Only for `Role::Even`.
    pub is_open: bool,
    /// Whether its units' inputs and results are values that ride in the worker protocol, from and to the job's
    /// `Exchange`. Such a stage may go on for ever, so nothing is remembered or journalled of a unit once it is settled.
    pub is_carried: bool,
    /// Fewer units than this are not worth a task, since a node's requests to the file server would outweigh their work.
    #[serde(skip)]
    pub least_task: u64,
    pub sized_by: SizedBy,
    /// Whether neighbouring units read less when they run at the same time on one node.
    pub shares_reads: bool,
    /// Set if its units write one file in place, and the filesystem has a preference for where tasks meet.
    #[serde(skip)]
    pub stripes: Option<Stripes>,
    /// Whether it only looks for damage in what earlier masters left. Every master does that anew, so it counts neither
    /// as work that was reused nor as work that was not.
    pub is_recheck: bool,
}

impl Stage {
    pub fn new(name: &str, units: u64, bytes: u64) -> Self {
        Self { name: name.to_owned(), units, bytes, ..Self::default() }
    }
}

/// A stage as its job foresees it, before it can be planned. It is only shown, and steers nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Foreseen {
    pub name: String,
    /// Set if they are known already.
    pub units: Option<u64>,
    /// Whether it runs the job's own code or kernels. The other stages mostly move bytes, which is far quicker.
    pub computes: bool,
}

impl Foreseen {
    pub fn computing(name: &str) -> Self {
        Self { name: name.to_owned(), units: None, computes: true }
    }

    pub fn moving(name: &str) -> Self {
        Self { computes: false, ..Self::computing(name) }
    }
}

/// How large an open stage has become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth {
    pub units: u64,
    pub bytes: u64,
    /// False once the last unit has been added.
    pub is_open: bool,
}
