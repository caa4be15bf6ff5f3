//! State that lives as long as a slot, and a worker whose slots come and go.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use marla_common::events::{LogEvent, read_log};
use marla_common::stage::{Growth, Stage};
use marla_common::wire::Hello;
use marla_common::{Epoch, Result, Unit};
use marla_job_traits::{
    Execute, JobKind, Plan, PlanContext, Prepared, Produced, StageContext, Step, UnitContext,
};
use marla_jobs::assemble::{Arrangement, Assembled, WithAssembly};
use marla_storage::job_dir::JobDir;
use marla_storage::spec::JobOptions;
use marla_worker::{Client, SlotHandle};

use super::harness::{RunningJob, options, output};
use crate::sandbox::{Sandbox, wait_until};

const SECOND_STAGE_UNITS: u64 = 10;

/// What the test and its job tell each other.
#[derive(Default)]
struct Board {
    /// The first stage's units so far, and whether it is closed.
    units: Mutex<(u64, bool)>,
    /// While this is set, units that have started do not end.
    holds_units: AtomicBool,
    next_unit_panics: AtomicBool,
    started: AtomicU64,
    residents_made: AtomicU64,
    residents_dropped: AtomicU64,
}

/// Stands for an interpreter.
struct Resident {
    board: Arc<Board>,
    is_broken: bool,
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.board.residents_dropped.fetch_add(1, SeqCst);
    }
}

/// Two stages, whose units print their numbers with the help of their slot's resident. The first is the output.
#[derive(Clone, Default)]
struct WithResidents(Arc<Board>);

impl Plan for WithResidents {
    type Stage = ();
    type End = Arrangement;

    fn next(&self, context: &PlanContext) -> Result<Step<(), Arrangement>> {
        let (units, is_closed) = *self.0.units.lock().unwrap();
        Ok(match &context.finished[..] {
            [] => Step::Run(Stage { is_open: !is_closed, ..Stage::new("first", units, 0) }, ()),
            [_] => Step::Run(Stage::new("second", SECOND_STAGE_UNITS, 0), ()),
            [first, ..] => Step::Done(Arrangement::of(first)),
        })
    }

    fn describe(&self, (): &(), unit: Unit) -> String {
        unit.to_string()
    }

    fn growth(&self, (): &()) -> Option<Growth> {
        let (units, is_closed) = *self.0.units.lock().unwrap();
        Some(Growth { units, bytes: 0, is_open: !is_closed })
    }
}

impl Execute for WithResidents {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let board = &self.0;
        let create = || {
            board.residents_made.fetch_add(1, SeqCst);
            Ok(Resident { board: board.clone(), is_broken: false })
        };
        let line = unit.slot.with(create, |resident| {
            board.started.fetch_add(1, SeqCst);
            wait_until("the test to let units end", || !board.holds_units.load(SeqCst));
            let line = if resident.is_broken { "nonsense\n".into() } else { format!("{}\n", unit.unit) };
            resident.is_broken = board.next_unit_panics.swap(false, SeqCst);
            Ok((line, resident.is_broken))
        });
        // The panic comes after `with` has returned, so only the worker can know that the resident is suspect.
        let (line, panics) = line?;
        assert!(!panics, "the test asked for a panic");
        let mut piece = unit.writer();
        piece.write(line.as_bytes())?;
        Ok(Produced::new(piece.finish()?, 0))
    }
}

impl JobKind for WithResidents {
    type Options = JobOptions;
    type Stage = WithAssembly<()>;

    fn name(&self) -> &'static str {
        "with-residents"
    }

    fn executor(&self, _: JobOptions, stage: Self::Stage, context: StageContext) -> Result<Box<dyn Execute>> {
        stage.executor(context, |(), _| Ok(Box::new(self.clone())))
    }
}

/// The job, running on one worker.
struct Rig {
    sandbox: Sandbox,
    board: Arc<Board>,
    job: RunningJob,
    hello: Hello,
    slots: SlotHandle,
}

impl Rig {
    fn start(cores: u32) -> Self {
        let (sandbox, kind) = (Sandbox::new(), WithResidents::default());
        let spec = kind.spec(&JobOptions::default(), Vec::new(), output(&sandbox, false));
        let plan = Assembled::new(kind.clone(), &spec.output);
        let mut job = RunningJob::start(Prepared::new(&kind, spec, plan), options(1)).unwrap().unwrap();
        let worker = job.worker(kind.clone(), "w0", cores);
        let (hello, slots) = (worker.hello.clone(), worker.slots.clone());
        job.start_worker(worker);
        Self { sandbox, board: kind.0, job, hello, slots }
    }

