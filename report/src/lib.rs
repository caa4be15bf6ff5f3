//! Turns a job's event log into what users see: the report, its diagnosis, the metrics and the page. docs/formats.md
//! describes the report.
//!
//! It must never read a file or a clock, and nothing that it computes may steer a job. The same events therefore give
//! the same report, live or years later. Internal to marla: any release may change it.

mod alerts;
mod diagnosis;
mod evidence;
mod failed_units;
mod fold;
mod forecast;
mod ledger;
pub mod metrics;
mod node_state;
pub mod page;
mod paged_list;
mod running_units;
mod runs;
mod seats;
mod setbacks;
mod slow_nodes;
mod stage_suspects;
mod suspects;
#[cfg(test)]
mod tests;
mod throughput;
mod version_1;
mod whole_job;

use std::collections::BTreeMap;

use marla_common::AttemptId;
use marla_common::counters::Counters;
use marla_common::events::{JobStatus, Origin, Outcome};
use marla_common::stage::{Foreseen, SizedBy};
use marla_common::usage::Usage;
use serde::{Deserialize, Serialize};

pub use alerts::{Alerts, LongRunReport, OutageReport};
pub use diagnosis::{Breakdown, Cause, CauseReport, Diagnosis};
pub use failed_units::{FailedUnitReport, FailedUnits};
pub use fold::Fold;
pub use forecast::Progress;
pub use node_state::{Condition, NodeState};
pub use runs::{Extent, RunEnding, RunReport, Runs, ended_run, runs_before};
pub use throughput::Throughput;

/// Of a job's latest run, or of all its runs on one time axis; see `Runs`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub job: String,
    /// The first release logged neither the output nor the date.
    #[serde(default)]
    pub output: String,
    #[serde(default)]
    pub command: String,
    /// The moment that the report shows, in seconds since 1970 on the master's clock.
    #[serde(default)]
    pub unix_time: Option<f64>,
    pub status: JobStatus,
    pub error: Option<String>,
    pub policy: String,
    pub emulated: bool,
    pub seconds: f64,
    pub wait_seconds: f64,
    /// How many nodes were at work at once. It is 0 in a report of the first release.
    #[serde(default)]
    pub most_nodes: u64,
    /// For the running stage and all that are to come.
    #[serde(default)]
    pub seconds_left: Option<f64>,
    pub kernel: String,
    pub reused_fraction: f64,
    /// With `--placement`: the share of units that ran on a node without a copy of their block.
    pub transferred_fraction: Option<f64>,
    /// With `--placement`: the share of the bytes read of the inputs that came from the shared filesystem.
    #[serde(default)]
    pub shared_fraction: Option<f64>,
    /// `None` if no worker has measured it, as in a simulation or under the first release.
    #[serde(default)]
    pub usage: Option<Usage>,
    pub counters: Counters,
    pub faults: Vec<FaultReport>,
    /// For each `--fault` as the user wrote it, how often it has fired in all the job's runs.
    #[serde(default)]
    pub faults_fired: BTreeMap<String, u64>,
    #[serde(default)]
    pub diagnosis: Option<Diagnosis>,
    #[serde(default)]
    pub throughput: Throughput,
    #[serde(flatten)]
    pub alerts: Alerts,
    pub stages: Vec<StageReport>,
    #[serde(default)]
    pub coming_stages: Vec<Foreseen>,
    #[serde(default)]
    pub failed_units: FailedUnits,
    pub nodes: Vec<NodeReport>,
    pub attempts: Vec<AttemptReport>,
    /// Oldest first.
    #[serde(default)]
    pub runs: Vec<RunReport>,
}

impl Report {
    pub const VERSION: u32 = 1;
    /// The `kernel` of a job whose nodes differ in theirs.
    const MIXED_KERNELS: &str = "mixed";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FaultReport {
    pub fault: String,
    pub fired: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageReport {
    pub name: String,
    pub units: u64,
    pub bytes: u64,
    pub finished_units: u64,
    /// Units that were finished, and must be done again. With them, `finished_units` never goes down.
    #[serde(default)]
    pub redoing_units: u64,
    pub reused_units: u64,
    /// Those that were given up.
    #[serde(default)]
    pub failed_units: u64,
    #[serde(default)]
    pub running_units: u64,
    /// How many units' worth of work the running ones have probably done.
    #[serde(default)]
    pub running_work: f64,
    /// What the cores have read and written in this stage, also for units that have not finished.
    #[serde(default)]
    pub moved_bytes: u64,
    /// When its first task was given out.
    pub start: Option<f64>,
    /// The time that the stage still needs, if it is running.
    pub seconds_left: Option<f64>,
    /// For the diagnosis only.
    #[serde(skip)]
    pub sized_by: SizedBy,
}

impl StageReport {
    /// Whether every unit has finished or has been given up.
    fn is_settled(&self) -> bool {
        self.finished_units.saturating_add(self.failed_units) >= self.units
    }

    /// What a bar of progress shows, which never goes back.
    pub fn reached_units(&self) -> u64 {
        self.finished_units + self.redoing_units
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub cores: u32,
    pub connected: bool,
    #[serde(flatten)]
    pub condition: Condition,
    pub tasks: u64,
    pub bytes: u64,
    pub busy_seconds: f64,
    pub strikes: u32,
    pub strike_causes: Vec<String>,
    pub blacklisted: bool,
    /// How many of its results `--verify` has proved wrong.
    #[serde(default)]
    pub wrong_units: u64,
    pub rank: u8,
    pub incapable: bool,
    /// Each change of rank, as the job's seconds and the new rank.
    pub rank_history: Vec<(f64, u8)>,
    pub placement: Option<PlacementReport>,
}

/// The numbers in names are sorted by their length first, so that w2.site comes before w10.site.
fn sort_nodes(nodes: &mut [NodeReport]) {
    let order = |part: &[u8]| (if part[0].is_ascii_digit() { part.len() } else { usize::MAX }, part.to_vec());
    nodes.sort_by_cached_key(|node| {
        let parts = node.name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        Vec::from_iter(parts.map(order))
    });
}

/// A node's units, counted by where the placement lists their blocks, and the bytes that it really read. Each share of
/// units is of the three counts together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlacementReport {
    /// Units that ran on this node, which had a copy of their block.
    pub local_units: u64,
    /// Units that ran on this node, which had no copy of their block.
    pub in_units: u64,
    /// Units that ran on another node without a copy, although this node had the first copy.
    pub out_units: u64,
    pub local_share: f64,
    pub in_share: f64,
    pub out_share: f64,
    /// What was really read from this node's copies.
    pub local_bytes: u64,
    /// What it read of the inputs from the shared filesystem.
    #[serde(default)]
    pub shared_bytes: u64,
    /// The part of that for which it should have had a copy, but that was missing or damaged.
    #[serde(default)]
    pub missed_bytes: u64,
    /// The share of those bytes that came from its copies. The first release did not count enough to tell.
    #[serde(default)]
    pub local_byte_share: Option<f64>,
}

/// One attempt at a task. Its times count from the job's first task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptReport {
    pub stage: String,
    pub task: u64,
    pub node: String,
    pub start: f64,
    pub end: Option<f64>,
    pub units: u64,
    pub subtasks: u64,
    pub origin: Origin,
    pub outcome: Outcome,
    pub cause: Option<String>,
    /// How many of its results `--verify` has proved wrong. Unlike the rest, this may change after the attempt has ended.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub wrong_units: u64,
    #[serde(skip)]
    id: AttemptId,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
