//! Carrying out verdicts: strikes, the blacklist, and the trials by which a node returns from it.

use std::time::Duration;

use marla_common::events::LogEvent;
use marla_common::options::StrikeRule;
use marla_common::stage::Role;
use marla_common::{NodeId, StageIndex};

use crate::Action;
use crate::conduct::Standing;
use crate::fault_tracker::Verdict;
use crate::machine::Scheduler;

/// The pause before a blacklisted node's first trial. It doubles with each trial, also after a return.
const FIRST_TRIAL: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

impl Scheduler {
    pub fn is_blacklisted(&self, node: NodeId) -> bool {
        self.nodes[node].standing >= Standing::Trial
    }

    /// Blacklisted with no way back, so that its worker is sent away.
    pub fn is_banned(&self, node: NodeId) -> bool {
        self.is_blacklisted(node)
            && (self.rules.strike_rule == StrikeRule::Paper || self.tracker.conduct(node).strikes.was_caught)
    }

    pub(crate) fn carry_out(&mut self, verdicts: Vec<Verdict>) {
        for Verdict { node, strikes } in verdicts {
            self.update_standing(node);
            let is_struck = !strikes.is_empty();
            for (strikes, cause) in strikes {
                self.log_strike(node, strikes, cause);
            }
            self.remember_strikes(node);
            if self.is_banned(node) {
                if self.nodes[node].connected {
                    self.dismiss(node, "it was blacklisted");
                }
            } else if is_struck && self.is_blacklisted(node) {
                for id in self.nodes[node].attempts.clone() {
                    self.withdraw(id, "its node was blacklisted");
                }
                self.release_queued(node);
                self.await_trial(node);
            }
        }
    }

    pub(crate) fn log_strike(&mut self, node: NodeId, strikes: u32, cause: String) {
        self.log(LogEvent::Struck { node, strikes, blacklisted: strikes >= self.rules.strikes, cause });
    }

    fn remember_strikes(&mut self, id: NodeId) {
        let strikes = self.tracker.conduct(id).strikes;
        if strikes != self.nodes[id].remembered {
            self.nodes.update(id, |node| node.remembered = strikes);
            self.actions.push(Action::RememberStrikes { node: id, strikes });
        }
    }

    pub(crate) fn update_standing(&mut self, id: NodeId) {
        let standing = self.tracker.standing(id);
        if standing == self.nodes[id].standing {
            return;
        }
        self.nodes.update(id, |node| node.standing = standing);
        self.should_dispatch = true;
        if standing == Standing::Probation && self.rules.strike_rule == StrikeRule::Fair {
            // It waits for its peers to do some runs, and what was dealt out to it may be all that is left.
            for stage in self.stages.iter_mut().filter(|stage| stage.role != Role::Pinned) {
                while let Some(task) = stage.queue.take_bound(id) {
                    stage.queue.give_back(task);
                }
            }
        }
    }

    /// How long a blacklisted node has yet to wait for its next trial.
    pub fn time_to_trial(&self, node: NodeId) -> Duration {
        self.nodes[node].next_trial.saturating_sub(self.now)
    }

    pub(crate) fn await_trial(&mut self, id: NodeId) {
        let pause = FIRST_TRIAL.saturating_mul(2u32.saturating_pow(self.nodes[id].trials)).min(LONGEST_PAUSE);
        let due = self.now + pause;
        self.nodes.update(id, |node| node.next_trial = due);
    }

    /// A trial's failure is charged to nobody, and tells nothing unless the unit is likely to be sound.
    pub(crate) fn try_blacklisted(&mut self, node: NodeId, index: StageIndex) {
        let (is_needed, trials) = (self.nodes.admitted() == 0, self.nodes[node].trials);
        let stage = &mut self.stages[index.index()];
        if self.now < self.nodes[node].next_trial
            || self.outages.is_on()
            || stage.role == Role::Pinned
            || stage.role == Role::Check && !is_needed
        {
            return;
        }
        let untried = stage.queue.take_untried(trials);
        let Some(task) = untried.or_else(|| is_needed.then(|| stage.queue.take_one_returned())?) else {
            return;
        };
        self.nodes.update(node, |node| node.trials += 1);
        self.tracker.conduct_mut(node).is_on_trial = true;
        self.update_standing(node);
        self.assign(node, index, task);
    }

    /// The node has finished a unit.
    pub(crate) fn pass_trial(&mut self, node: NodeId) {
        if self.nodes[node].standing == Standing::Trial && !self.is_banned(node) {
            self.tracker.conduct_mut(node).readmit();
            self.remember_strikes(node);
            self.log(LogEvent::Returned { node });
        }
    }

    /// An attempt of the node has ended.
    pub(crate) fn end_trial(&mut self, node: NodeId) {
        if std::mem::take(&mut self.tracker.conduct_mut(node).is_on_trial) {
            self.update_standing(node);
            self.await_trial(node);
        }
    }
}
