//! MARLA's FaultTracker: who is to blame for a failure, the node, the data or neither.
//!
//! A failure cannot be judged when it happens, because the unit may be one that fails everywhere. So it waits until its
//! units have been completed or given up. Under the paper's rule it is a strike if other nodes completed them. Under
//! the fair rule the node must also fail clearly more often than its peers, which `evidence` decides.
//!
//! Every strike is given by `FaultTracker::strike`, and `blacklist` carries it out.

mod disputes;
mod units;

use std::collections::{BTreeMap, BTreeSet};

use marla_common::causes::StrikeReason;
use marla_common::options::{Rules, StrikeRule};
use marla_common::{AttemptId, NodeId, StageIndex, Unit};

use crate::Strikes;
use crate::conduct::{Conduct, ProvenFailure, RunsSnapshot, Standing, StrikeCause};
use crate::evidence::Tally;

pub use disputes::Dispute;
use units::UnitHistory;

/// A failure has been judged: the node's standing may have changed.
#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub node: NodeId,
    /// The strikes that it got: the number of each, from 1, and its cause.
    pub strikes: Vec<(u32, StrikeCause)>,
}

/// What went wrong on a node.
#[derive(Clone, Copy)]
pub enum FailureKind {
    /// Each of the units failed. The snapshot is from when their attempt was given out.
    Runs(RunsSnapshot),
    /// The worker was lost, which is one failure however many units it ran.
    Loss(RunsSnapshot),
    /// The units' pieces did not match their checksums.
    Damage,
}

struct Failure {
    node: NodeId,
    kind: FailureKind,
    stage: StageIndex,
    units: Vec<Unit>,
    /// How many of its units no other node has completed yet.
    unproven: usize,
    cause: StrikeCause,
}

impl Failure {
    fn failed_runs(&self) -> u64 {
        match self.kind {
            FailureKind::Runs(_) => self.units.len() as u64,
            FailureKind::Loss(_) => 1,
            FailureKind::Damage => 0,
        }
    }
}

/// What became of a failure's units.
#[derive(Clone, Copy, PartialEq)]
enum Resolution {
    CompletedByOthers,
    CompletedByItself,
    /// The data or an outage was at fault, or the units are no longer wanted.
    Excused,
}

pub struct FaultTracker {
    limit: u32,
    rule: StrikeRule,
    conduct: Vec<Conduct>,
    /// The sum of all nodes' tallies.
    tally: Tally,
    /// How many failed runs, on all nodes, are yet to be judged.
    unjudged_runs: u64,
    /// The nodes that wait for their peers to do enough runs for a comparison.
    resting: BTreeSet<NodeId>,
    writers_of_damage: BTreeSet<NodeId>,
    units: BTreeMap<(StageIndex, Unit), UnitHistory>,
    failures: BTreeMap<u64, Failure>,
    failure_count: u64,
    /// An attempt earns one strike, however many wrong results it computed or right ones it rejected.
    struck_attempts: BTreeSet<AttemptId>,
}

impl FaultTracker {
    pub fn new(rules: &Rules) -> Self {
        let (conduct, tally, resting, writers_of_damage, units, failures, struck_attempts) =
            Default::default();
        Self {
            limit: rules.strikes,
            rule: rules.strike_rule,
            conduct,
            tally,
            unjudged_runs: 0,
            resting,
            writers_of_damage,
            units,
            failures,
            failure_count: 0,
            struck_attempts,
        }
    }

    pub fn add_node(&mut self, strikes: Strikes) {
        self.conduct.push(Conduct { strikes, ..Conduct::default() });
    }

    pub fn conduct(&self, node: NodeId) -> &Conduct {
        &self.conduct[node.index()]
    }

    pub fn conduct_mut(&mut self, node: NodeId) -> &mut Conduct {
        &mut self.conduct[node.index()]
    }

    pub fn standing(&self, node: NodeId) -> Standing {
        self.conduct(node).standing(self.rule, self.limit)
    }

