//! How each node stands, in the words that the page and `marla status` share.

use marla_common::causes::Departure;
use marla_common::events::{JobStatus, LogEvent};
use marla_common::text::{counted, seconds};
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::slow_nodes::slow_nodes;
use crate::{NodeReport, Report};

/// A slow stage marks a node only if it has cost this share of all the node's work, and this many core-seconds. The units
/// of a brief stage differ by chance.
const NOTABLE_SHARE: f64 = 0.1;
const NOTABLE_SECONDS: f64 = 0.25;
/// A job may have had very many runs. The latest remarks are kept.
const MOST_EARLIER_REMARKS: usize = 3;
const INCAPABLE: &str = "incapable";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Working,
    Idle,
    /// Its worker is connected and has not been heard for a while.
    Silent,
    Blacklisted,
    /// Its worker went without a word.
    Lost,
    /// Its worker went in good order, before the job ended.
    Left,
    /// No worker of the job is there, and nothing is wrong with that: the job has ended, or the worker has yet to come.
    #[default]
    Absent,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub state: NodeState,
    /// How many times as long as the median node's its units took, if that is notable.
    pub slowdown: Option<f64>,
    /// Its state, and whatever else sets it apart.
    pub remarks: Vec<String>,
    /// How often a worker of its was lost.
    pub losses: u64,
    /// The job's second at which it fell silent or went, and why it went.
    #[serde(skip)]
    since: f64,
    #[serde(skip)]
    cause: String,
}

impl Condition {
    pub fn is_silent(&self) -> bool {
        self.state == NodeState::Silent
    }

    /// Has the remarks say which run they are about, when that is not the latest.
    pub(super) fn assign_to_run(&mut self, number: usize) {
        self.remarks.retain(|remark| remark != INCAPABLE);
        self.remarks.iter_mut().for_each(|remark| *remark += &format!(" (run {number})"));
    }

    /// Adds what was wrong with the node in earlier runs.
    pub(super) fn put_before(&mut self, earlier: Self) {
        self.losses += earlier.losses;
        self.slowdown = self.slowdown.or(earlier.slowdown);
        self.remarks.extend(earlier.remarks.into_iter().take(MOST_EARLIER_REMARKS));
    }
}

/// Follows the nodes' workers. `fill_in` tells working from idle, and minds the blacklist.
pub(super) fn add(nodes: &mut [NodeReport], time: f64, log_event: &LogEvent) -> Option<()> {
    let (node, state, since) = match *log_event {
        LogEvent::Joined { node, .. } | LogEvent::HeardAgain { node } => (node, NodeState::Idle, time),
        LogEvent::FellSilent { node, seconds } => (node, NodeState::Silent, time - seconds),
        LogEvent::Left { node, reason: Some(Departure::JobEnded), .. } => (node, NodeState::Absent, time),
        LogEvent::Left { node, lost: true, .. } => (node, NodeState::Lost, time),
        LogEvent::Left { node, .. } => (node, NodeState::Left, time),
        _ => return None,
    };
    let condition = &mut nodes.get_mut(node.index())?.condition;
    // The end of the job does not mend a hung worker.
    if state != NodeState::Absent || !condition.is_silent() {
        (condition.state, condition.since) = (state, since.max(0.0));
    }
    if let LogEvent::Left { cause, lost, .. } = log_event {
        condition.cause.clone_from(cause);
        condition.losses += u64::from(*lost);
    }
    Some(())
}

/// The report's nodes must still be in the order of their ids. `is_busy` is given such an id.
pub(super) fn fill_in(report: &mut Report, ledger: &Ledger, is_busy: impl Fn(usize) -> bool) {
    for slow in ledger.stages.iter().flat_map(slow_nodes) {
        let work: f64 = ledger.stages.iter().filter_map(|it| Some(it.units.get(&slow.node)?.seconds)).sum();
        if let Some(node) = report.nodes.get_mut(slow.node.index())
            && slow.lost >= NOTABLE_SECONDS.max(work * NOTABLE_SHARE)
        {
            node.condition.slowdown = Some(slow.factor.max(node.condition.slowdown.unwrap_or(0.0)));
        }
    }
    for (id, node) in report.nodes.iter_mut().enumerate() {
        let was_lost = node.condition.state == NodeState::Lost;
        node.condition.state = match node.condition.state {
            _ if node.blacklisted => NodeState::Blacklisted,
            NodeState::Idle if report.status != JobStatus::Running => NodeState::Absent,
            NodeState::Idle if is_busy(id) => NodeState::Working,
            state => state,
        };
        node.condition.remarks = remarks(node, was_lost, report.seconds);
    }
}

fn remarks(node: &NodeReport, is_lost: bool, now: f64) -> Vec<String> {
    let Condition { state, slowdown, since, ref cause, losses, .. } = node.condition;
    let departure = |verb| format!("{verb} at {}: {cause}", seconds(since));
    let state = match state {
        NodeState::Working => Some("working".into()),
        NodeState::Idle => Some("idle".into()),
        NodeState::Silent => Some(format!("silent for {}", seconds(now - since))),
        NodeState::Blacklisted => Some("blacklisted".into()),
        NodeState::Left => Some(departure("left")),
        NodeState::Lost | NodeState::Absent => None,
    };
    let earlier_losses = losses - u64::from(is_lost);
    let remarks = [
        state,
        is_lost.then(|| departure("lost")),
        (earlier_losses > 0).then(|| format!("lost and back {}", counted(earlier_losses, "time"))),
        (node.wrong_units > 0).then(|| counted(node.wrong_units, "wrong result")),
        slowdown.map(|factor| format!("{factor:.1} times as slow")),
        node.incapable.then(|| INCAPABLE.into()),
    ];
    remarks.into_iter().flatten().collect()
}
