//! What workers report, and the end of an attempt.

use std::collections::BTreeMap;
use std::time::Duration;

use marla_common::events::{LogEvent, Origin, Outcome};
use marla_common::stage::Role;
use marla_common::unit_result::{KeptResult, UnitResult};
use marla_common::wire::{Cut, Finished, Progress};
use marla_common::{AttemptId, StageIndex, Unit, UnitSet};

use crate::Action;
use crate::machine::{Phase, Scheduler};
use crate::queue::Task;

/// A time that a worker has reported, bounded so that no sum of such times can overflow.
pub fn sane_seconds(reported: f32) -> f64 {
    if reported > 0.0 { f64::from(reported).min(1e8) } else { 0.0 }
}

impl Scheduler {
    /// Takes in what a worker says about one of its attempts.
    pub(crate) fn take_progress(&mut self, progress: Progress, leaving: bool) {
        let Progress { attempt: id, finished, running, rejections, cut, ended, failures } = progress;
        self.keep_first_results(id, finished);
        self.take_rejections(id, rejections);
        if let Some(cut) = cut {
            self.hand_over_cut(id, cut);
        }
        // What was just reported may have led to a strike, and the node may have been sent away.
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let is_open = |(unit, _): &(Unit, f32)| attempt.open.contains(*unit);
        let running: Vec<_> =
            running.into_iter().filter(is_open).map(|(unit, age)| (unit, sane_seconds(age))).collect();
        attempt.running.clone_from(&running);
        let failures: Vec<_> =
            failures.into_iter().filter(|(unit, _)| attempt.open.contains(*unit)).collect();
        let stage = attempt.stage();
        let all_settled =
            attempt.open.common(&self.stages[stage.index()].settled).len() == attempt.open.len();
        let was_taken = attempt.open.is_empty() && !attempt.superseded;
        self.name_long_runs(id, &running);
        if let Some(oldest) = running.iter().map(|&(_, age)| age).reduce(f64::max) {
            self.note_running(id, Duration::from_secs_f64(oldest));
        }
        if ended && !failures.is_empty() && !leaving && self.phase != Phase::Halted {
            self.fail_attempt(id, &failures);
        } else if all_settled {
            self.withdraw(
                id,
                if was_taken { "its units went elsewhere" } else { "another attempt finished first" },
            );
        } else if ended {
            self.end_attempt(id, Outcome::Cancelled, Some("its worker stopped it".into()), &[]);
        }
    }

