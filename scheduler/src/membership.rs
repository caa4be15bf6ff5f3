//! Nodes coming and going: the quorum, leases, and patience when none is left.

use std::time::Duration;

use marla_common::causes::Departure;
use marla_common::events::LogEvent;
use marla_common::options::Quorum;
use marla_common::stage::Role;
use marla_common::text::{counted, time};
use marla_common::{Error, NodeId, StageIndex};

use crate::Action;
use crate::conduct::Standing;
use crate::machine::Scheduler;
use crate::speed::Speed;

impl Scheduler {
    pub(crate) fn expire_leases(&mut self) {
        let expired = |node: &NodeId| self.nodes[*node].heard + self.rules.lease <= self.now;
        for node in self.nodes.longest_silent().take_while(expired).collect::<Vec<_>>() {
            self.lose(node, Departure::LeaseExpired(self.rules.lease));
        }
    }

    /// Whether the node has missed several reports in a row. Its lease may still hold.
    pub(crate) fn is_silent(&self, node: NodeId) -> bool {
        self.now > self.nodes[node].heard + self.pull_interval() * 5
    }

    /// Those nodes, each with the length of its silence, longest first.
    pub fn silences(&self) -> impl Iterator<Item = (NodeId, Duration)> {
        let silent = self.nodes.longest_silent().take_while(|&node| self.is_silent(node));
        silent.map(|node| (node, self.now - self.nodes[node].heard))
    }

    /// The node leaves, or is sent away, and is not blamed for what it held.
    pub(crate) fn dismiss(&mut self, node: NodeId, reason: Departure) {
        for id in self.nodes[node].attempts.clone() {
            self.withdraw(id, &reason.to_string());
        }
        self.disconnect(node, reason);
    }

    pub(crate) fn disconnect(&mut self, id: NodeId, reason: Departure) {
        self.nodes.update(id, |node| {
            (node.connected, node.wants_task, node.speed) = (false, false, Speed::default())
        });
        self.release_queued(id);
        self.should_dispatch = true;
        self.log(LogEvent::Left {
            node: id,
            lost: reason.is_loss(),
            reason: Some(reason),
            cause: reason.to_string(),
        });
        self.actions.push(Action::Dismiss(id));
    }

    /// Frees what was set aside for a node that is gone. What only it could do is skipped.
    pub(crate) fn release_queued(&mut self, node: NodeId) {
        for index in 0..self.stages.len() {
            let stage = &mut self.stages[index];
            let mut skipped = Vec::new();
            while let Some(task) = stage.queue.take_bound(node) {
                match stage.plan.role {
                    Role::Pinned => skipped.extend(task.units.iter()),
                    _ => stage.queue.give_back(task),
                }
            }
            if stage.plan.role == Role::Pinned {
                skipped.extend(stage.queue.take_home(node, u64::MAX).iter());
            }
            for unit in skipped {
                let error = Error::failed(format!("{} is gone", self.nodes[node].name));
                self.skip(StageIndex(index as u32), unit, error);
            }
        }
    }

    /// How many nodes may be given new work, or soon will be.
    pub(crate) fn usable(&self) -> u32 {
        self.nodes.count(Standing::Good) + self.nodes.count(Standing::Suspect) + self.starting
    }

    pub(crate) fn count_workers(&mut self) {
        let present = self.nodes.admitted();
        if self.gathered.is_none() {
            // A job in a pool may never have slots on all its nodes at once.
            let awaiting = || self.nodes.ids().filter(|&node| self.nodes[node].awaits_slots()).count() as u32;
            let present = present + if self.nodes.without_slots() > 0 { awaiting() } else { 0 };
            self.gathered = match self.rules.quorum {
                Quorum::AtLeast(needed) => (present >= needed.max(1)).then_some(needed.max(1)),
                Quorum::AllStarted => (present > 0 && self.starting == 0).then_some(present),
            };
            self.should_dispatch |= self.gathered.is_some();
        }
        // A worker that has no slots for now is expected to get some, like one that is starting.
        let without_slots = self.nodes.without_slots();
        let is_short = match (self.gathered, self.rules.quorum) {
            (None, Quorum::AtLeast(needed)) => present + without_slots < needed.max(1),
            _ => present + without_slots == 0,
        };
        let deserted = self.starting == 0 && is_short;
        self.deserted_since = deserted.then(|| self.deserted_since.unwrap_or(self.now));
    }

    pub(crate) fn stop_if_deserted(&mut self) {
        let Some((since, wait)) = self.deserted_since.zip(self.rules.wait) else { return };
        if self.now < since + wait {
            return;
        }
        let blacklisted = self.nodes.ids().filter(|&node| self.is_blacklisted(node)).count() as u64;
        let mut message = match (self.rules.quorum, self.nodes.admitted()) {
            (Quorum::AtLeast(needed), present @ 1..) => {
                format!(
                    "only {present} of the {needed} workers that --min-nodes asks for came in {}",
                    time(wait)
                )
            }
            _ => format!("there was no usable worker for {}", time(wait)),
        };
        if blacklisted > 0 {
            let (nodes, higher) = (counted(blacklisted, "node"), self.rules.strikes.saturating_add(1));
            message += &format!(" ({nodes} blacklisted; --strikes {higher} lifts that)");
        }
        self.abort(None, Error::resumable(message));
    }
}
