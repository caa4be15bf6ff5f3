//! A model of a worker's pool of cores: what it holds, what it reports, and when it has news.

use std::collections::VecDeque;
use std::time::Duration;

use marla_common::piece::Piece;
use marla_common::wire::{Assignment, Cut, Finished, Orders, Progress, Status};
use marla_common::{AttemptId, Error, StageIndex, Unit};

/// Bounded, so that sums of them cannot overflow.
pub fn span(seconds: f64) -> Duration {
    Duration::from_nanos((seconds.min(1e9) * 1e9) as u64)
}

/// One attempt as its worker holds it.
pub struct Attempt {
    pub id: AttemptId,
    pub stage: StageIndex,
    pub ordinal: u64,
    /// No unit starts before this.
    pub ready: Duration,
    /// How many times as long as usual its units take.
    pub luck: f64,
    /// The unstarted units: one row for each subtask, or one that all cores share.
    cursors: Vec<VecDeque<Unit>>,
    unstarted: usize,
    running: usize,
    finished: Vec<Finished>,
    failures: Vec<(Unit, Error)>,
    cut: Option<Cut>,
}

impl Attempt {
    fn has_ended(&self) -> bool {
        self.unstarted == 0 && self.running == 0
    }

    /// Returns whether the request is news.
    fn cut(&mut self, asked: Unit) -> bool {
        if self.cut.is_some_and(|cut| cut.asked == asked) {
            return false;
        }
        let cursor = &mut self.cursors[0];
        let given_up = cursor.split_off(cursor.partition_point(|&unit| unit < asked));
        self.unstarted -= given_up.len();
        let earlier = self.cut.map_or(Unit::MAX, |cut| cut.accepted);
        self.cut =
            Some(Cut { asked, accepted: given_up.front().map_or(earlier, |&first| first.min(earlier)) });
        true
    }
}

#[derive(Clone, Copy)]
struct Subtask {
    attempt: AttemptId,
    cursor: usize,
}

#[derive(Clone, Copy)]
struct Busy {
    subtask: Subtask,
    unit: Unit,
    since: Duration,
}

pub struct Worker {
    shares_cursor: bool,
    attempts: Vec<Attempt>,
    waiting: VecDeque<Subtask>,
    cores: Vec<Option<Busy>>,
    seen: AttemptId,
    sequence: u64,
    /// The node's count of attempts, as of the latest.
    pub ordinal: u64,
    /// The master should hear from it before the next heartbeat.
    pub has_news: bool,
}

impl Worker {
    pub fn new(slots: u32, shares_cursor: bool) -> Self {
        let (attempts, waiting, seen) = Default::default();
        let cores = vec![None; slots as usize];
        Self { shares_cursor, attempts, waiting, cores, seen, sequence: 0, ordinal: 0, has_news: false }
    }

    pub fn slots(&self) -> usize {
        self.cores.len()
    }

    pub fn has_reported(&self) -> bool {
        self.sequence > 0
    }

