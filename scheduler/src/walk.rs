//! The walk from stage to stage, and back to one whose units must be redone.

use std::time::Duration;

use marla_common::events::{LogEvent, Origin};
use marla_common::stage::Role;
use marla_common::{StageIndex, Unit, UnitSet};

use crate::machine::{Phase, Scheduler};
use crate::speed::Speed;
use crate::stage::StageState;
use crate::{Action, PlanRequest, PlannedStage};

impl Scheduler {
    pub(crate) fn on_planned(&mut self, request: PlanRequest, mut plan: PlannedStage) {
        if !self.is_current(request) {
            return;
        }
        let index = request.stage;
        match self.stages.get_mut(index.index()) {
            Some(stage) if stage.is_planned_as(&plan) => stage.manifest = request.serial,
            _ => {
                self.cancel_attempts(|stage| stage >= index, "its input was redone");
                let verdicts = self.tracker.on_replanned(index);
                self.carry_out(verdicts);
                self.stages.truncate(index.index());
                let (name, units, bytes, reused) =
                    (plan.name.clone(), plan.units, plan.bytes, plan.reused.len() as u64);
                self.log(LogEvent::Planned { stage: index, name, units, bytes, finished: reused, reused });
                let deaths = std::mem::take(&mut plan.deaths);
                self.stages.push(StageState::new(plan, request.serial, self.stages.last()));
                self.recall_deaths(index, deaths);
            }
        }
        self.run_stage(index);
        for node in self.nodes.ids() {
            if self.stages[index.index()].role == Role::Pinned && !self.nodes[node].is_admitted() {
                self.release_queued(node);
            }
        }
    }

    /// Units of one stage say nothing of the time that another's take.
    fn run_stage(&mut self, stage: StageIndex) {
        self.phase = Phase::Running(stage);
        self.should_dispatch = true;
        self.forget_outage();
        for id in self.nodes.ids() {
            self.nodes.update(id, |node| (node.speed, node.probed) = (Speed::default(), false));
        }
    }

    pub(crate) fn finish_stage_if_complete(&mut self) {
        let Phase::Running(index) = self.phase else { return };
        if self.stages[index.index()].unsettled() == 0 {
            self.finish_ranking(index);
            self.cancel_attempts(|stage| stage == index, "another attempt finished first");
            self.request_plan(StageIndex(index.0 + 1));
        }
    }

    fn request_plan(&mut self, stage: StageIndex) {
        let request = PlanRequest { stage, serial: self.plan_requests };
        self.plan_requests += 1;
        self.phase = Phase::Planning(request);
        self.actions.push(Action::Plan(request));
    }

    fn cancel_attempts(&mut self, of_stage: impl Fn(StageIndex) -> bool, cause: &str) {
        let mut doomed: Vec<_> =
            self.attempts.iter().filter(|(_, a)| of_stage(a.stage())).map(|(&id, _)| id).collect();
        doomed.sort();
        for id in doomed {
            self.withdraw(id, cause);
        }
    }

    pub(crate) fn on_damaged(&mut self, request: PlanRequest, stage: StageIndex, units: &[Unit]) {
        if self.is_current(request) {
            self.request_plan(request.stage);
            self.reject_damaged(stage, units);
        }
    }

    /// Takes finished units back, with the checks that were made of them. Later stages wait for the redo.
    pub(crate) fn reopen(&mut self, index: StageIndex, units: &[Unit], cause: &str) {
        let check = StageIndex(index.0 + 1);
        let is_checked = self.stages.get(check.index()).is_some_and(|stage| stage.role == Role::Check);
        for index in [index].into_iter().chain(is_checked.then_some(check)) {
            let stage = &mut self.stages[index.index()];
            let taken: UnitSet = units.iter().copied().filter(|&unit| stage.settled.remove(unit)).collect();
            if taken.is_empty() {
                continue;
            }
            // Only the redo may answer for these units, wherever a duplicate has left them.
            stage.queue.release_retries(Duration::MAX);
            for place in (0..stage.queue.returned().count()).rev() {
                if let Some(mut task) = stage.queue.take_returned(place) {
                    task.units.subtract(&taken);
                    stage.queue.give_back_at(place, task.part(task.units.clone(), task.origin));
                }
            }
            let same_stage = self.attempts.values_mut().filter(|attempt| attempt.stage() == index);
            same_stage.for_each(|attempt| attempt.open.subtract(&taken));
            let count = taken.len();
            let mut task = stage.queue.new_task(taken, Origin::Retry);
            task.charged = task.units.iter().collect();
            stage.queue.give_back(task);
            self.log(LogEvent::Reopened { stage: index, units: count, cause: cause.to_owned() });
        }
        self.should_dispatch = true;
        match self.phase {
            Phase::Running(current) if current <= index => {}
            Phase::Planning(request) if request.stage <= index => {}
            Phase::Halted => {}
            _ => self.run_stage(index),
        }
    }
}
