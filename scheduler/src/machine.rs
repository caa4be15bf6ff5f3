//! The scheduler's state, and the questions that the master may ask about it. Events are handled in `reactor.rs`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use marla_common::events::LogEvent;
use marla_common::options::{Quorum, Rules};
use marla_common::ranks::Ranked;
use marla_common::unit_result::KeptResult;
use marla_common::wire::Orders;
use marla_common::{AttemptId, Epoch, Error, NodeId, StageIndex, Unit};

use crate::attempt::Attempt;
use crate::fault_tracker::FaultTracker;
use crate::nodes::Nodes;
use crate::outage::Outages;
use crate::policy::Policy;
use crate::ranking::Ranking;
use crate::stage::{StageRecord, StageState};
use crate::time_limits::{TimeLeft, TimeLimits};
use crate::{Action, PlanRequest};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    Planning(PlanRequest),
    Running(StageIndex),
    Halted,
}

/// What the job is waiting for, for the user to be told when nothing moves.
#[derive(Debug, PartialEq)]
pub enum Waiting {
    Workers {
        present: u32,
        needed: u32,
        starting: u32,
    },
    /// No worker has the time for another unit, so the waiting ones are left to the next allocation.
    Allocation,
    /// The node that is expected to end last, and a unit that it holds.
    Unit {
        node: NodeId,
        stage: StageIndex,
        unit: Unit,
        silence: Option<Duration>,
    },
}

pub struct Scheduler {
    pub(crate) rules: Rules,
    pub(crate) policy: &'static Policy,
    pub(crate) epoch: Epoch,
    /// The time, without the master's pauses: a worker cannot be blamed for silence while nobody was listening.
    pub(crate) now: Duration,
    pub(crate) paused: Duration,
    pub(crate) phase: Phase,
    pub(crate) plan_requests: u32,
    /// How often a stage has begun to run, for the first time or again.
    pub(crate) passes: u32,
    pub(crate) stages: Vec<StageState>,
    pub(crate) nodes: Nodes,
    pub(crate) starting: u32,
    /// How many nodes the quorum counted, once it is met.
    pub(crate) gathered: Option<u32>,
    pub(crate) deserted_since: Option<Duration>,
    /// The order of a hash map differs between runs, so no decision may depend on it.
    pub(crate) attempts: HashMap<AttemptId, Attempt>,
    pub(crate) attempt_count: u64,
    pub(crate) tracker: FaultTracker,
    pub(crate) outages: Outages,
    pub(crate) ranking: Ranking,
    pub(crate) time_limits: TimeLimits,
    pub(crate) had_stragglers: bool,
    /// Whether an attempt has ended with units unfinished, or a finished unit has been taken back.
    pub(crate) had_retries: bool,
    /// Something happened that may let a waiting node have a task.
    pub(crate) should_dispatch: bool,
    pub(crate) actions: Vec<Action>,
}

