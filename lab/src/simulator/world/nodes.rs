//! What a simulated node does: join, pull, run units and suffer its faults.

use std::time::Duration;

use marla_common::events::LogEvent;
use marla_common::fault::FaultKind;
use marla_common::{AttemptId, NodeId};
use marla_scheduler::Event;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::{Due, Life, NOTICE, Node, World};
use crate::simulator::stages::MAP_STAGE;
use crate::simulator::worker::{Worker, span};

/// After a lost request.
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
        node.life = Life::Joined;
        let (slots, capacity) = (node.worker.slots() as u32, described.capacity());
        self.feed(None, Event::Joined { node: id, slots, capacity });
        self.log(LogEvent::Joined {
            node: id,
            cores: slots,
            slots: None,
            kernel: String::new(),
            local: false,
        });
    }

    pub(super) fn end_session(&mut self, id: NodeId, life: Life) {
        let node = &mut self.nodes[id.index()];
        node.worker = Worker::new(node.worker.slots() as u32, self.scheduler.shares_cursor());
        if node.life != Life::Dead {
            node.life = if self.scheduler.is_banned(id) { Life::Dead } else { life };
        }
    }

    /// Unless it pulls sooner anyway.
    pub(super) fn pull_at(&mut self, id: NodeId, at: Duration) {
        let node = &mut self.nodes[id.index()];
        let at = at.max(node.mute_until);
        if at < node.next_pull && node.life != Life::Dead {
            node.next_pull = at;
            self.schedule(at, Due::Pull(id));
        }
    }

    pub(super) fn pull(&mut self, id: NodeId) {
        let (moment, node) = (self.moment(), &mut self.nodes[id.index()]);
        node.next_pull = Duration::MAX;
        let is_dropped = |kind| matches!(kind, FaultKind::Drop(share) if self.random.random_bool(share));
        // A worker learns of its faults from its first answer.
        let is_lost =
            node.worker.has_reported() && node.faults.acting(moment, node.worker.ordinal).any(is_dropped);
        match node.life {
            Life::Dead => return,
            _ if is_lost || self.now < node.mute_until => return self.pull_at(id, self.now + RETRY),
            Life::Dismissed => self.join(id),
            Life::Joined => {}
        }
        let status = self.nodes[id.index()].worker.status(self.now);
        let asked = status.wants_task;
        self.feed(Some(id), Event::Heard { node: id, status });
        let (node, model) = (&mut self.nodes[id.index()], &self.scene.model);
        if node.life == Life::Joined {
            let luck = || if model.spread > 0.0 { luck(&mut self.random, model.spread) } else { 1.0 };
            node.worker.follow(self.scheduler.orders(id), asked, self.now + model.task_cost, luck);
            self.suffer(id);
        }
        for core in 0..self.nodes[id.index()].worker.slots() {
            let worker = &self.nodes[id.index()].worker;
            if worker.has_waiting_subtasks() && worker.is_idle(core) {
                self.start_unit(id, core);
            }
        }
        let heartbeat = self.now + self.scheduler.pull_interval();
        if self.nodes[id.index()].heartbeat.replace(heartbeat).is_none() {
            self.schedule(heartbeat, Due::Heartbeat(id));
        }
        self.tell_news(id);
    }

    pub(super) fn beat(&mut self, id: NodeId) {
        let heartbeat = &mut self.nodes[id.index()].heartbeat;
        heartbeat.take_if(|due| *due <= self.now);
        match *heartbeat {
            Some(later) => self.schedule(later, Due::Heartbeat(id)),
            None => self.pull(id),
        }
    }

    fn tell_news(&mut self, id: NodeId) {
        if self.nodes[id.index()].worker.has_news {
            self.pull_at(id, self.now + NOTICE);
        }
    }

    pub(super) fn suffer(&mut self, id: NodeId) {
        loop {
            let (moment, node) = (self.moment(), &mut self.nodes[id.index()]);
            match node.faults.fire(moment, node.worker.ordinal) {
                None => return,
                Some(FaultKind::Mute(time)) => node.mute_until = self.now + time,
                Some(kind) => {
                    self.end_session(id, Life::Dead);
                    if kind == FaultKind::Crash {
                        self.feed(None, Event::Disconnected { node: id });
                    }
                }
            }
        }
    }

    pub(super) fn end_unit(&mut self, id: NodeId, core: usize, attempt: AttemptId) {
        let bytes = |stage, unit| self.scene.work_of(stage, unit);
        let Some(stage) = self.nodes[id.index()].worker.finish(core, attempt, self.now, bytes) else {
            return;
        };
        self.mapped_units += u64::from(stage == MAP_STAGE);
        let progress = self.moment().progress;
        while let Some((_, node)) = self.milestones.pop_if(|(share, _)| *share <= progress) {
            self.schedule(self.now, Due::Fault(node));
        }
        self.start_unit(id, core);
        self.tell_news(id);
    }

    /// A unit moves its bytes and then computes. Other cores' units overlap it.
    fn start_unit(&mut self, id: NodeId, core: usize) {
        let (scene, moment) = (self.scene, self.moment());
        let Node { worker, faults, pace, .. } = &mut self.nodes[id.index()];
        while let Some((unit, held)) = worker.start(core, self.now) {
            let acting = || faults.acting(moment, held.ordinal);
            if acting().any(|kind| kind == FaultKind::Fail) {
                worker.fail(core);
                continue;
            }
            let slowdown: f64 =
                acting().map(|kind| if let FaultKind::Slow(by) = kind { by } else { 1.0 }).product();
            let by_size = scene.work_of(held.stage, unit) as f64 / pace.bytes_per_second;
            let nominal = span((by_size + scene.model.unit_cost.as_secs_f64()) * slowdown * held.luck);
            let fetched =
                self.network.transfer(id, self.now.max(held.ready), scene.traffic_of(held.stage, unit, id));
            let (end, attempt) = (pace.finish(fetched, nominal).max(fetched), held.id);
            return self.schedule(end, Due::UnitEnd { node: id, core: core as u16, attempt });
        }
    }
}
