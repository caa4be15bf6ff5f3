//! Every event that the scheduler handles, in one place: `handle`, and then one `on_…` function for each event.
//!
//! These functions say what happens. The files that they call say how:
//!
//! - `membership`: nodes come and go, and their leases run out
//! - `progress`: a worker reports finished units, or gives some up
//! - `failures`, `deaths`, `outage`: units fail or are lost; `fault_tracker` and `blacklist` decide who is to blame
//! - `walk`: from stage to stage, and back for a redo
//! - `dispatch`, `sizing`, `task_cost`, `rescue`: which units a node gets next
//! - `time_limits`: which units are worth starting before an allocation ends

use std::time::Duration;

use marla_common::causes::{Departure, StrikeReason};
use marla_common::events::LogEvent;
use marla_common::ranks::Ranked;
use marla_common::stage::{Growth, Role};
use marla_common::wire::Status;
use marla_common::{NodeId, StageIndex, Unit};

use crate::conduct::StrikeCause;
use crate::machine::{Phase, Scheduler};
use crate::nodes::Node;
use crate::policy::Clue;
use crate::progress::sane_seconds;
use crate::task_cost::sane_cost;
use crate::time_limits::TimeLeft;
use crate::{Action, Event, PlanRequest, PlannedStage, Strikes};

