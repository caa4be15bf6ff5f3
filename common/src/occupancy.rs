//! Whether a job's cores had units to run. A report works this out from the starts and ends of attempts. An abridged
//! event log lacks those, and has these sums in their place.

use serde::{Deserialize, Serialize};

use crate::NodeId;

/// What happened to a node, and cost the job some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    /// An attempt failed on it.
    Failed,
    /// Its worker crashed or fell silent.
    Lost,
    /// Its worker left in good order while the job had work for it.
    Left,
    /// `--verify` proved one of its results wrong.
    Wrong,
}

/// Core-seconds, or a count, for each kind of setback in the order above.
pub type BySetback<T> = [T; 4];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageOccupancy {
    /// Core-seconds with no unit to run.
    pub idle: f64,
    pub tasks: u64,
    pub last_finisher: NodeId,
    /// If its latest attempt was a retry: what made that necessary.
    pub retries_for: Option<(NodeId, Setback)>,
}

/// All times are core-seconds of connected workers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Occupancy {
    /// Time with a unit to run, as the master saw it.
    pub assigned: f64,
    /// Time with no unit to run, while the first task waited for other workers.
    pub gathering: f64,
    /// The same, while the master planned or committed.
    pub planning: f64,
    /// The same, during an outage.
    pub held_back: f64,
    pub stages: Vec<StageOccupancy>,
    /// For each node up to the last that has any: the part of `assigned` that ended in a failure or a loss.
    pub spoiled: Vec<BySetback<f64>>,
}
