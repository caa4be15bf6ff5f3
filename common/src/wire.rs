//! The worker protocol. It is internal: a master admits only workers of its own build.
//!
//! A worker joins with a request whose answer stays open. Its closing tells either side at once that the
//! other is gone, and the master sends a byte on it when it has news. The worker pulls with its whole
//! `Status`, and gets its whole `Orders`: so any message may be lost or repeated. Neither names a path
//! or a command; those come from the job directory. The values of a carried stage ride along, only under TLS.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::Pace;
use crate::core_time::CoreTime;
use crate::cost::Cost;
use crate::counters::Counters;
use crate::fault::{FaultKind, Seed};
use crate::gpus::{GpuShare, NodeGpus};
use crate::input_reads::InputReads;
use crate::item_files::{FileStamp, ItemRun};
use crate::unit_result::UnitResult;
use crate::usage::Usage;
use crate::value::Value;
use crate::{AttemptId, Error, JobId, NodeId, StageIndex, TaskId, Unit, UnitSet};

pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
pub const MAX_BODY: usize = 4 << 20;
/// How much of a pull may be results. Their sizes are only estimated, so this leaves a wide margin.
pub const ROOM_FOR_RESULTS: usize = MAX_BODY / 4;

pub const JOIN: &str = "/join";
pub const PULL: &str = "/pull";
pub const PING: &str = "/ping";
/// The `JobEnvironment`. Only connections under TLS have this route.
pub const ENVIRONMENT: &str = "/environment";
pub const CANCEL: &str = "/cancel";
/// The report. Unlike the routes above, it is documented for users.
pub const STATUS: &str = "/status";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub release: String,
    pub name: String,
    /// Random, and the same for all of a worker process's life.
    pub process: u64,
    pub cores: u32,
    /// Whether `cores` was given to the worker, and so wins over the job's `--cores`.
    pub cores_given: bool,
    /// The cores that it may really use on its machine, whatever `cores` says.
    pub processors: Option<u32>,
    pub memory: u64,
    /// An earlier release does not send this, and must still be told why it is refused.
    #[serde(default)]
    pub gpus: NodeGpus,
    /// In GHz.
    pub clock: f64,
    pub kernel: String,
    pub launched: Option<Launched>,
    pub build: Option<Build>,
}

/// Which program a worker runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Build {
    /// The same file that the master runs, so neither of them needs to compute its checksum.
    Masters,
    Checksum(u64),
}

/// What a worker that the master started on another node adds to its hello.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launched {
    /// Which of the allocations that the master submitted it runs in.
    pub allocation: Option<u32>,
}

/// The first line of the answer to a join.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Admission {
    Welcome(Welcome),
    NameTaken,
    Blacklisted,
    OtherRelease(String),
    OtherBuild,
    /// The job's runs need GPUs, and there are none for this worker. The reason is in words that follow its name.
    NoGpus(String),
    JobOver,
}

/// Names one connection of one worker to one master, from its join to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub node: NodeId,
    pub serial: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub job: JobId,
    pub session: Session,
    /// The worker starts with this many. Each `Status` says how many it has then.
    pub slots: u32,
    /// One for each of those slots, if runs need GPUs.
    pub gpu_shares: Vec<GpuShare>,
    /// Whether slots share a cursor and the next task is fetched ahead. If not, tasks run singly, in equal subtasks.
    pub shares_cursor: bool,
    pub wait: Duration,
    pub flushes: bool,
    /// How long after its start a finished unit may wait to share a flush with others.
    pub flush_within: Duration,
    pub pace: Option<Pace>,
    /// Whether the job has a carried stage. The worker must then pull under TLS, even on loopback.
    pub carries_values: bool,
}

/// The bytes that the master sends after a welcome: the first asks for a pull, and the second says that the job has ended.
pub const NEWS: u8 = b'.';
pub const OVER: u8 = b'!';

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pull {
    pub session: Session,
    pub status: Status,
    /// How often each armed fault has acted in this session, by its place in the run's list.
    pub fired: Vec<(usize, u64)>,
    /// With `--placement`, what has been read of the inputs in this session.
    pub reads: InputReads,
    /// What the cores have done in this session.
    pub core_time: CoreTime,
    /// The bytes read in this session, and the peaks of memory so far.
    pub usage: Usage,
    /// What running units of a carried stage tell the job. Unlike all else here, a note is sent only once, and may be lost.
    pub notes: Vec<(Unit, Value)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// Rises with every message, so that one that was overtaken is ignored.
    pub sequence: u64,
    /// The latest attempt that the worker has been told of.
    pub seen: AttemptId,
    /// How many units the worker runs at once from now on, which may be none.
    pub slots: u32,
    pub wants_task: bool,
    /// The worker is ending on request; what it has not finished is nobody's fault.
    pub leaving: bool,
    /// How long until the worker's allocation ends. It is not a time of day, because the nodes' clocks differ.
    pub time_left: Option<Duration>,
    /// How long it lately takes from asking for a task until its first unit can start.
    pub task_cost: Duration,
    pub attempts: Vec<Progress>,
}

