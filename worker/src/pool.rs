//! The pool of cores, and the attempts that it holds.

use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::{self, Receiver, Sender};
use marla_common::core_time::CoreTime;
use marla_common::wire::{self, Orders, Status};
use marla_common::{AttemptId, Error, Result};
use marla_splitter::equal_parts;
use marla_storage::piece::AttemptFile;
use marla_storage::timing::Clock;

use crate::attempt::Attempt;
use crate::cores::{Core, Flush, Shared, Subtask};
use crate::flusher::Flusher;

pub struct Pool {
    pub shared: Arc<Shared>,
    subtasks: Sender<Subtask>,
    /// One for each thread.
    clocks: Vec<Clock>,
    attempts: Vec<Arc<Attempt>>,
    /// Cancelled, with units that may still be running.
    draining: Vec<Arc<Attempt>>,
    seen: AttemptId,
    sequence: u64,
    /// The node's count of attempts, as of the latest.
    pub ordinal: u64,
}

fn flush_all(shared: &Shared, requests: &Receiver<Flush>) {
    let mut flusher = Flusher::default();
    for (attempt, stage) in requests {
        flusher.flush(&attempt, || stage.flush(&attempt));
        if attempt.state().has_ended() {
            shared.bell.notify_one();
        }
    }
}

impl Pool {
    /// The threads end when the pool is dropped and their units have returned.
    pub fn start(shared: Shared) -> Result<Self> {
        let shared = Arc::new(shared);
        let (subtasks, inbox) = channel::unbounded();
        let (flushes, flush_requests) = channel::unbounded();
        let (mut clocks, slots) = (Vec::new(), shared.welcome.slots);
        let mut spawn = |work: Box<dyn FnOnce() + Send>| {
            let clock = Clock::default();
            clocks.push(clock.clone());
            let thread = std::thread::Builder::new().name("core".into()).spawn(|| {
                clock.time_this_thread();
                work();
            });
            thread.map(drop).map_err(|error| {
                Error::failed(format!("cannot start a thread for each of its {slots} cores: {error}"))
                    .hint("lower --cores, or raise the limits on memory and processes (ulimit -v, ulimit -u)")
            })
        };
        for _ in 0..slots {
            let core = Core {
                shared: shared.clone(),
                subtasks: inbox.clone(),
                flushes: flushes.clone(),
                paced_until: Instant::now(),
            };
            spawn(Box::new(move || core.work()))?;
        }
        let for_flusher = shared.clone();
        spawn(Box::new(move || flush_all(&for_flusher, &flush_requests)))?;
        let (attempts, draining, seen) = Default::default();
        Ok(Self { shared, subtasks, clocks, attempts, draining, seen, sequence: 0, ordinal: 0 })
    }

    pub fn core_time(&self) -> CoreTime {
        self.clocks.iter().map(Clock::total).fold(CoreTime::default(), CoreTime::plus)
    }

    fn wants_task(&self) -> bool {
        let welcome = &self.shared.welcome;
        match welcome.shares_cursor {
            true => {
                self.attempts.iter().map(|attempt| attempt.state().unstarted()).sum::<u64>()
                    < welcome.slots.into()
            }
            false => self.attempts.iter().all(|attempt| attempt.state().has_ended()),
        }
    }

    pub fn status(&mut self, leaving: bool) -> Status {
        self.sequence += 1;
        let mut room = wire::MAX_BODY / 4;
        let wants_task = self.wants_task() && !leaving;
        let attempts = self.attempts.iter().map(|attempt| attempt.progress(&mut room)).collect();
        Status { sequence: self.sequence, seen: self.seen, wants_task, leaving, attempts }
    }

    /// Follows the answer to `sent`. Returns whether the master should hear from us again at once.
    pub fn follow(&mut self, sent: &Status, orders: Orders) -> bool {
        self.attempts
            .iter()
            .zip(&sent.attempts)
            .for_each(|(attempt, progress)| attempt.acknowledge(progress));
        let mut fresh = Vec::new();
        let wish_was_granted = std::mem::replace(&mut self.seen, orders.latest) != orders.latest;
        for assignment in orders.new {
            let (slots, shares_cursor) =
                (self.shared.welcome.slots.into(), self.shared.welcome.shares_cursor);
            let cursors = equal_parts(assignment.units.clone(), if shares_cursor { 1 } else { slots });
            let (count, file) = (
                assignment.units.len().min(slots),
                AttemptFile::new(&self.shared.scratch(), assignment.attempt),
            );
            self.ordinal = assignment.ordinal;
            let attempt = Arc::new(Attempt::new(assignment, cursors, file));
            let subtasks = (0..count as usize).map(|core| Subtask {
                attempt: attempt.clone(),
                cursor: if shares_cursor { 0 } else { core },
            });
            fresh.extend(subtasks);
            self.attempts.push(attempt);
        }
        let mut has_news = false;
        self.draining.retain(|attempt| !attempt.state().has_ended());
        for attempt in std::mem::take(&mut self.attempts) {
            let Some((_, cut)) = orders.held.iter().find(|(id, _)| *id == attempt.assignment.attempt) else {
                attempt.cancel();
                self.draining.push(attempt);
                continue;
            };
            has_news |= cut.is_some_and(|from| attempt.cut(from)) || attempt.state().has_ended();
            self.attempts.push(attempt);
        }
        self.release(fresh);
        has_news || self.wants_task() && (wish_was_granted || !sent.wants_task)
    }

    fn release(&self, subtasks: Vec<Subtask>) {
        subtasks.into_iter().for_each(|subtask| self.subtasks.send(subtask).unwrap_or(()));
    }

    pub fn has_work(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// What is finished stays to be reported.
    pub fn cancel_all(&self) {
        self.attempts.iter().for_each(|attempt| attempt.cancel());
    }

    /// Resolves once no unit is running.
    pub async fn drained(&self) {
        while !self.attempts.iter().chain(&self.draining).all(|attempt| attempt.state().has_ended()) {
            self.shared.bell.notified().await;
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.cancel_all();
    }
}
