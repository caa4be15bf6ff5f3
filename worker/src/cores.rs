//! What a core does: take a subtask, run its units, and hand each result on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender};
use marla_common::counters::ensure_few_counters;
use marla_common::fault::FaultKind;
use marla_common::wire::{Finished, Rejection, Welcome};
use marla_common::{Epoch, Error, ErrorKind, Result, Unit, lock};
use marla_job_traits::{Control, Execute, Executors, Manifest, Produced, StageContext, UnitContext};
use marla_storage::job_dir::JobDir;
use marla_storage::piece::Pieces;
use marla_storage::placement::{LocalCopies, Placement};
use marla_storage::timing;

use crate::attempt::Attempt;
use crate::faults::Faults;
use crate::lease::Lease;

/// One core's part in an attempt.
pub struct Subtask {
    pub attempt: Arc<Attempt>,
    pub cursor: usize,
}

pub struct LoadedStage {
    manifest: u32,
    execute: Box<dyn Execute>,
    reads: Option<Arc<Pieces>>,
}

/// All that the cores of one session share.
pub struct Shared {
    pub welcome: Welcome,
    pub node: String,
    pub dir: JobDir,
    pub epoch: Epoch,
    pub executors: Executors,
    pub lease: Lease,
    pub faults: Faults,
    /// Rung when the master should hear from us before the next heartbeat.
    pub bell: tokio::sync::Notify,
    /// When the job's first task was given out.
    pub job_start: Mutex<Instant>,
    pub copies: OnceLock<Option<Arc<LocalCopies>>>,
    pub stage: Mutex<Option<Arc<LoadedStage>>>,
}

impl LoadedStage {
    /// Both what the stage writes in place, and the attempt's own file.
    pub fn flush(&self, attempt: &Attempt) -> Result<()> {
        contain(|| self.execute.flush().and(attempt.file.flush()))
    }
}

pub type Flush = (Arc<Attempt>, Arc<LoadedStage>);

struct AttemptControl<'a>(&'a Attempt, &'a Lease);

impl Control for AttemptControl<'_> {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    fn await_lease(&self) -> Result<()> {
        self.1.wait(|| self.0.is_cancelled())
    }
}

/// A panic in a job is a failed attempt, not a dead worker.
fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::failed(format!("the job's code panicked: {}", text.unwrap_or("no message"))))
    })
}

impl Shared {
    pub fn scratch(&self) -> PathBuf {
        self.dir.scratch(self.welcome.job)
    }

    fn load(&self, serial: u32) -> Result<Arc<LoadedStage>> {
        let mut current = lock(&self.stage);
        if let Some(stage) = current.as_ref().filter(|stage| stage.manifest == serial) {
            return Ok(stage.clone());
        }
        *current = None;
        let (manifest, pieces) = Manifest::read(&self.dir.manifest(self.welcome.job, self.epoch, serial))?;
        let reads =
            manifest.stage.reads.map(|stage| Arc::new(Pieces::new(stage, &self.scratch(), Arc::new(pieces))));
        let placement = || manifest.options.placement.as_deref().and_then(|path| Placement::load(path).ok());
        let copies = self
            .copies
            .get_or_init(|| placement().map(|placed| Arc::new(LocalCopies::new(placed, &self.node))));
        let execute = (self.executors)(StageContext {
            manifest,
            reads: reads.clone(),
            job_dir: self.dir.clone(),
            scratch: self.scratch(),
            node: self.node.clone(),
            slots: self.welcome.slots,
            copies: copies.clone(),
            flushes: self.welcome.flushes,
        })?;
        Ok(current.insert(Arc::new(LoadedStage { manifest: serial, execute, reads })).clone())
    }
}

pub struct Core {
    pub shared: Arc<Shared>,
    pub subtasks: Receiver<Subtask>,
    pub flushes: Sender<Flush>,
    /// Where an emulated core's last unit ended on its own schedule, so that a late wake-up is made good.
    pub paced_until: Instant,
}

impl Core {
    pub fn work(mut self) {
        while let Ok(Subtask { attempt, cursor }) = self.subtasks.recv() {
            self.paced_until = self.paced_until.max(attempt.received);
            let mut stage = None;
            while let Some((unit, started)) = self.take_unit(&attempt, cursor) {
                let work = || {
                    if attempt.assignment.announces {
                        self.shared.bell.notify_one();
                        attempt.await_announcement(unit)?;
                    }
                    let stage = match &mut stage {
                        Some(stage) => stage,
                        unloaded => unloaded.insert(self.shared.load(attempt.assignment.manifest)?),
                    };
                    self.run_unit(&attempt, stage, unit)
                };
                let result = timing::computing(|| contain(work));
                self.hand_on(&attempt, stage.as_ref(), unit, started, result);
            }
            if self.subtasks.is_empty() || attempt.state().has_ended() {
                self.shared.bell.notify_one();
            }
        }
    }

