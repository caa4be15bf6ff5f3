//! A stage that stays open while units are added.

use std::sync::{Arc, Mutex};

use marla_common::stage::{Growth, Stage};
use marla_common::{Error, ErrorKind, Result, Unit};
use marla_job_traits::{
    Execute, JobKind, Plan, PlanContext, Prepared, Produced, StageContext, Step, UnitContext,
};
use marla_jobs::assemble::{Arrangement, Assembled, WithAssembly};
use marla_storage::spec::JobOptions;

use super::harness::{RunningJob, options, output};
use crate::sandbox::Sandbox;

/// Prints the number of each unit. The test says how many there are.
#[derive(Clone)]
struct Counting(Arc<Mutex<Growth>>);

impl Plan for Counting {
    type Stage = ();
    type End = Arrangement;

    fn next(&self, context: &PlanContext) -> Result<Step<(), Arrangement>> {
        let Growth { units, is_open, .. } = *self.0.lock().unwrap();
        Ok(match context.finished.first() {
            None => Step::Run(Stage { is_open, ..Stage::new("count", units, 0) }, ()),
            Some(counted) => Step::Done(Arrangement::of(counted)),
        })
    }

    fn describe(&self, (): &(), unit: Unit) -> String {
        unit.to_string()
    }

    fn growth(&self, (): &()) -> Option<Growth> {
        Some(*self.0.lock().unwrap())
    }
}

impl Execute for Counting {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let mut piece = unit.writer();
        piece.write(format!("{}\n", unit.unit).as_bytes())?;
        Ok(Produced::new(piece.finish()?, 0))
    }
}

impl JobKind for Counting {
    type Options = JobOptions;
    type Stage = WithAssembly<()>;

    fn name(&self) -> &'static str {
        "counting"
    }

    fn executor(&self, _: JobOptions, stage: Self::Stage, context: StageContext) -> Result<Box<dyn Execute>> {
        stage.executor(context, |(), _| Ok(Box::new(self.clone())))
    }
}

impl Counting {
    fn start(&self, sandbox: &Sandbox) -> RunningJob {
        let spec = self.spec(&JobOptions::default(), Vec::new(), output(sandbox, false));
        let plan = Assembled::new(self.clone(), &spec.output);
        RunningJob::start(Prepared::new(self, spec, plan), options(2))
            .unwrap()
            .unwrap()
            .with_workers(self.clone(), 2)
    }

    fn grow(&self, job: &RunningJob, units: u64, is_open: bool) {
        *self.0.lock().unwrap() = Growth { units, bytes: 0, is_open };
        job.handle.units_were_added();
    }
}

#[test]
fn units_run_as_they_are_added_and_the_job_ends_only_once_the_stage_is_closed() {
    let (sandbox, counting) =
        (Sandbox::new(), Counting(Arc::new(Growth { units: 0, bytes: 0, is_open: true }.into())));
    let job = counting.start(&sandbox);
    for units in [1, 2, 50, 300] {
        counting.grow(&job, units, true);
        job.wait_for_units(units);
        assert!(!job.handle.is_closing() && !sandbox.has("out"));
    }
    job.handle.stop(Error::resumable("stopped by the test"));
    assert_eq!(job.end().0.unwrap_err().kind, ErrorKind::Stopped);

    let job = counting.start(&sandbox);
    job.wait_for_units(300);
    counting.grow(&job, 1000, false);
    let (result, report) = job.end();
    result.unwrap();
    sandbox.holds("out", sandbox.shell("seq 0 999"));
    let stage = &report["stages"][0];
    assert_eq!([&stage["units"], &stage["finished_units"], &stage["reused_units"]], [1000, 1000, 300]);
}
