//! One attempt as its worker holds it: the units left, those running, and what is still to be reported.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Instant;

use marla_common::wire::{Assignment, Cut, Finished, Progress, Rejection};
use marla_common::{Error, Result, Unit, UnitSet, lock};
use marla_storage::piece::AttemptFile;

pub struct Attempt {
    pub assignment: Assignment,
    pub file: AttemptFile,
    pub received: Instant,
    cancelled: AtomicBool,
    state: Mutex<AttemptState>,
    /// Rung when it is cancelled, and when the master has heard of running units that wait for that.
    changed: Condvar,
}

#[derive(Default)]
pub struct AttemptState {
    /// The unstarted units: one set for each subtask, or one that all cores share.
    pub cursors: Vec<UnitSet>,
    pub running: Vec<(Unit, Instant)>,
    /// Done, but not yet known to be on the file server. They count as running.
    pub unflushed: Vec<Finished>,
    pub finished: VecDeque<Finished>,
    pub rejections: VecDeque<Rejection>,
    pub failures: Vec<(Unit, Error)>,
    /// The injected faults that have acted on it.
    pub faults: BTreeSet<usize>,
    cut: Option<Cut>,
    /// The units that the master knows to be running, if the attempt announces them.
    announced: Vec<Unit>,
}

impl AttemptState {
    pub fn unstarted(&self) -> u64 {
        self.cursors.iter().map(UnitSet::len).sum()
    }

    pub fn has_units_to_run(&self) -> bool {
        !self.running.is_empty() || self.unstarted() > 0
    }

    pub fn has_ended(&self) -> bool {
        !self.has_units_to_run() && self.unflushed.is_empty()
    }

    /// What is running goes on; nothing more is started.
    pub fn fail(&mut self, unit: Unit, error: Error) {
        const MOST_REPORTED: usize = 32;
        self.cursors.clear();
        if self.failures.len() < MOST_REPORTED {
            self.failures.push((unit, error));
        }
    }
}

impl Attempt {
    pub fn new(assignment: Assignment, cursors: Vec<UnitSet>, file: AttemptFile) -> Self {
        let state = Mutex::new(AttemptState { cursors, ..AttemptState::default() });
        Self {
            assignment,
            file,
            received: Instant::now(),
            cancelled: false.into(),
            state,
            changed: Condvar::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, AttemptState> {
        lock(&self.state)
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::SeqCst)
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::SeqCst);
        self.state().cursors.clear();
        self.changed.notify_all();
    }

    /// Returns false if the attempt was cancelled first.
    pub fn sleep_until(&self, deadline: Instant) -> bool {
        let time = deadline.saturating_duration_since(Instant::now());
        drop(self.changed.wait_timeout_while(self.state(), time, |_| !self.is_cancelled()));
        !self.is_cancelled()
    }

    /// Waits until the master knows that the unit is running.
    pub fn await_announcement(&self, unit: Unit) -> Result<()> {
        drop(
            self.changed
                .wait_while(self.state(), |state| !state.announced.contains(&unit) && !self.is_cancelled()),
        );
        if self.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Gives up the unstarted units from `asked` on. Returns whether this request is news.
    pub fn cut(&self, asked: Unit) -> bool {
        let mut state = self.state();
        if state.cut.is_some_and(|cut| cut.asked == asked) {
            return false;
        }
        let given_up = state.cursors.first_mut().and_then(|cursor| cursor.take_from(asked).first());
        let earlier = state.cut.map_or(Unit::MAX, |cut| cut.accepted);
        state.cut = Some(Cut { asked, accepted: given_up.unwrap_or(earlier).min(earlier) });
        true
    }

    /// What is to be reported, in about `room` bytes, which it takes from. The rest follows in the next pull.
    pub fn progress(&self, room: &mut usize) -> Progress {
        let state = self.state();
        let mut fits = |size: usize| std::mem::replace(room, room.saturating_sub(size)) > 0;
        let counters = |done: &Finished| {
            done.counters
                .iter()
                .flat_map(|(group, names)| names.keys().map(|n| n.len() + group.len()))
                .map(|n| 6 * n + 32)
                .sum::<usize>()
        };
        let finished: Vec<_> = state
            .finished
            .iter()
            .take_while(|done| fits(160 + 48 * done.files.len() + counters(done)))
            .cloned()
            .collect();
        let rejections: Vec<_> =
            state.rejections.iter().take_while(|r| fits(80 + 40 * r.pieces.len())).cloned().collect();
        let is_whole = finished.len() == state.finished.len() && rejections.len() == state.rejections.len();
        let ended = is_whole
            && state.has_ended()
            && fits(state.failures.iter().map(|(_, e)| 2 * e.message.len()).sum());
        let running = state.running.iter().map(|&(unit, since)| (unit, since.elapsed().as_secs_f32()));
        Progress {
            attempt: self.assignment.attempt,
            finished,
            running: running.chain(state.unflushed.iter().map(|done| (done.unit, done.seconds))).collect(),
            rejections,
            cut: state.cut,
            ended,
            failures: if ended { state.failures.clone() } else { Vec::new() },
        }
    }

    /// The master has answered the pull that carried `sent`.
    pub fn acknowledge(&self, sent: &Progress) {
        let mut state = self.state();
        state.finished.drain(..sent.finished.len());
        state.rejections.drain(..sent.rejections.len());
        if self.assignment.announces {
            state.announced = sent.running.iter().map(|&(unit, _)| unit).collect();
            self.changed.notify_all();
        }
    }
}

#[cfg(test)]
pub mod tests {
    use marla_common::{AttemptId, StageIndex, TaskId};

    use super::*;

    pub fn attempt(units: UnitSet) -> Attempt {
        let (id, task, stage) = (AttemptId(1), TaskId(0), StageIndex(0));
        let assignment = Assignment {
            attempt: id,
            task,
            stage,
            manifest: 0,
            units: units.clone(),
            ordinal: 1,
            earlier_failures: 0,
            announces: false,
        };
        Attempt::new(assignment, vec![units], AttemptFile::new(std::path::Path::new(""), id))
    }

    #[test]
    fn a_cut_never_gives_up_a_started_unit_and_never_takes_one_back() {
        let attempt = attempt((0..10).into());
        let accepted = |asked| {
            attempt.cut(asked);
            attempt.progress(&mut 1000).cut.unwrap().accepted
        };
        assert_eq!(accepted(8), 8);
        attempt.state().cursors[0].take_first(5);
        assert_eq!([accepted(2), accepted(9), accepted(1)], [5, 5, 5]);
    }

    #[test]
    fn an_attempt_has_not_ended_until_all_its_units_fit_in_a_message() {
        let attempt = attempt(UnitSet::default());
        attempt.state().finished.extend((0..10).map(|unit| Finished { unit, ..Finished::default() }));
        let first = attempt.progress(&mut 500);
        assert!(!first.ended && (1..10).contains(&first.finished.len()));
        attempt.acknowledge(&first);
        let second = attempt.progress(&mut 5000);
        assert!(second.ended && second.finished[0].unit == first.finished.len() as u64);
    }
}