    fn take_unit(&self, attempt: &Attempt, cursor: usize) -> Option<(Unit, Instant)> {
        let mut state = attempt.state();
        let units = state.cursors.get_mut(cursor)?;
        let unit = units.first().inspect(|&unit| _ = units.remove(unit))?;
        if self.shared.welcome.shares_cursor && units.len() + 1 == u64::from(self.shared.welcome.slots) {
            self.shared.bell.notify_one();
        }
        let started = (unit, Instant::now());
        state.running.push(started);
        Some(started)
    }

    fn run_unit(&mut self, attempt: &Attempt, stage: &LoadedStage, unit: Unit) -> Result<Produced> {
        let (shared, assignment) = (&self.shared, &attempt.assignment);
        let (mut corrupts, mut slowdown, mut fails) = (false, 1.0, false);
        for (place, kind) in shared.faults.acting_on(assignment.ordinal) {
            match kind {
                FaultKind::Fail => fails = true,
                FaultKind::Corrupt => corrupts = true,
                FaultKind::Slow(factor) => slowdown *= factor,
                _ => continue,
            }
            if attempt.state().faults.insert(place) {
                shared.faults.count(place);
            }
        }
        if fails {
            return Err(Error::failed("an injected fault failed it"));
        }
        let started = Instant::now();
        let produced = stage.execute.run(&UnitContext {
            unit,
            task: assignment.task,
            attempt: assignment.attempt,
            earlier_failures: assignment.earlier_failures,
            file: &attempt.file,
            control: &AttemptControl(attempt, &shared.lease),
            corrupts,
        })?;
        ensure_few_counters(&produced.counters)?;
        let stretched = |time: Duration| Duration::from_secs_f64((time.as_secs_f64() * slowdown).min(1e9));
        let end = match &shared.welcome.pace {
            None if slowdown == 1.0 => return Ok(produced),
            None => started + stretched(started.elapsed()),
            Some(pace) => {
                // Work without a size, such as an item of `each`, is paced by the time that it really took.
                let by_size =
                    Duration::from_secs_f64((produced.bytes as f64 / pace.bytes_per_second).min(1e9));
                let nominal = if produced.bytes > 0 { by_size } else { started.elapsed() };
                let job_start = *lock(&shared.job_start);
                self.paced_until = job_start + pace.finish(self.paced_until - job_start, stretched(nominal));
                self.paced_until
            }
        };
        if attempt.sleep_until(end) { Ok(produced) } else { Err(Error::cancelled()) }
    }

    fn hand_on(
        &self,
        attempt: &Arc<Attempt>,
        stage: Option<&Arc<LoadedStage>>,
        unit: Unit,
        started: Instant,
        result: Result<Produced>,
    ) {
        let mut state = attempt.state();
        state.running.retain(|&(other, _)| other != unit);
        let reads = stage.and_then(|stage| stage.reads.as_deref());
        let mut reject = |reads: &Pieces, units: &[Unit], wrong| {
            let pieces =
                units.iter().take(1000).map(|&unit| (unit, reads.all()[unit as usize].attempt)).collect();
            state.rejections.push_back(Rejection { unit, stage: reads.stage(), pieces, wrong });
        };
        match (result, reads) {
            (Ok(Produced { piece, bytes, counters, files }), _) => {
                let done = Finished {
                    unit,
                    piece,
                    bytes,
                    seconds: started.elapsed().as_secs_f32(),
                    counters,
                    files,
                };
                match stage.filter(|stage| self.shared.welcome.flushes || stage.execute.needs_flushing()) {
                    Some(stage) => {
                        state.unflushed.push(done);
                        let _ = self.flushes.send((attempt.clone(), stage.clone()));
                    }
                    None => state.finished.push_back(done),
                }
            }
            (Err(_), _) if attempt.is_cancelled() => {}
            (Err(Error { kind: ErrorKind::Damaged { units, .. }, .. }), Some(reads)) => {
                reject(reads, &units, false)
            }
            (Err(Error { kind: ErrorKind::Wrong, .. }), Some(reads)) => reject(reads, &[unit], true),
            (Err(error), _) => state.fail(unit, error),
        }
    }
}
