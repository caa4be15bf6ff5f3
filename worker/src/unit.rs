//! Runs one unit on a slot's thread, and says what came of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use marla_common::counters::ensure_few_counters;
use marla_common::fault::{FaultKind, INJECTED_FAILURE};
use marla_common::value::Value;
use marla_common::wire::{ArmedFault, Finished, Rejection, Welcome};
use marla_common::{Error, ErrorKind, Result, Unit, lock};
use marla_job_traits::{Control, Produced, SlotState, UnitContext};
use marla_scheduler::worker::UnitOutcome;
use marla_storage::piece::Pieces;
use marla_storage::timing;

use crate::attempt::{OpenAttempt, attempt_event};
use crate::faults::Faults;
use crate::lease::Lease;
use crate::notes::Notes;
use crate::stages::StageLoader;

/// A rejection names no more pieces than this, so that it fits in a message. A retry finds the others.
const MOST_REJECTED: usize = 1000;

/// What all the units of one session share.
pub struct SessionContext {
    pub welcome: Welcome,
    pub stages: StageLoader,
    pub lease: Lease,
    pub faults: Faults,
    pub notes: Notes,
    /// When the job's first task was given out.
    pub job_start: Mutex<Instant>,
}

struct AttemptControl<'a>(&'a OpenAttempt, &'a SessionContext);

impl Control for AttemptControl<'_> {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    fn await_lease(&self) -> Result<()> {
        self.1.lease.wait(|| self.0.is_cancelled())
    }

    fn input(&self, unit: Unit) -> Option<Value> {
        let values = &self.0.assignment.values;
        values.binary_search_by_key(&unit, |(unit, _)| *unit).ok().map(|place| values[place].1.clone())
    }

    fn note(&self, unit: Unit, note: Value) {
        self.1.notes.add(unit, note);
    }
}

/// Turns a panic in a job's code into an error, so that it fails an attempt and not the worker.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::failed(format!("the job's code panicked: {}", text.unwrap_or("no message")))
    })
}

/// What a slot's thread keeps from one unit to the next.
pub struct UnitRunner {
    state: SlotState,
    /// When an emulated core's last unit should have ended. The next is timed from there, so late wake-ups do not add up.
    paced_until: Instant,
}

impl UnitRunner {
    pub fn new() -> Self {
        Self { state: SlotState::default(), paced_until: Instant::now() }
    }

    pub fn drop_state(&mut self) {
        let state = std::mem::take(&mut self.state);
        // A destructor that panics has printed its message, and no unit is left to fail for it.
        let _ = catch_panic(|| drop(state));
    }

    pub fn run(&mut self, session: &SessionContext, attempt: &OpenAttempt, unit: Unit) -> UnitOutcome {
        attempt_event!(debug, attempt.assignment, unit, "unit started");
        let result = timing::computing(|| catch_panic(|| self.produce(session, attempt, unit)));
        let result = result.inspect_err(|_| self.drop_state()).and_then(|result| result);
        match &result {
            Ok(_) => attempt_event!(debug, attempt.assignment, unit, "unit finished"),
            Err(_) if attempt.is_cancelled() => {
                attempt_event!(debug, attempt.assignment, unit, "unit cancelled")
            }
            Err(error) => {
                attempt_event!(debug, attempt.assignment, unit, error = ?error.message, "unit failed")
            }
        }
        let stage = attempt.stage.get();
        let reject = |reads: &Pieces, units: &[Unit], wrong| {
            let with_writer = |&unit: &Unit| (unit, reads.all()[unit as usize].attempt);
            let pieces = units.iter().take(MOST_REJECTED).map(with_writer).collect();
            UnitOutcome::Rejected(Rejection { unit, stage: reads.stage(), pieces, wrong })
        };
        // Damage names the stage that it is in. A wrong result is in the stage being checked, which is the first.
        let mut reads = stage.into_iter().flat_map(|stage| &stage.reads);
        let at_fault = match &result {
            Err(Error { kind: ErrorKind::Damaged { stage, .. }, .. }) => {
                reads.find(|read| read.stage() == *stage)
            }
            _ => reads.next(),
        };
        match (result, at_fault) {
            (Ok(Produced { result, bytes, counters, files, cost, item, value }), _) => {
                let done = Finished { unit, result, bytes, seconds: 0.0, counters, files, cost, item, value };
                let has_pieces_to_flush = session.welcome.flushes && done.value.is_none();
                if has_pieces_to_flush || stage.is_some_and(|stage| stage.execute.needs_flushing()) {
                    UnitOutcome::Unflushed(done)
                } else {
                    UnitOutcome::Finished(done)
                }
            }
            (Err(Error { kind: ErrorKind::Damaged { units, .. }, .. }), Some(reads)) => {
                reject(reads, &units, false)
            }
            (Err(Error { kind: ErrorKind::Wrong, .. }), Some(reads)) => reject(reads, &[unit], true),
            (Err(error), _) => UnitOutcome::Failed(error),
        }
    }

    fn produce(&mut self, session: &SessionContext, attempt: &OpenAttempt, unit: Unit) -> Result<Produced> {
        let assignment = &attempt.assignment;
        let faults = session.faults.start_unit(assignment.ordinal);
        let stage = match attempt.stage.get() {
            Some(stage) => stage,
            None => {
                let stage = session.stages.load(assignment.manifest)?;
                attempt.stage.get_or_init(|| stage)
            }
        };
        let (mut corrupts, mut slowdown, mut fails) = (false, 1.0, false);
        for &ArmedFault { place, kind, .. } in &faults {
            match kind {
                FaultKind::Fail => fails = true,
                FaultKind::Corrupt => corrupts = true,
                FaultKind::Slow(factor) => slowdown *= factor,
                _ => continue,
            }
            if lock(&attempt.faults).insert(place) {
                session.faults.count(place);
            }
        }
        if fails {
            return Err(Error::failed(INJECTED_FAILURE));
        }
        let started = Instant::now();
        let produced = stage.execute.run(&UnitContext {
            unit,
            run: assignment.units.range_with(unit).unwrap_or(unit..unit + 1),
            task: assignment.task,
            attempt: assignment.attempt,
            earlier_failures: assignment.earlier_failures,
            file: &attempt.file,
            control: &AttemptControl(attempt, session),
            slot: &self.state,
            corrupts,
        })?;
        ensure_few_counters(&produced.counters)?;
        // Only now, so that the retry meets whatever this run has left behind.
        if faults.iter().any(|fault| session.faults.fails_run(fault, assignment, unit)) {
            return Err(Error::failed(INJECTED_FAILURE));
        }
        let stretched = |time: Duration| Duration::from_secs_f64((time.as_secs_f64() * slowdown).min(1e9));
        let end = match &session.welcome.pace {
            None if slowdown == 1.0 => return Ok(produced),
            None => started + stretched(started.elapsed()),
            Some(pace) => {
                // Work without a size, such as an item of `each`, is paced by the time that it really took.
                let by_size =
                    Duration::from_secs_f64((produced.bytes as f64 / pace.bytes_per_second).min(1e9));
                let nominal = if produced.bytes > 0 { by_size } else { started.elapsed() };
                let job_start = *lock(&session.job_start);
                let begun = self.paced_until.max(attempt.received) - job_start;
                self.paced_until = job_start + pace.finish(begun, stretched(nominal));
                self.paced_until
            }
        };
        if attempt.sleep_until(end) { Ok(produced) } else { Err(Error::cancelled()) }
    }
}