    /// The first result that is reported for a unit is the one that counts, so each unit reaches the output once.
    fn keep_first_results(&mut self, id: AttemptId, mut finished: Vec<Finished>) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        finished.retain(|done| attempt.open.remove(done.unit));
        if finished.is_empty() {
            return;
        }
        let (node, index) = (attempt.node, attempt.stage());
        let (earlier, later) = self.stages.split_at_mut(index.index());
        let stage = &mut later[0];
        let checked = stage.checks().map(|checked| (checked, &earlier[checked.index()]));
        if self.phase == Phase::Running(index) {
            let total = finished.iter().map(|done| sane_seconds(done.seconds)).sum();
            stage.times.finished.record(finished.len(), total);
            self.nodes.update(node, |node| {
                node.speed.record(finished.len(), total, node.slots);
                node.mean_time.record(finished.len(), total);
            });
        }
        let (mut verdicts, mut outdated) = (Vec::new(), UnitSet::default());
        let mut wrong = BTreeMap::new();
        finished.retain_mut(|Finished { unit, result, seconds: took, cost, .. }| {
            if stage.settled.contains(*unit) {
                return false;
            }
            if let Some((checked_index, checked)) = checked {
                // The result that was checked may have been redone since.
                if checked.finished(*unit).map(|current| current.checksum()) != Some(result.checksum()) {
                    outdated.insert(*unit);
                    return false;
                }
                for (producer, by) in self.tracker.proved_wrong(checked_index, *unit, result.checksum()) {
                    *wrong.entry((by, checked_index, producer)).or_default() += 1;
                }
                let by = [checked.producers[*unit as usize], node];
                verdicts.extend(self.tracker.on_verified(checked_index, *unit, result.checksum(), by));
            }
            stage.settle(*unit, node, KeptResult { attempt: id, result: *result });
            stage.record.succeeded += 1;
            stage.record.is_in_long_outage = false;
            let history = self.tracker.history(index, *unit);
            if let Some(cost) = cost {
                cost.attempts = history.failed_on.len() as u32 + 1;
            }
            // The redo of a rejected result always seems to succeed, also when it is as bad as the first.
            stage.record.retried += u64::from(history.used_attempts > 0 && !history.was_rejected);
            stage.record.longest = stage.record.longest.max(sane_seconds(*took));
            verdicts.extend(self.tracker.on_completed(index, *unit, node));
            true
        });
        attempt.won += finished.len() as u64;
        for ((attempt, stage, node), units) in wrong {
            self.log(LogEvent::WrongResults { attempt, stage, node, units });
        }
        self.return_units(id, outdated, Origin::Retry, &[]);
        if let Some(quickest) = finished.iter().map(|done| sane_seconds(done.seconds)).reduce(f64::min) {
            let bytes = finished.iter().fold(0u64, |sum, done| sum.saturating_add(done.bytes));
            let made = finished.iter().fold(0u64, |sum, done| match done.result {
                UnitResult::Piece(piece) => sum.saturating_add(piece.size),
                _ => sum,
            });
            self.log(LogEvent::Finished { stage: index, node, units: finished.len() as u64, bytes, made });
            self.actions.push(Action::Keep { stage: index, node, attempt: id, finished });
            self.note_success(id, Duration::from_secs_f64(quickest));
            self.pass_trial(node);
            verdicts.extend(self.tracker.end_rests());
        }
        self.update_standing(node);
        self.carry_out(verdicts);
    }

    /// The worker has given up the end of its task. The idle node that this was asked for gets it, if it still wants it.
    fn hand_over_cut(&mut self, id: AttemptId, Cut { asked, accepted }: Cut) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let mut given_up = attempt.open.take_from(accepted);
        given_up.subtract(&self.stages[attempt.stage().index()].settled);
        let Some(taker) = attempt.cut.take_if(|cut| cut.from == asked).map(|cut| cut.taker) else {
            return self.return_units(id, given_up, Origin::Split, &[]);
        };
        let is_wanted = !attempt.superseded && self.phase == Phase::Running(attempt.stage());
        let (stage, task) = (attempt.stage(), attempt.task.part(given_up, Origin::Split));
        self.nodes.update(taker, |node| node.awaits_cut = Duration::ZERO);
        if is_wanted
            && !task.units.is_empty()
            && self.nodes[taker].wants_task
            && self.may_take(taker, stage, &task)
        {
            self.assign(taker, stage, task);
        } else {
            self.return_units(id, task.units, Origin::Split, &[]);
        }
    }

    /// Puts units of an attempt back in the queue, unless a duplicate is running them. `charged` are those that went wrong.
    pub(crate) fn return_units(
        &mut self,
        id: AttemptId,
        mut units: UnitSet,
        origin: Origin,
        charged: &[Unit],
    ) {
        let attempt = &self.attempts[&id];
        let (node, index) = (attempt.node, attempt.stage());
        units.subtract(&self.stages[index.index()].settled);
        if attempt.superseded || units.is_empty() {
            return;
        }
        self.should_dispatch = true;
        let mut whole = attempt.task.clone();
        whole.charged.extend(charged.iter().filter(|unit| !attempt.task.charged.contains(unit)));
        if self.stages[index.index()].plan.role == Role::Pinned {
            return self.stages[index.index()].queue.bind(node, whole.part(units, origin));
        }
        let mut take_apart = |is_wanted: &dyn Fn(Unit) -> bool| {
            let charged = whole.charged.iter().copied();
            whole.part(charged.filter(|&unit| is_wanted(unit) && units.remove(unit)).collect(), origin)
        };
        let isolated = take_apart(&|unit| self.deaths_of(index, &[unit]).call_for_isolation());
        // Under a policy of equal tasks, a task is retried whole. Otherwise the units that went wrong are retried apart,
        // so that the others need not wait for the node or the moment that those need.
        let apart = take_apart(&|_| self.shares_cursor());
        // A unit that a time limit has cut off waits by itself for a node that has the time for it.
        let cut_off = self.stages[index.index()].times.cut_off.keys().copied();
        for unit in cut_off.filter(|&unit| units.remove(unit)).collect::<Vec<_>>() {
            self.stages[index.index()]
                .queue
                .give_back_at(0, whole.part([unit].into_iter().collect(), origin));
        }
        // These go near the front, since a node's standing may depend on whether they succeed elsewhere.
        self.queue_retry(index, apart, 0);
        self.queue_retry(index, whole.part(units, origin), usize::MAX);
        // Units that may be killing workers go first of all, so that the culprit is found before more workers die.
        self.stages[index.index()].queue.give_back_at(0, isolated);
    }

    fn queue_retry(&mut self, stage: StageIndex, task: Task, place: usize) {
        match self.retry_time(stage, &task.charged) {
            Some(time) => self.stages[stage.index()].queue.put_off(task, time),
            None => self.stages[stage.index()].queue.give_back_at(place, task),
        }
    }

    /// Ends an attempt that is no longer needed.
    pub(crate) fn withdraw(&mut self, id: AttemptId, cause: &str) {
        let attempt = &self.attempts[&id];
        let node = attempt.node;
        if attempt.open.is_empty() && attempt.won > 0 {
            self.end_attempt(id, Outcome::Done, None, &[]);
        } else {
            self.had_stragglers |= !attempt.open.is_empty();
            self.end_attempt(id, Outcome::Cancelled, Some(cause.to_owned()), &[]);
            self.actions.push(Action::Wake(node));
        }
    }

    pub(crate) fn end_attempt(
        &mut self,
        id: AttemptId,
        outcome: Outcome,
        cause: Option<String>,
        charged: &[Unit],
    ) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.task.was_lost |= outcome == Outcome::Lost;
        let (node, open, cut) = (attempt.node, std::mem::take(&mut attempt.open), attempt.cut);
        self.had_retries |= !open.is_empty();
        self.return_units(id, open, Origin::Retry, charged);
        self.attempts.remove(&id);
        self.nodes.update(node, |node| node.attempts.retain(|&held| held != id));
        if let Some(cut) = cut {
            self.nodes.update(cut.taker, |node| node.awaits_cut = Duration::ZERO);
        }
        self.estimate_end(node);
        self.end_trial(node);
        self.log(LogEvent::Ended { attempt: id, outcome, cause });
    }
}
