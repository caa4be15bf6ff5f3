//! What a simulated node does: join, pull, run units and suffer its faults.

use std::time::Duration;

use marla_common::events::LogEvent;
use marla_common::fault::{FaultKind, INJECTED_FAILURE};
use marla_common::unit_result::Piece;
use marla_common::wire::{self, Finished};
use marla_common::{AttemptId, Error, NodeId, Unit};
use marla_scheduler::Event;
use marla_scheduler::worker::{Instruction, SlotId, UnitOutcome, WorkerEvent, WorkerMachine};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::{AttemptModel, NEWS_DELAY, Node, NodeState, Step, World};
use crate::simulator::network::bounded_duration;
use crate::simulator::scene::MAP_STAGE;

/// How long a worker waits before it repeats a lost request.
const RETRY: Duration = Duration::from_millis(20);

/// A factor with mean 1 and about this standard deviation: log-normal, by Box and Muller.
fn luck(random: &mut ChaCha8Rng, spread: f64) -> f64 {
    let (radius, turn): (f64, f64) = random.random();
    let normal = (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * turn).cos();
    (spread * normal - spread * spread / 2.0).exp()
}

impl World<'_> {
    pub(super) fn join(&mut self, id: NodeId) {
        let (node, described) = (&mut self.nodes[id.index()], &self.scene.cluster.nodes[id.index()]);
        node.state = NodeState::Joined;
        let (slots, capacity) = (node.slots, described.capacity());
        self.feed(None, Event::Joined { node: id, slots, capacity });
        self.log(LogEvent::Joined {
            node: id,
            cores: slots,
            slots: None,
            kernel: String::new(),
            local: false,
            processors: None,
            is_successor: false,
        });
    }

    pub(super) fn end_session(&mut self, id: NodeId, state: NodeState) {
        let node = &mut self.nodes[id.index()];
        node.machine = WorkerMachine::new(node.slots, self.scheduler.shares_cursor());
        node.attempts.clear();
        node.has_news = false;
        if node.state != NodeState::Dead {
            node.state = if self.scheduler.is_banned(id) { NodeState::Dead } else { state };
        }
    }

    /// The worker sends its last report and leaves.
    pub fn leave(&mut self, id: NodeId) {
        let node = &mut self.nodes[id.index()];
        if std::mem::replace(&mut node.state, NodeState::Dead) == NodeState::Joined {
            node.machine.handle(self.now, WorkerEvent::Leaving);
            let status = node.machine.status(self.now, wire::ROOM_FOR_RESULTS);
            let running = status.attempts.iter().flat_map(|progress| &progress.running);
            self.core_use.cut_off += running.map(|&(_, age)| f64::from(age)).sum::<f64>();
            self.feed(Some(id), Event::Heard { node: id, status });
        }
    }

    /// Schedules a pull, unless one is due sooner.
    pub(super) fn pull_at(&mut self, id: NodeId, at: Duration) {
        let node = &mut self.nodes[id.index()];
        let at = at.max(node.mute_until);
        if at < node.next_pull && node.state != NodeState::Dead {
            node.next_pull = at;
            self.schedule(at, Step::Pull(id));
        }
    }

    pub(super) fn pull(&mut self, id: NodeId) {
        let (moment, node) = (self.moment(), &mut self.nodes[id.index()]);
        node.next_pull = Duration::MAX;
        let happens = |share| self.random.random_bool(share);
        // A worker learns of its faults from its first answer.
        let is_lost = node.machine.has_reported()
            && node.state != NodeState::Dead
            && node.faults.loses_request(moment, node.machine.ordinal(), happens);
        match node.state {
            NodeState::Dead => return,
            _ if is_lost || self.now < node.mute_until => return self.pull_at(id, self.now + RETRY),
            NodeState::Dismissed => self.join(id),
            NodeState::Joined => {}
        }
        let time_left = self.time_left(id).filter(|_| self.scene.model.knows_limit);
        let node = &mut self.nodes[id.index()];
        node.machine.handle(self.now, WorkerEvent::TimeLeft(time_left));
        let status = node.machine.status(self.now, wire::ROOM_FOR_RESULTS);
        node.has_news = false;
        self.count_faults(id);
        self.feed(Some(id), Event::Heard { node: id, status });
        let (node, model) = (&mut self.nodes[id.index()], &self.scene.model);
        if node.state == NodeState::Joined {
            let orders = self.scheduler.orders(id);
            // Drawn here and not on `Prepare`, so that a fault which strikes now does not shift the random sequence.
            node.attempts.extend(orders.new.iter().map(|assignment| AttemptModel {
                id: assignment.attempt,
                stage: assignment.stage,
                ordinal: assignment.ordinal,
                earlier_failures: assignment.earlier_failures,
                ready: self.now + model.task_cost,
                luck: if model.spread > 0.0 { luck(&mut self.random, model.spread) } else { 1.0 },
            }));
            node.machine.handle(self.now, WorkerEvent::Answered(orders));
            self.inject_faults(id);
            self.follow_instructions(id);
        }
        let heartbeat = self.now + self.scheduler.pull_interval();
        if self.nodes[id.index()].heartbeat.replace(heartbeat).is_none() {
            self.schedule(heartbeat, Step::Heartbeat(id));
        }
        self.tell_news(id);
    }

    pub(super) fn on_heartbeat(&mut self, id: NodeId) {
        let heartbeat = &mut self.nodes[id.index()].heartbeat;
        heartbeat.take_if(|due| *due <= self.now);
        match *heartbeat {
            Some(later) => self.schedule(later, Step::Heartbeat(id)),
            None => self.pull(id),
        }
    }

    pub(super) fn tell_news(&mut self, id: NodeId) {
        if self.nodes[id.index()].has_news {
            self.pull_at(id, self.now + NEWS_DELAY);
        }
    }

    pub(super) fn inject_faults(&mut self, id: NodeId) {
        loop {
            let (moment, node) = (self.moment(), &mut self.nodes[id.index()]);
            match node.faults.fire(moment, node.machine.ordinal()) {
                None => return self.count_faults(id),
                Some(FaultKind::Mute(time)) => node.mute_until = self.now + time,
                Some(kind) => {
                    self.end_session(id, NodeState::Dead);
                    if kind == FaultKind::Crash {
                        self.feed(None, Event::Disconnected { node: id });
                    }
                }
            }
        }
    }

    /// As on a real node, the master hears of fired faults with the node's next pull.
    fn count_faults(&mut self, id: NodeId) {
        for fault in self.nodes[id.index()].faults.take_fired() {
            self.log(LogEvent::Fired { fault, times: 1 });
        }
    }

    pub(super) fn end_unit(&mut self, id: NodeId, slot: SlotId, attempt: AttemptId) {
        let (moment, node) = (self.moment(), &mut self.nodes[id.index()]);
        // The unit may have been cancelled meanwhile.
        let Some((_, unit)) = node.machine.running_on(slot).filter(|&(running, _)| running == attempt) else {
            return;
        };
        let Some(&AttemptModel { stage, ordinal, earlier_failures, .. }) =
            node.attempts.iter().find(|held| held.id == attempt)
        else {
            return;
        };
        if node.faults.fails_run(moment, ordinal, (stage, unit, earlier_failures)) {
            let outcome = UnitOutcome::Failed(Error::failed(INJECTED_FAILURE));
            node.machine.handle(self.now, WorkerEvent::UnitEnded { slot, outcome });
            self.follow_instructions(id);
            return self.tell_news(id);
        }
        let done = Finished {
            unit,
            result: Piece::default().into(),
            bytes: self.scene.work_of(stage, unit),
            ..Finished::default()
        };
        node.machine.handle(self.now, WorkerEvent::UnitEnded { slot, outcome: UnitOutcome::Finished(done) });
        self.mapped_units += u64::from(stage == MAP_STAGE);
        let progress = self.moment().progress;
        while let Some((_, node)) = self.milestones.pop_if(|(share, _)| *share <= progress) {
            self.schedule(self.now, Step::Fault(node));
        }
        self.follow_instructions(id);
        self.tell_news(id);
    }

    pub(super) fn follow_instructions(&mut self, id: NodeId) {
        while let Some(instruction) = self.nodes[id.index()].machine.next_instruction(self.now) {
            let node = &mut self.nodes[id.index()];
            match instruction {
                Instruction::Prepare(assignment) => {
                    let until = self.now + self.scene.model.task_cost;
                    node.machine
                        .handle(self.now, WorkerEvent::Opening { attempt: assignment.attempt, until });
                }
                Instruction::Start { slot, attempt, unit } => self.start_unit(id, slot, attempt, unit),
                Instruction::Release(attempt) => {
                    node.attempts.retain(|held| held.id != attempt);
                    // A simulated unit stops at once when it is cancelled.
                    let cancelled: Vec<_> =
                        node.machine.busy_slots().filter(|&(_, of)| of == attempt).collect();
                    for (slot, _) in cancelled {
                        let outcome = UnitOutcome::Failed(Error::cancelled());
                        node.machine.handle(self.now, WorkerEvent::UnitEnded { slot, outcome });
                    }
                }
                Instruction::Pull => node.has_news = true,
                Instruction::Leave => return self.end_allocation(id),
                // Simulated units need no flush, and simulated slots hold nothing.
                Instruction::Flush(_) | Instruction::AddSlot(_) | Instruction::RemoveSlot(_) => {}
            }
        }
    }

    /// A unit moves its bytes and then computes. The units of other slots overlap it.
    fn start_unit(&mut self, id: NodeId, slot: SlotId, attempt: AttemptId, unit: Unit) {
        let (scene, moment) = (self.scene, self.moment());
        let Node { machine, attempts, faults, pace, .. } = &mut self.nodes[id.index()];
        let Some(held) = attempts.iter().find(|held| held.id == attempt) else { return };
        let Some(slowdown) = faults.slowdown(moment, held.ordinal) else {
            let outcome = UnitOutcome::Failed(Error::failed(INJECTED_FAILURE));
            return machine.handle(self.now, WorkerEvent::UnitEnded { slot, outcome });
        };
        let usual = scene.seconds_of(held.stage, unit, pace.bytes_per_second);
        let nominal = bounded_duration(usual * slowdown * held.luck);
        let (start, traffic) = (self.now.max(held.ready), scene.traffic_of(held.stage, unit, id));
        let fetched = self.surroundings.borrow_mut().network.transfer(id, start, traffic);
        let end = pace.finish(fetched, nominal).max(fetched);
        self.schedule(end, Step::UnitEnd { node: id, slot, attempt });
    }
}