    fn grow_to(&self, units: u64, is_closed: bool) {
        *self.board.units.lock().unwrap() = (units, is_closed);
        self.job.handle.units_were_added();
    }

    /// How many residents have been made, and how many dropped.
    fn residents(&self) -> (u64, u64) {
        (self.board.residents_made.load(SeqCst), self.board.residents_dropped.load(SeqCst))
    }

    fn dir(&self) -> JobDir {
        JobDir::find(self.sandbox.path("out").as_ref())
    }

    /// Joins under the worker's name, which ends its session. Returns when the worker has taken its place back.
    fn make_the_worker_rejoin(&self) {
        let contact = self.dir().read_contact().unwrap().unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let client = Client::connect(&contact, Duration::from_secs(60)).await.unwrap();
            let (_, mut news) = client.join(&self.hello).await.unwrap();
            while news.next().await.is_some() {}
        });
    }

    /// Closes the stage, checks the output, and returns the event log.
    fn finish(self, units: u64) -> Vec<LogEvent> {
        self.grow_to(units, true);
        let dir = self.dir();
        let (result, report) = self.job.end();
        result.unwrap();
        self.sandbox.holds("out", self.sandbox.shell(&format!("seq 0 {}", units - 1)));
        assert_eq!(report["nodes"][0]["strikes"], 0);
        assert_eq!(*self.slots.held().borrow(), 0);
        assert_eq!(self.board.residents_dropped.load(SeqCst), self.board.residents_made.load(SeqCst));
        let log = std::fs::read(dir.events(Epoch(1))).unwrap();
        read_log(&log).unwrap().map(|record| record.log_event).collect()
    }
}

#[test]
fn a_slots_state_outlives_units_attempts_stages_and_sessions() {
    let rig = Rig::start(1);
    for units in [1, 20] {
        rig.grow_to(units, false);
        rig.job.wait_for_units(units);
    }
    rig.make_the_worker_rejoin();
    assert_eq!(rig.residents(), (1, 0));
    let board = rig.board.clone();
    let log = rig.finish(40);
    assert_eq!(log.iter().filter(|event| matches!(event, LogEvent::Joined { .. })).count(), 3);
    assert_eq!((board.residents_made.load(SeqCst), board.started.load(SeqCst)), (1, 40 + SECOND_STAGE_UNITS));
}

#[test]
fn a_slots_state_is_not_used_again_after_a_panic() {
    let rig = Rig::start(1);
    rig.grow_to(5, false);
    rig.job.wait_for_units(5);
    rig.board.next_unit_panics.store(true, SeqCst);
    rig.grow_to(10, false);
    rig.job.wait_for_units(10);
    assert_eq!(rig.residents(), (2, 1));
    rig.finish(10);
}

#[test]
fn slots_go_only_between_units_and_no_unit_is_lost_or_run_twice() {
    let rig = Rig::start(2);
    let (board, held) = (rig.board.clone(), rig.slots.held());
    let wait_for_starts = |count| wait_until("units to start", || board.started.load(SeqCst) == count);
    board.holds_units.store(true, SeqCst);
    rig.grow_to(500, false);
    wait_for_starts(2);
    rig.slots.set(3);
    wait_for_starts(3);

    // The master logs the change only after the worker has carried out all that it will do for now.
    rig.slots.set(0);
    wait_until("the master to hear that the slots are going", || {
        let log = std::fs::read(rig.dir().events(Epoch(1))).unwrap();
        read_log(&log)
            .unwrap()
            .any(|record| matches!(record.log_event, LogEvent::SlotsChanged { slots: 0, .. }))
    });
    assert_eq!((*held.borrow(), rig.residents()), (3, (3, 0)));
    board.holds_units.store(false, SeqCst);
    wait_until("the slots to go", || *held.borrow() == 0);
    rig.job.wait_for_units(3);
    assert_eq!((board.started.load(SeqCst), rig.residents()), (3, (3, 3)));

    rig.slots.set(1);
    let log = rig.finish(500);
    let count =
        |event: &LogEvent| if let LogEvent::SlotsChanged { slots, .. } = event { Some(*slots) } else { None };
    assert_eq!(log.iter().filter_map(count).collect::<Vec<_>>(), [3, 0, 1]);
    assert_eq!(
        (board.residents_made.load(SeqCst), board.started.load(SeqCst)),
        (4, 500 + SECOND_STAGE_UNITS)
    );
}
