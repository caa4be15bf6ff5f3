//! The event log: everything that happened under one master, a line of JSON each. Reports are folds of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::causes::{Departure, StopReason, StrikeReason};
use crate::core_time::CoreTime;
use crate::counters::Counters;
use crate::input_reads::InputReads;
use crate::occupancy::Occupancy;
use crate::stage::{Foreseen, SizedBy};
use crate::usage::Usage;
use crate::{AttemptId, Epoch, Error, NodeId, Result, StageIndex, TaskId, Unit};

pub const VERSION: u32 = 1;

/// The records of a stored log, without the lines that a crash has damaged.
pub fn read_log(log: &[u8]) -> Result<impl Iterator<Item = TimedEvent>> {
    let records =
        log.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<TimedEvent>(line).ok());
    match records.clone().next().map(|first| first.log_event) {
        Some(LogEvent::Started { version, .. }) if version > VERSION => {
            Err(Error::later_format("the job's event log", version, VERSION))
        }
        _ => Ok(records.map(with_typed_reason)),
    }
}

/// The first release logged the cause of a departure only as a sentence. Reports need two of those causes as types.
fn with_typed_reason(mut record: TimedEvent) -> TimedEvent {
    if let LogEvent::Left { reason: reason @ None, cause, .. } = &mut record.log_event {
        *reason = match cause.as_str() {
            "its worker was asked to stop" => Some(Departure::AskedToStop),
            "the job ended" => Some(Departure::JobEnded),
            _ => None,
        };
    }
    record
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

    pub fn went_wrong(self) -> bool {
        matches!(self, Self::Failed | Self::Lost)
    }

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

    /// The mean time without the longest unit, which may simply have had more to do. `None` for too few units.
    pub fn usual(&self) -> Option<f64> {
        (self.count >= 3).then(|| (self.seconds - self.longest) / (self.count - 1) as f64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimedEvent {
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
        /// The job's command line, quoted so that it can be typed again.
        #[serde(default)]
        command: String,
        /// The masters that the job had before this one. The first release did not log this.
        earlier_runs: Option<Vec<Epoch>>,
        #[serde(default)]
        is_pooled: bool,
        /// Whether `--tasks` or `--tasks-per-node` was given.
        #[serde(default)]
        has_task_count: bool,
    },
    /// The job's output, and the time of day at this record, in seconds since 1970.
    Dated {
        output: String,
        unix_time: f64,
    },
    /// All the stages that the job expects to have.
    Outlined {
        stages: Vec<Foreseen>,
    },
    Planned {
        stage: StageIndex,
        name: String,
        units: u64,
        bytes: u64,
        finished: u64,
        reused: u64,
        /// The first release did not log this.
        sized_by: Option<SizedBy>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_recheck: bool,
    },
    /// An open stage now has this many units and bytes.
    Grown {
        stage: StageIndex,
        units: u64,
        bytes: u64,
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
        /// The cores that its machine really has, unless the node is emulated.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        processors: Option<u32>,
        /// Whether its allocation was submitted to follow one that is ending.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_successor: bool,
    },
    /// The node runs this many units at once from now on.
    SlotsChanged {
        node: NodeId,
        slots: u32,
    },
    /// The node's worker has not been heard for this long. Its lease still holds.
    FellSilent {
        node: NodeId,
        seconds: f64,
    },
    HeardAgain {
        node: NodeId,
    },
    /// `lost` is false when it left in good order.
    Left {
        node: NodeId,
        lost: bool,
        /// `None` only in logs of the first release.
        reason: Option<Departure>,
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
        /// The size of their pieces, which a later stage will read.
        #[serde(default)]
        made: u64,
    },
    /// A unit has failed on this node. Without a node, the unit is given up.
    UnitFailed {
        stage: StageIndex,
        unit: Unit,
        name: String,
        node: Option<NodeId>,
        cause: String,
    },
    /// What the node's clocks have measured since its last such event, and the units of `stage` that it won.
    Timed {
        node: NodeId,
        cores: CoreTime,
        stage: StageIndex,
        units: UnitTimes,
    },
    /// What the node has read since its last such event, and its peaks of memory so far.
    Used {
        node: NodeId,
        usage: Usage,
    },
    /// Finished units of a job with `--placement`, by where their blocks lie. `owner` is `None` for the node's own.
    Located {
        node: NodeId,
        owner: Option<NodeId>,
        units: u64,
    },
    /// What a node of a job with `--placement` has read of the inputs since its last such event.
    ReadInputs {
        node: NodeId,
        reads: InputReads,
    },
    /// The first release logged this in place of `ReadInputs`.
    ReadLocally {
        node: NodeId,
        bytes: u64,
    },
    Reopened {
        stage: StageIndex,
        units: u64,
        cause: String,
    },
    /// A redo has shown that `--verify` was right to reject these results. The attempt may be an earlier master's.
    WrongResults {
        attempt: AttemptId,
        stage: StageIndex,
        node: NodeId,
        units: u64,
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
        /// `None` only in logs of the first release.
        reason: Option<StrikeReason>,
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
    /// If `recovered` is false, the outage has lasted too long, and failures count against units again.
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
    /// Follows `Started`, if the job has or had injected faults.
    Injected {
        /// For each of this run's faults, the `--fault` that it comes from.
        written: Vec<String>,
        /// How often each `--fault` fired under the job's earlier masters.
        fired_before: BTreeMap<String, u64>,
    },
    Fired {
        fault: usize,
        times: u64,
    },
    Counted {
        counters: Counters,
    },
    /// From here on the log has only the attempts that went wrong, and sums of the finished units now and then.
    Abridged,
    /// In an abridged log: what the attempts that are left out would have told, from the start up to now.
    Occupied(Box<Occupancy>),
    Over {
        status: JobStatus,
        error: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stop: Option<StopReason>,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_of_the_first_release_still_tells_which_workers_were_asked_to_stop() {
        let log = br#"{"at":1.0,"event":"left","node":0,"lost":false,"cause":"its worker was asked to stop"}
{"at":2.0,"event":"left","node":1,"lost":false,"cause":"the job ended"}
{"at":3.0,"event":"struck","node":1,"strikes":1,"blacklisted":false,"cause":"it failed"}"#;
        let events: Vec<_> = read_log(log).unwrap().map(|record| record.log_event).collect();
        assert!(matches!(
            events[..],
            [
                LogEvent::Left { reason: Some(Departure::AskedToStop), .. },
                LogEvent::Left { reason: Some(Departure::JobEnded), .. },
                LogEvent::Struck { reason: None, .. }
            ]
        ));
    }
}
