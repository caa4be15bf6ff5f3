//! The pool of cores, and the attempts that it holds.

use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::{self, Receiver, Sender};
use marla_common::piece::AttemptFile;
use marla_common::timing::{Clock, CoreTime};
use marla_common::wire::{self, Orders, Status};
use marla_common::{AttemptId, Error, Result};
use marla_splitter::equal_parts;

use crate::cores::{Core, Flush, Shared, Subtask};
use crate::flusher::Flusher;
use crate::run::Run;

pub struct Pool {
    pub shared: Arc<Shared>,
    subtasks: Sender<Subtask>,
    /// One for each thread.
    clocks: Vec<Clock>,
    runs: Vec<Arc<Run>>,
    /// Held back until the master has heard that we have them.
    unconfirmed: Vec<Subtask>,
    /// Cancelled, with units that may still be running.
    draining: Vec<Arc<Run>>,
    seen: AttemptId,
    sequence: u64,
    /// The node's count of attempts, as of the latest.
    pub ordinal: u64,
}

fn flush_all(shared: &Shared, requests: &Receiver<Flush>) {
    let mut flusher = Flusher::default();
    for (run, stage) in requests {
        flusher.flush(&run, || stage.flush(&run));
        if run.state().has_ended() {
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
        let mut clocks = Vec::new();
        let mut spawn = |work: Box<dyn FnOnce() + Send>| {
            let clock = Clock::default();
            clocks.push(clock.clone());
            let thread = std::thread::Builder::new().name("core".into()).spawn(|| {
                clock.time_this_thread();
                work();
            });
            thread.map(drop).map_err(|error| {
                Error::failed(format!("cannot start a thread: {error}")).hint("lower --cores")
            })
        };
        for _ in 0..shared.welcome.slots {
            let core = Core {
                shared: shared.clone(),
                subtasks: inbox.clone(),
                flushes: flushes.clone(),
                paced_until: Instant::now(),
            };
            spawn(Box::new(move || core.work()))?;
        }
        if shared.welcome.flushes {
            let shared = shared.clone();
            spawn(Box::new(move || flush_all(&shared, &flush_requests)))?;
        }
        let (runs, unconfirmed, draining, seen) = Default::default();
        Ok(Self { shared, subtasks, clocks, runs, unconfirmed, draining, seen, sequence: 0, ordinal: 0 })
    }

    pub fn core_time(&self) -> CoreTime {
        self.clocks.iter().map(Clock::total).fold(CoreTime::default(), CoreTime::plus)
    }

    fn wants_task(&self) -> bool {
        let welcome = &self.shared.welcome;
        match welcome.shares_cursor {
            true => self.runs.iter().map(|run| run.state().unstarted()).sum::<u64>() < welcome.slots.into(),
            false => self.runs.iter().all(|run| run.state().has_ended()),
        }
    }

    pub fn status(&mut self, leaving: bool) -> Status {
        self.sequence += 1;
        let mut room = wire::MAX_BODY / 4;
        let wants_task = self.wants_task() && !leaving;
        let attempts = self.runs.iter().map(|run| run.progress(&mut room)).collect();
        Status { sequence: self.sequence, seen: self.seen, wants_task, leaving, attempts }
    }

    /// Follows the answer to `sent`. Returns whether the master should hear from us again at once.
    pub fn follow(&mut self, sent: &Status, orders: Orders) -> bool {
        self.runs.iter().zip(&sent.attempts).for_each(|(run, progress)| run.acknowledge(progress));
        let mut fresh = std::mem::take(&mut self.unconfirmed);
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
            let run = Arc::new(Run::new(assignment, cursors, file));
            let subtasks = (0..count as usize)
                .map(|core| Subtask { run: run.clone(), cursor: if shares_cursor { 0 } else { core } });
            if run.assignment.confirm_first { &mut self.unconfirmed } else { &mut fresh }.extend(subtasks);
            self.runs.push(run);
        }
        let mut has_news = !self.unconfirmed.is_empty();
        self.draining.retain(|run| !run.state().has_ended());
        for run in std::mem::take(&mut self.runs) {
            let Some((_, cut)) = orders.held.iter().find(|(attempt, _)| *attempt == run.assignment.attempt)
            else {
                run.cancel();
                self.draining.push(run);
                continue;
            };
            has_news |= cut.is_some_and(|from| run.cut(from)) || run.state().has_ended();
            self.runs.push(run);
        }
        self.release(fresh);
        has_news || self.wants_task() && (wish_was_granted || !sent.wants_task)
    }

    fn release(&self, subtasks: Vec<Subtask>) {
        subtasks.into_iter().for_each(|subtask| self.subtasks.send(subtask).unwrap_or(()));
    }

    pub fn has_work(&self) -> bool {
        !self.runs.is_empty()
    }

    /// What is finished stays to be reported.
    pub fn cancel_all(&self) {
        self.runs.iter().for_each(|run| run.cancel());
    }

    /// Resolves once no unit is running.
    pub async fn drained(&self) {
        while !self.runs.iter().chain(&self.draining).all(|run| run.state().has_ended()) {
            self.shared.bell.notified().await;
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.cancel_all();
    }
}
