//! The slots' threads, which outlive sessions so that what a slot holds does too, and the handle that sets their number.

use std::sync::Arc;

use crossbeam::channel::{self, Receiver, Sender};
use marla_common::core_time::CoreTime;
use marla_common::options::MOST_CORES;
use marla_common::{Error, Result};
use marla_scheduler::worker::SlotId;
use marla_storage::timing::Clock;
use tokio::sync::{oneshot, watch};

use crate::driver::UnitToRun;
use crate::unit::UnitRunner;

/// Changes the number of a worker's slots while it works. Until `set` is called, it has as many as its master says.
#[derive(Clone, Default)]
pub struct SlotHandle {
    wanted: Arc<watch::Sender<Option<u32>>>,
    held: Arc<watch::Sender<u32>>,
}

impl SlotHandle {
    /// Zero is allowed: the worker then stays with its master, and takes no work. A busy slot goes when its unit ends.
    pub fn set(&self, count: u32) {
        self.wanted.send_replace(Some(count.min(MOST_CORES)));
    }

    /// Follows the number of slots that exist. One that goes counts until its unit has ended and its state is dropped.
    pub fn held(&self) -> watch::Receiver<u32> {
        self.held.subscribe()
    }

    pub(crate) fn wanted(&self) -> watch::Receiver<Option<u32>> {
        self.wanted.subscribe()
    }
}

pub fn spawn_timed(name: &str, clock: Clock, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(|| {
        clock.time_this_thread();
        work();
    });
    thread.map(drop).map_err(|error| {
        Error::failed(format!("cannot start a thread for each of its cores: {error}"))
            .hint("lower --cores, or raise the limits on memory and processes (ulimit -v, ulimit -u)")
    })
}

/// The thread ends when this is dropped and its unit has returned.
struct SlotThread {
    inbox: Sender<UnitToRun>,
    clock: Clock,
    /// Closes when the thread has dropped the slot's state.
    ended: oneshot::Receiver<()>,
}

impl SlotThread {
    fn spawn(handle: &SlotHandle) -> Result<Self> {
        let ((inbox, units), (alive, ended)) = (channel::bounded(1), oneshot::channel());
        let (clock, held) = (Clock::default(), handle.held.clone());
        // Counted before the thread can end, and uncounted again if it cannot start.
        held.send_modify(|count| *count += 1);
        let spawned = spawn_timed("slot", clock.clone(), move || {
            run_units(&units);
            held.send_modify(|count| *count -= 1);
            drop(alive);
        });
        spawned.inspect_err(|_| handle.held.send_modify(|count| *count -= 1))?;
        Ok(Self { inbox, clock, ended })
    }
}

fn run_units(units: &Receiver<UnitToRun>) {
    let mut runner = UnitRunner::new();
    for UnitToRun { driver, slot, attempt, unit } in units {
        let mut next = Some(unit);
        while let Some(unit) = next {
            let outcome = runner.run(&driver.context, &attempt, unit);
            next = driver.end_unit(slot, attempt.assignment.attempt, outcome);
        }
    }
    runner.drop_state();
}

pub struct SlotThreads {
    handle: SlotHandle,
    /// By the ids of the present session's slots.
    assigned: Vec<Option<SlotThread>>,
    /// Threads that have no slot in a session: they are new, or the worker is between masters.
    spare: Vec<SlotThread>,
    /// The threads that have been told to end, until they have.
    ending: Vec<oneshot::Receiver<()>>,
    /// The time of this session's threads that have ended, and what the others' clocks showed before the session.
    ended_time: CoreTime,
    earlier_time: CoreTime,
}

/// The clocks of a session's threads, which can be read without holding up the slots.
pub struct Clocks {
    running: Vec<Clock>,
    ended_time: CoreTime,
    earlier_time: CoreTime,
}

impl Clocks {
    pub fn total(&self) -> CoreTime {
        self.running.iter().map(Clock::total).fold(self.ended_time, CoreTime::plus).since(self.earlier_time)
    }
}

impl SlotThreads {
    pub fn new(handle: SlotHandle) -> Self {
        let (assigned, spare, ending, ended_time, earlier_time) = Default::default();
        Self { handle, assigned, spare, ending, ended_time, earlier_time }
    }

    /// Starts or ends threads, so that exactly `count` are spare.
    pub fn keep_spare(&mut self, count: u32) -> Result<()> {
        self.end_spare_beyond(count);
        while self.spare.len() < count as usize {
            self.spare.push(SlotThread::spawn(&self.handle)?);
        }
        Ok(())
    }

    pub fn end_spare_beyond(&mut self, count: u32) {
        for thread in self.spare.split_off(self.spare.len().min(count as usize)) {
            self.end_thread(thread);
        }
    }

    pub fn assign_spare(&mut self, slot: SlotId) {
        self.assigned.resize_with(self.assigned.len().max(slot.index() + 1), || None);
        self.assigned[slot.index()] = self.spare.pop();
    }

    pub fn inbox(&self, slot: SlotId) -> Option<Sender<UnitToRun>> {
        Some(self.assigned.get(slot.index())?.as_ref()?.inbox.clone())
    }

    pub fn end(&mut self, slot: SlotId) {
        if let Some(thread) = self.assigned.get_mut(slot.index()).and_then(Option::take) {
            self.end_thread(thread);
        }
    }

    /// Like `end`, for a thread that is stuck in a unit. Nobody waits for it.
    pub fn abandon(&mut self, slot: SlotId) {
        drop(self.assigned.get_mut(slot.index()).and_then(Option::take));
    }

    fn end_thread(&mut self, thread: SlotThread) {
        self.ended_time = self.ended_time.plus(thread.clock.total());
        self.ending.retain_mut(|ended| ended.try_recv() == Err(oneshot::error::TryRecvError::Empty));
        self.ending.push(thread.ended);
    }

    pub fn clocks(&self) -> Clocks {
        let threads = self.assigned.iter().flatten().chain(&self.spare);
        let running = threads.map(|thread| thread.clock.clone()).collect();
        Clocks { running, ended_time: self.ended_time, earlier_time: self.earlier_time }
    }

    pub fn take_for_next_session(&mut self) -> Self {
        let mut next = Self::new(self.handle.clone());
        next.spare = self.assigned.drain(..).flatten().chain(self.spare.drain(..)).collect();
        next.ending = std::mem::take(&mut self.ending);
        next.earlier_time = next.clocks().total();
        next
    }

    /// Ends the spare threads, and resolves when every slot's state has been dropped.
    pub async fn end_all(mut self) {
        self.end_spare_beyond(0);
        for ended in self.ending {
            let _ = ended.await;
        }
    }
}
