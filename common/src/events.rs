//! The event log: everything that happened under one master, a line of JSON each. Reports are folds of it.

use serde::{Deserialize, Serialize};

use crate::core_time::CoreTime;
use crate::counters::Counters;
use crate::{AttemptId, Error, NodeId, Result, StageIndex, TaskId, Unit};

pub const VERSION: u32 = 1;

/// The cause of `Left` for a worker that got SIGTERM, as at the end of an allocation.
pub const ASKED_TO_STOP: &str = "its worker was asked to stop";

/// The records of a stored log, without the lines that a crash has damaged.
pub fn read_log(log: &[u8]) -> Result<impl Iterator<Item = Record>> {
    let records =
        log.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Record>(line).ok());
    match records.clone().next().map(|first| first.log_event) {
        Some(LogEvent::Started { version, .. }) if version > VERSION => {
            Err(Error::later_format("the job's event log", version, VERSION))
        }
        _ => Ok(records),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    #[default]
    Running,
    Succeeded,
    Failed,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Running,
    Done,
    Failed,
    Lost,
    Cancelled,
}

impl JobStatus {
    pub fn name(self) -> &'static str {
        ["running", "succeeded", "failed", "stopped"][self as usize]
    }
}

impl Outcome {
    pub const ALL: [Self; 5] = [Self::Running, Self::Done, Self::Failed, Self::Lost, Self::Cancelled];

    pub fn name(self) -> &'static str {
        ["running", "done", "failed", "lost", "cancelled"][self as usize]
    }
}

/// Why an attempt was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    First,
    Retry,
    Split,
    Duplicate,
}

/// How long some finished units took, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnitTimes {
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub longest: f64,
}

impl UnitTimes {
    pub fn add(&mut self, more: Self) {
        self.count = self.count.saturating_add(more.count);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.seconds += more.seconds;
        self.longest = self.longest.max(more.longest);
    }

    /// The mean without the longest, which may be long by its own nature; if enough are left to tell.
    pub fn usual(&self) -> Option<f64> {
        (self.count >= 3).then(|| (self.seconds - self.longest) / (self.count - 1) as f64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Seconds since the master started.
    pub at: f64,
    #[serde(flatten)]
    pub log_event: LogEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum LogEvent {
    Started {
        version: u32,
        job: String,
        policy: String,
        emulated: bool,
        faults: Vec<String>,
        /// As it would be typed again.
        #[serde(default)]
        command: String,
    },
    Planned {
        stage: StageIndex,
        name: String,
        units: u64,
        bytes: u64,
        finished: u64,
        reused: u64,
    },
    /// A node's first mention, which gives it its id.
    Named {
        node: NodeId,
        name: String,
    },
    Joined {
        node: NodeId,
        cores: u32,
        /// How many units it runs at once, if that is not `cores`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        slots: Option<u32>,
        kernel: String,
        /// Whether the master started it on its own machine.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        local: bool,
    },
    /// `lost` is false when it left in good order.
    Left {
        node: NodeId,
        lost: bool,
        cause: String,
    },
    Assigned {
        attempt: AttemptId,
        stage: StageIndex,
        task: TaskId,
        node: NodeId,
        units: u64,
        subtasks: u64,
        origin: Origin,
    },
    Finished {
        stage: StageIndex,
        node: NodeId,
        units: u64,
        bytes: u64,
    },
    /// What the node's clocks have measured since its last such event, and the units of `stage` that it won.
    Timed {
        node: NodeId,
        cores: CoreTime,
        stage: StageIndex,
        units: UnitTimes,
    },
    /// Finished units of a job with `--placement`, by where their blocks lie. `owner` is `None` for the node's own.
    Located {
        node: NodeId,
        owner: Option<NodeId>,
        units: u64,
    },
    ReadLocally {
        node: NodeId,
        bytes: u64,
    },
    Reopened {
        stage: StageIndex,
        units: u64,
        cause: String,
    },
    Ended {
        attempt: AttemptId,
        outcome: Outcome,
        cause: Option<String>,
    },
    Struck {
        node: NodeId,
        strikes: u32,
        blacklisted: bool,
        cause: String,
    },
    /// A blacklisted node has passed its trial, and has no strikes now.
    Returned {
        node: NodeId,
    },
    /// This many nodes fail at once, and are held back.
    OutageBegan {
        nodes: u32,
        cause: String,
    },
    /// If it has not `recovered`, it has lasted too long, and failures count again.
    OutageEnded {
        recovered: bool,
    },
    /// A unit has been running for `seconds`, far longer than any of its stage that has finished.
    LongRun {
        attempt: AttemptId,
        unit: Unit,
        name: String,
        seconds: f64,
        longest_peer: f64,
    },
    LongRunEnded {
        attempt: AttemptId,
        unit: Unit,
    },
    Ranked {
        node: NodeId,
        rank: u8,
        incapable: bool,
    },
    Fired {
        fault: usize,
        times: u64,
    },
    Counted {
        counters: Counters,
    },
    Over {
        status: JobStatus,
        error: Option<String>,
    },
}