impl Scheduler {
    /// `now` is the time since the master started.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Action> {
        if let Event::Paused(pause) = event {
            self.paused += pause;
        }
        self.now = now.saturating_sub(self.paused).max(self.now);
        let asker = if let Event::Heard { node, .. } = &event { Some(*node) } else { None };
        match event {
            Event::Named { name, strikes, ranked } => self.on_named(name, strikes, ranked),
            Event::Starting(count) => self.on_starting(count),
            Event::Coming(length) => self.time_limits.coming = length,
            Event::Joined { node, slots, capacity } => self.on_joined(node, slots, capacity),
            Event::Heard { node, status } => self.on_heard(node, status),
            Event::Disconnected { node } => self.on_disconnected(node),
            Event::Planned { request, stage } => self.on_planned(request, stage),
            Event::Released { request, stage } => self.on_released(request, stage),
            Event::Grown { stage, growth } => self.on_grown(stage, growth),
            Event::Damaged { request, stage, units } => self.on_damaged(request, stage, &units),
            Event::Halted => self.phase = Phase::Halted,
            Event::Tick => self.on_tick(),
            Event::Paused(_) => {}
        }
        // Whatever the event was, it may have finished the stage, completed the quorum or freed some units.
        self.finish_stage_if_complete();
        self.review_time_limits(asker);
        self.count_workers();
        self.dispatch(asker);
        std::mem::take(&mut self.actions)
    }

    fn on_named(&mut self, name: String, strikes: Strikes, ranked: Option<Ranked>) {
        let node =
            self.nodes.add(Node { name: name.clone(), weight: 1.0, remembered: strikes, ..Node::default() });
        self.tracker.add_node(strikes);
        self.ranking.add_node(ranked);
        self.log(LogEvent::Named { node, name });
        self.update_standing(node);
        self.await_trial(node);
        if strikes.count > 0 {
            let sentence = "strikes from an earlier run of the same commands".into();
            self.log_strike(node, strikes.count, StrikeCause { reason: StrikeReason::CarriedOver, sentence });
        }
        if let Some(Ranked { rank, incapable }) = ranked {
            self.log(LogEvent::Ranked { node, rank: rank.round() as u8, incapable });
            self.weigh(node, Clue::StoredRank(Ranked { rank, incapable }));
        }
    }

    fn on_starting(&mut self, count: u32) {
        self.starting = count;
        self.should_dispatch |= count == 0;
    }

    fn on_joined(&mut self, id: NodeId, slots: u32, capacity: f64) {
        self.lose(id, Departure::JoinedAgain);
        let now = self.now;
        self.nodes.update(id, |node| {
            (node.connected, node.slots, node.heard, node.sequence) = (true, slots.max(1), now, 0);
            (node.latest, node.seen) = Default::default();
            (node.limit, node.time_left, node.mean_time, node.has_started_units) = Default::default();
        });
        self.weigh(id, Clue::Capacity(capacity));
    }

    fn on_heard(&mut self, id: NodeId, status: Status) {
        if !self.nodes[id].connected || status.sequence <= self.nodes[id].sequence {
            return;
        }
        self.follow_slots(id, status.slots);
        self.follow_time_left(id, status.time_left);
        // This comes before the worker's report, which may no longer list the units that it has just cancelled.
        if status.leaving && self.is_at_its_limit(id) {
            self.note_cut_off_units(id);
        }
        let now = self.now;
        let task_cost = if self.policy.adapts { sane_cost(status.task_cost) } else { 0.0 };
        let ages =
            status.attempts.iter().flat_map(|progress| &progress.running).map(|&(_, age)| sane_seconds(age));
        self.nodes.update(id, |node| {
            (node.heard, node.sequence, node.seen) = (now, status.sequence, status.seen);
            let can_start_units = status.slots > 0 && node.time_left == TimeLeft::Enough;
            // A wish sent before the last task arrived has already been granted.
            node.wants_task = status.wants_task && can_start_units && status.seen >= node.latest;
            node.has_started_units |=
                status.attempts.iter().any(|progress| progress.running.len() + progress.finished.len() > 0);
            node.speed.set_running(ages);
            node.task_cost = task_cost;
        });
        for progress in status.attempts {
            if self.attempts.get(&progress.attempt).is_some_and(|attempt| attempt.node == id) {
                self.take_progress(progress, status.leaving);
            }
        }
        if status.leaving && self.nodes[id].connected {
            let reason = match () {
                () if self.phase == Phase::Halted => Departure::JobEnded,
                () if self.nodes[id].time_left == TimeLeft::NothingMoreToDo => Departure::OutOfTime,
                () if self.is_at_its_limit(id) => Departure::TimeLimit,
                () => Departure::AskedToStop,
            };
            self.dismiss(id, reason);
        }
        self.estimate_end(id);
    }

    fn on_disconnected(&mut self, node: NodeId) {
        self.lose(node, Departure::ConnectionClosed);
    }

    fn on_planned(&mut self, request: PlanRequest, planned: PlannedStage) {
        if !self.is_current(request) {
            return;
        }
        let (index, plan) = (request.stage, &planned.plan);
        match self.stages.get_mut(index.index()) {
            Some(stage) if stage.is_planned_as(plan) => {
                stage.manifest = request.serial;
                self.on_grown(index, Growth { units: plan.units, bytes: plan.bytes, is_open: plan.is_open });
            }
            _ => self.replace_stages_from(request, planned),
        }
        self.run_stage(index);
        for node in self.nodes.ids() {
            let may_work = self.nodes[node].is_admitted() || self.nodes[node].awaits_slots();
            if self.stages[index.index()].plan.role == Role::Pinned && !may_work {
                self.release_queued(node);
            }
        }
    }

    fn on_grown(&mut self, index: StageIndex, Growth { units, bytes, is_open }: Growth) {
        let Some(stage) = self.stages.get_mut(index.index()).filter(|stage| stage.plan.is_open) else {
            return;
        };
        stage.plan.is_open = is_open;
        if units > stage.plan.units {
            stage.grow_to(units);
            self.should_dispatch = true;
            self.log(LogEvent::Grown { stage: index, units, bytes });
        }
    }

    fn on_released(&mut self, request: PlanRequest, index: StageIndex) {
        if self.is_current(request) {
            let stage = &mut self.stages[index.index()];
            stage.released = (0..stage.plan.units).filter(|&unit| stage.finished(unit).is_some()).collect();
            self.request_plan(request.stage);
        }
    }

    fn on_damaged(&mut self, request: PlanRequest, stage: StageIndex, units: &[Unit]) {
        if self.is_current(request) {
            self.request_plan(request.stage);
            self.reject_damaged(stage, units);
        }
    }

    fn on_tick(&mut self) {
        if self.phase != Phase::Halted {
            self.expire_leases();
            self.rank_if_due();
            self.stop_if_deserted();
        }
    }
}