    pub fn has_waiting_subtasks(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_idle(&self, core: usize) -> bool {
        self.cores[core].is_none()
    }

    fn place_of(&self, attempt: AttemptId) -> Option<usize> {
        self.attempts.iter().position(|held| held.id == attempt)
    }

    fn wants_task(&self) -> bool {
        match self.shares_cursor {
            true => self.attempts.iter().map(|held| held.unstarted).sum::<usize>() < self.slots(),
            false => self.attempts.iter().all(Attempt::has_ended),
        }
    }

    /// Ends the core's unit, unless its attempt was withdrawn meanwhile. Returns the unit's stage.
    pub fn finish(
        &mut self,
        core: usize,
        attempt: AttemptId,
        now: Duration,
        bytes: impl FnOnce(StageIndex, Unit) -> u64,
    ) -> Option<StageIndex> {
        let Busy { unit, since, .. } = self.cores[core].filter(|busy| busy.subtask.attempt == attempt)?;
        let place = self.place_of(attempt)?;
        let held = &mut self.attempts[place];
        held.running -= 1;
        let (piece, seconds) = (Piece { attempt, ..Piece::default() }, (now - since).as_secs_f32());
        held.finished.push(Finished {
            unit,
            piece,
            bytes: bytes(held.stage, unit),
            seconds,
            ..Finished::default()
        });
        Some(held.stage)
    }

    /// The core's unit fails at once. What else is running goes on, and nothing more is started.
    pub fn fail(&mut self, core: usize) {
        let Some(Busy { subtask, unit, .. }) = self.cores[core] else { return };
        let Some(held) = self.attempts.iter_mut().find(|held| held.id == subtask.attempt) else { return };
        held.cursors.iter_mut().for_each(VecDeque::clear);
        (held.unstarted, held.running) = (0, held.running - 1);
        held.failures.push((unit, Error::failed("an injected fault failed it")));
    }

    /// Puts a core that is idle, or through with its unit, on the next one.
    pub fn start(&mut self, core: usize, now: Duration) -> Option<(Unit, &Attempt)> {
        let mut current = self.cores[core].take().map(|busy| busy.subtask);
        loop {
            let subtask = current.take().or_else(|| self.waiting.pop_front())?;
            let Some(place) = self.place_of(subtask.attempt) else { continue };
            let held = &mut self.attempts[place];
            let Some(unit) = held.cursors[subtask.cursor].pop_front() else {
                self.has_news |= held.has_ended() || self.shares_cursor && self.waiting.is_empty();
                continue;
            };
            (held.unstarted, held.running) = (held.unstarted - 1, held.running + 1);
            self.has_news |= self.shares_cursor && held.unstarted + 1 == self.cores.len();
            self.cores[core] = Some(Busy { subtask, unit, since: now.max(held.ready) });
            return Some((unit, &self.attempts[place]));
        }
    }

    /// All that the master has not yet heard. The caller must deliver it.
    pub fn status(&mut self, now: Duration) -> Status {
        (self.sequence, self.has_news) = (self.sequence + 1, false);
        let wants_task = self.wants_task();
        let progress = |held: &mut Attempt| {
            let busy = self.cores.iter().flatten().filter(|busy| busy.subtask.attempt == held.id);
            Progress {
                attempt: held.id,
                running: busy.map(|busy| (busy.unit, now.saturating_sub(busy.since).as_secs_f32())).collect(),
                finished: std::mem::take(&mut held.finished),
                cut: held.cut,
                ended: held.has_ended(),
                failures: if held.has_ended() { held.failures.clone() } else { Vec::new() },
                ..Progress::default()
            }
        };
        let attempts = self.attempts.iter_mut().map(progress).collect();
        Status { sequence: self.sequence, seen: self.seen, wants_task, attempts, ..Status::default() }
    }

    /// `asked` is whether the status that these orders answer wanted a task.
    pub fn follow(&mut self, orders: Orders, asked: bool, ready: Duration, mut luck: impl FnMut() -> f64) {
        let was_granted = std::mem::replace(&mut self.seen, orders.latest) != orders.latest;
        orders.new.into_iter().for_each(|assignment| self.accept(assignment, ready, luck()));
        let order_for = |attempt| orders.held.iter().find(|(id, _)| *id == attempt).map(|&(_, cut)| cut);
        self.attempts.retain_mut(|held| {
            let Some(cut) = order_for(held.id) else { return false };
            self.has_news |= cut.is_some_and(|from| held.cut(from));
            true
        });
        for core in &mut self.cores {
            core.take_if(|busy| order_for(busy.subtask.attempt).is_none());
        }
        self.has_news |= self.wants_task() && (was_granted || !asked);
    }

    fn accept(&mut self, assignment: Assignment, ready: Duration, luck: f64) {
        let Assignment { attempt, stage, ordinal, units, .. } = assignment;
        let unstarted = units.len() as usize;
        let subtasks = unstarted.min(self.slots());
        let (parts, mut units) = (if self.shares_cursor { 1 } else { subtasks }, units.iter());
        let size = |part| unstarted / parts + usize::from(part < unstarted % parts);
        let cursors = (0..parts).map(|part| units.by_ref().take(size(part)).collect()).collect();
        self.waiting.extend((0..subtasks).map(|core| Subtask { attempt, cursor: core % parts }));
        let (finished, failures, running, cut) = Default::default();
        self.attempts.push(Attempt {
            id: attempt,
            stage,
            ordinal,
            ready,
            luck,
            cursors,
            unstarted,
            running,
            finished,
            failures,
            cut,
        });
        self.ordinal = ordinal;
    }
}