    /// The share of all runs that failed although their units were sound.
    pub fn usual_failure_share(&self) -> f64 {
        self.tally.share()
    }

    /// The runs of the node and of its peers so far.
    pub fn snapshot(&self, node: NodeId) -> RunsSnapshot {
        let own = self.conduct(node).tally;
        RunsSnapshot { own, peers: self.tally.without(own) }
    }

    /// Records one failure of `node`, to be judged by what becomes of `units`. The verdicts name `node` and the
    /// other nodes that have failed the same units, since the standing of each may have changed.
    pub fn on_failed(
        &mut self,
        node: NodeId,
        kind: FailureKind,
        stage: StageIndex,
        units: &[Unit],
        cause: String,
    ) -> Vec<Verdict> {
        if units.is_empty() {
            return Vec::new();
        }
        self.failure_count += 1;
        let id = self.failure_count;
        let (mut is_new, mut shared) = (false, BTreeSet::new());
        for &unit in units {
            let history = self.history_mut(stage, unit);
            is_new |= history.failed_on.is_empty();
            shared.extend(&history.unjudged);
            history.failed_on.push(node);
            history.unjudged.push(id);
        }
        let reason = match kind {
            FailureKind::Runs(_) => StrikeReason::FailedUnits,
            FailureKind::Loss(_) => StrikeReason::LostWorker,
            FailureKind::Damage => StrikeReason::DamagedPiece,
        };
        let cause = StrikeCause { reason, sentence: cause };
        let failure = Failure { node, kind, stage, units: units.to_vec(), unproven: units.len(), cause };
        let conduct = &mut self.conduct[node.index()];
        conduct.on_failed(id, failure.failed_runs());
        self.unjudged_runs += failure.failed_runs();
        if matches!(kind, FailureKind::Damage) {
            self.writers_of_damage.insert(node);
        } else if is_new && self.rule == StrikeRule::Fair {
            let all = Tally { failed: self.tally.failed + self.unjudged_runs, ..self.tally };
            conduct.extend_streak(id, all, self.limit);
            self.resting.extend(conduct.rests_until.map(|_| node));
        }
        self.failures.insert(id, failure);
        let mut verdicts = vec![Verdict { node, strikes: Vec::new() }];
        for (id, other) in shared.iter().filter_map(|id| Some((id, self.failures.get(id)?.node))) {
            if other != node {
                self.conduct[other.index()].on_failure_shared(*id, self.limit);
                verdicts.push(Verdict { node: other, strikes: Vec::new() });
            }
        }
        verdicts
    }

    /// A failure counts against a node only once others have shown that all its units were sound.
    pub fn on_completed(&mut self, stage: StageIndex, unit: Unit, by: NodeId) -> Vec<Verdict> {
        self.tally.succeeded += 1;
        self.conduct[by.index()].on_succeeded();
        let mut verdicts = Vec::new();
        for id in self.take_unjudged(stage, unit) {
            let Some(failure) = self.failures.get_mut(&id) else { continue };
            failure.unproven -= 1;
            if failure.node == by {
                verdicts.extend(self.judge(id, Resolution::CompletedByItself));
            } else if failure.unproven == 0 {
                verdicts.extend(self.judge(id, Resolution::CompletedByOthers));
            }
        }
        verdicts
    }

    /// Compares each node whose rest is over with its peers, and lets it work again if nothing points at it.
    pub fn end_rests(&mut self) -> Vec<Verdict> {
        let is_over = |node: &&NodeId| self.conduct(**node).rests_until <= Some(self.tally.succeeded);
        let rested: Vec<_> = self.resting.iter().filter(is_over).copied().collect();
        let end = |node| {
            self.resting.remove(&node);
            self.conduct[node.index()].rests_until = None;
            self.weigh_evidence(node)
        };
        rested.into_iter().map(end).collect()
    }