/// What has become of an attempt since the last answered pull.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub attempt: AttemptId,
    pub finished: Vec<Finished>,
    /// Each started unit, with the seconds since it started.
    pub running: Vec<(Unit, f32)>,
    pub rejections: Vec<Rejection>,
    pub cut: Option<Cut>,
    /// Set once no slot works on the attempt any more, and all its results are in this or an earlier message.
    pub ended: bool,
    pub failures: Vec<(Unit, Error)>,
}

/// A unit's result. Journals store it too, so what earlier releases wrote must stay readable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub unit: Unit,
    pub result: UnitResult,
    pub bytes: u64,
    pub seconds: f32,
    #[serde(default, skip_serializing_if = "Counters::is_empty")]
    pub counters: Counters,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileStamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Box<ItemRun>>,
    /// Set for a unit that is one run of a program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// Set for a unit of a carried stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
}

impl Finished {
    /// An estimate of its bytes as JSON.
    pub fn size_in_message(&self) -> usize {
        let mut size = 160 + 48 * (self.files.len() + usize::from(self.cost.is_some()));
        size += self.item.as_ref().map_or(0, |item| 120 + 48 * item.made.len());
        size += self.value.as_ref().map_or(0, Value::size_in_message);
        for (group, names) in self.counters.iter() {
            // A byte of a name takes up to six when it is escaped.
            size += names.keys().map(|name| 6 * (group.len() + name.len()) + 32).sum::<usize>();
        }
        size
    }
}

/// A unit could not finish because of pieces of an earlier stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    pub unit: Unit,
    pub stage: StageIndex,
    /// The rejected units of that stage, each with the attempt that wrote its piece.
    pub pieces: Vec<(Unit, AttemptId)>,
    /// True if the pieces are as they were written and failed verification; false if they are damaged.
    pub wrong: bool,
}

impl Rejection {
    /// An estimate of its bytes as JSON.
    pub fn size_in_message(&self) -> usize {
        80 + 40 * self.pieces.len()
    }
}

/// The answer to "give up the units from `asked` on": those from `accepted` on were not started and never will be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub asked: Unit,
    pub accepted: Unit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Continue {
        orders: Orders,
        faults: Vec<ArmedFault>,
        job_time: Duration,
        pull_within: Duration,
    },
    /// The session has ended: the worker drops its attempts and joins again.
    Unknown,
    Blacklisted,
    JobOver,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Orders {
    /// The attempts later than `Status::seen`.
    pub new: Vec<Assignment>,
    /// Every attempt that the worker should hold, and the unit from which to give it up. Others are cancelled.
    pub held: Vec<(AttemptId, Option<Unit>)>,
    /// The latest attempt that was given to the worker, even if it has ended since.
    pub latest: AttemptId,
    /// For how long slots may start the units of these attempts. Later ones would not finish in the worker's allocation.
    pub start_within: Vec<(AttemptId, Duration)>,
    /// The worker asks for its next task this many units earlier than it otherwise would.
    pub reserve: u64,
    /// The worker has no time for any unit that is left, and should give its allocation back.
    pub leave: bool,
    /// The worker's wish for a task stands although it has just got one, so it need not pull to say so again.
    pub keeps_wish: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub task: TaskId,
    pub stage: StageIndex,
    pub manifest: u32,
    /// Changes whenever the job moves on to a stage, or back to one. Attempts of different passes never share a file.
    pub pass: u32,
    pub units: UnitSet,
    /// The node's count of attempts, from 1.
    pub ordinal: u64,
    pub earlier_failures: u32,
    /// A worker was lost with these units. This one starts each only once the master knows that it is running, so
    /// that a unit which kills its worker is charged for it.
    pub announces: bool,
    /// For a carried stage: the units' inputs, in order. The master adds them to the scheduler's orders.
    pub values: Vec<(Unit, Value)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ArmedFault {
    pub place: usize,
    pub kind: FaultKind,
    pub seed: Seed,
    /// The ordinals of the first and last attempt that it acts on.
    pub attempts: (u64, u64),
}