impl Scheduler {
    /// The first event's actions include the request for the first stage.
    pub fn new(rules: Rules, epoch: Epoch) -> Self {
        let request = PlanRequest { stage: StageIndex(0), serial: 0 };
        Self {
            tracker: FaultTracker::new(&rules),
            outages: Outages::default(),
            ranking: Ranking::new(rules.tune_ranks),
            time_limits: TimeLimits::default(),
            policy: Policy::of(&rules),
            rules,
            epoch,
            now: Duration::ZERO,
            paused: Duration::ZERO,
            phase: Phase::Planning(request),
            plan_requests: 1,
            passes: 0,
            stages: Vec::new(),
            nodes: Nodes::default(),
            starting: 0,
            gathered: None,
            deserted_since: None,
            attempts: HashMap::new(),
            attempt_count: 0,
            had_stragglers: false,
            had_retries: false,
            should_dispatch: false,
            actions: vec![Action::Plan(request)],
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let lease = self.nodes.longest_silent().next().map(|node| self.nodes[node].heard + self.rules.lease);
        let patience = self.deserted_since.zip(self.rules.wait).map(|(since, wait)| since + wait);
        let deadlines = [lease, patience, self.ranking.next_interval].into_iter().flatten();
        deadlines.min().filter(|_| self.phase != Phase::Halted).map(|deadline| deadline + self.paused)
    }

    /// Everything that the node should be doing, whether or not it has been told before.
    pub fn orders(&self, id: NodeId) -> Orders {
        let node = &self.nodes[id];
        let attempts = || node.attempts.iter().map(|id| &self.attempts[id]);
        Orders {
            new: attempts().filter(|a| a.assignment.attempt > node.seen).map(Attempt::order).collect(),
            held: attempts().map(|a| (a.assignment.attempt, a.cut.map(|cut| cut.from))).collect(),
            latest: node.latest,
            start_within: self.start_within(id),
            reserve: self.reserve(id),
            leave: node.time_left == TimeLeft::NothingMoreToDo,
            keeps_wish: node.wants_task && attempts().any(|a| self.stages[a.stage().index()].plan.is_carried),
        }
    }

    /// How often workers should report. Small clusters report more often, so that tasks can be split more exactly.
    pub fn pull_interval(&self) -> Duration {
        let by_size = Duration::from_micros(500) * self.nodes.admitted();
        by_size.clamp(Duration::from_millis(200), Duration::from_secs(1)).min(self.rules.lease / 4)
    }

    /// Whether a node's cores take their units from one cursor. See `Policy::adapts`.
    pub fn shares_cursor(&self) -> bool {
        self.policy.adapts
    }

    pub fn is_current(&self, request: PlanRequest) -> bool {
        self.phase == Phase::Planning(request)
    }

    pub fn results(&self, stage: StageIndex) -> Arc<Vec<KeptResult>> {
        self.stages[stage.index()].results.clone()
    }

    /// Whether some unit may have had two writers at once, or may have one still.
    pub fn had_stragglers(&self) -> bool {
        self.had_stragglers
    }

    /// The units of the stage that have gone wrong, each with the node of every such try, in order.
    pub fn failures(&self, stage: StageIndex) -> impl Iterator<Item = (Unit, &[NodeId])> {
        self.tracker
            .troubled_units(stage)
            .map(move |unit| (unit, &self.tracker.history(stage, unit).failed_on[..]))
    }

    /// Whether some unit may have been started more than once.
    pub fn had_repeats(&self) -> bool {
        self.had_stragglers || self.had_retries
    }

    pub fn record(&self, stage: StageIndex) -> StageRecord {
        self.stages[stage.index()].record
    }

    /// Whether a stage is running, and has no unit left to give out, now or later.
    pub fn has_given_out_all(&self) -> bool {
        let Phase::Running(stage) = self.phase else { return false };
        self.stages[stage.index()].queue.len() == 0 && !self.stages[stage.index()].plan.is_open
    }

    pub fn has_quorum(&self) -> bool {
        self.gathered.is_some()
    }

    /// How many attempts the node has been given.
    pub fn attempts_given(&self, node: NodeId) -> u64 {
        self.nodes[node].ordinal
    }

    /// `None` for a node that has neither been observed nor came with a rank.
    pub fn ranked(&self, node: NodeId) -> Option<Ranked> {
        self.ranking.model.ranked(node)
    }

    pub fn waiting(&self) -> Option<Waiting> {
        let (present, starting) = (self.nodes.admitted(), self.starting);
        let short_of_time = || {
            let nodes = self.nodes.ids().filter(|&node| self.nodes[node].connected);
            nodes.filter(|&node| self.nodes[node].time_left != TimeLeft::Enough)
        };
        if self.gathered.is_some() && present == 0 && short_of_time().next().is_some() {
            return Some(Waiting::Allocation);
        }
        if self.gathered.is_none() || present == 0 {
            let needed = match self.rules.quorum {
                _ if self.gathered.is_some() => 1,
                Quorum::AtLeast(count) => count,
                Quorum::AllStarted => (present + starting).max(1),
            };
            return Some(Waiting::Workers { present, needed, starting });
        }
        let silent = self.silences().next().map(|(node, _)| node);
        silent.into_iter().chain(self.nodes.last_to_end()).chain(short_of_time()).find_map(|node| {
            let attempt = &self.attempts[self.nodes[node].attempts.first()?];
            let unit = attempt.running_units().next().or(attempt.open.first())?;
            let silence = self.is_silent(node).then(|| self.now - self.nodes[node].heard);
            Some(Waiting::Unit { node, stage: attempt.stage(), unit, silence })
        })
    }

    pub(crate) fn log(&mut self, log_event: LogEvent) {
        self.actions.push(Action::Log(log_event));
    }

    pub(crate) fn abort(&mut self, unit: Option<(StageIndex, Unit)>, error: Error) {
        if std::mem::replace(&mut self.phase, Phase::Halted) != Phase::Halted {
            self.actions.push(Action::Abort { unit, error });
        }
    }
}