    /// The data was at fault, or the unit is no longer wanted: nobody is blamed for it.
    pub fn on_given_up(&mut self, stage: StageIndex, unit: Unit) -> Vec<Verdict> {
        self.take_unjudged(stage, unit)
            .into_iter()
            .filter_map(|id| self.judge(id, Resolution::Excused))
            .collect()
    }

    /// Forgets the stages from `stage` on, whose units have been planned anew.
    pub fn on_replanned(&mut self, stage: StageIndex) -> Vec<Verdict> {
        let unjudged = self.units.split_off(&(stage, 0)).into_values().flat_map(|history| history.unjudged);
        unjudged.filter_map(|id| self.judge(id, Resolution::Excused)).collect()
    }

    /// Puts the node's failures since its last success down to an outage. Their units get the attempts back.
    pub fn excuse(&mut self, node: NodeId) {
        for id in self.conduct[node.index()].end_streak() {
            let Some(Failure { kind: FailureKind::Runs(_), stage, units, .. }) = self.failures.get(&id)
            else {
                continue;
            };
            for &unit in units {
                let history = self.units.entry((*stage, unit)).or_default();
                history.used_attempts = history.used_attempts.saturating_sub(1);
            }
            self.judge(id, Resolution::Excused);
        }
    }

    fn take_unjudged(&mut self, stage: StageIndex, unit: Unit) -> Vec<u64> {
        self.units
            .get_mut(&(stage, unit))
            .map(|history| std::mem::take(&mut history.unjudged))
            .unwrap_or_default()
    }

    fn judge(&mut self, id: u64, resolution: Resolution) -> Option<Verdict> {
        let failure = self.failures.remove(&id)?;
        let (node, runs) = (failure.node, failure.failed_runs());
        let conduct = &mut self.conduct[node.index()];
        conduct.on_judged(id, runs);
        self.unjudged_runs -= runs;
        if resolution != Resolution::Excused {
            conduct.tally.failed += runs;
            self.tally.failed += runs;
        }
        Some(match (resolution, self.rule, failure.kind) {
            (Resolution::Excused | Resolution::CompletedByItself, ..) => self.strike(node, None),
            (_, StrikeRule::Paper, _) => self.strike(node, [failure.cause]),
            // Bad data cannot explain a damaged piece, so no statistics are needed. But if most nodes' pieces are
            // damaged, the filesystem is the likelier cause.
            (_, _, FailureKind::Damage) => {
                let workers = self.conduct.iter().filter(|conduct| conduct.tally.succeeded > 0).count();
                let is_alone = 2 * self.writers_of_damage.len() <= workers;
                self.strike(node, is_alone.then_some(failure.cause))
            }
            (_, _, FailureKind::Runs(at_start) | FailureKind::Loss(at_start)) => {
                let at_proof = self.snapshot(node);
                self.conduct[node.index()].add_proven_failure(ProvenFailure {
                    at_start,
                    at_proof,
                    runs,
                    cause: Some(failure.cause),
                });
                self.weigh_evidence(node)
            }
        })
    }

    fn weigh_evidence(&mut self, node: NodeId) -> Verdict {
        let (now, conduct) = (self.snapshot(node), &mut self.conduct[node.index()]);
        // The peers' unjudged failures count in the node's favour, until they turn out to be the data's fault.
        let causes = conduct.take_strikes(now, self.unjudged_runs - conduct.unjudged_runs, self.limit);
        self.strike(node, causes)
    }

    /// Gives the node one strike for each cause, up to the limit.
    fn strike(&mut self, node: NodeId, causes: impl IntoIterator<Item = StrikeCause>) -> Verdict {
        let count = &mut self.conduct[node.index()].strikes.count;
        let strikes: Vec<_> = (count.saturating_add(1)..=self.limit).zip(causes).collect();
        *count += strikes.len() as u32;
        Verdict { node, strikes }
    }
}

#[cfg(test)]
mod tests;
