//! A stage with several predecessors, and the release of what it has read.

use std::sync::atomic::{AtomicBool, Ordering};

use marla_common::options::RunOptions;
use marla_common::stage::Stage;
use marla_common::text::OsText;
use marla_common::{Result, StageIndex, Unit};
use marla_job_traits::{
    Execute, JobKind, Plan, PlanContext, Prepared, Produced, StageContext, Step, UnitContext,
};
use marla_jobs::assemble::{Arrangement, Assembled, WithAssembly};
use marla_storage::input::ReadAt;
use marla_storage::spec::JobOptions;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::harness::{RunningJob, options, output};
use crate::sandbox::{Sandbox, attempts, strikes};

const UNITS: u64 = 40;

/// Makes the squares and the cubes of the units' numbers in two stages, and adds them in a third.
#[derive(Clone)]
struct SumOfPowers;

#[derive(Serialize, Deserialize)]
enum PowersStage {
    Power(u32),
    Sum,
}

/// Empties the piece of one unit of this stage, once, as soon as the stage has finished and nothing is left to release.
struct PowersPlan {
    loses: Option<StageIndex>,
    has_lost: AtomicBool,
}

impl Plan for PowersPlan {
    type Stage = PowersStage;
    type End = Arrangement;

    fn next(&self, context: &PlanContext) -> Result<Step<PowersStage, Arrangement>> {
        let stage = |name| Stage { is_main: true, ..Stage::new(name, UNITS, 0) };
        let step = match &context.finished[..] {
            [] => Step::Run(stage("squares"), PowersStage::Power(2)),
            [_] => Step::Run(stage("cubes"), PowersStage::Power(3)),
            [squares, cubes] => {
                let (reads, inputs_hash) =
                    (vec![squares.stage(), cubes.stage()], squares.digest() ^ cubes.digest());
                Step::Run(Stage { reads, inputs_hash, ..stage("sums") }, PowersStage::Sum)
            }
            [read @ .., sums] => match read.iter().find(|stage| !context.is_released(stage)) {
                Some(used_up) => return Ok(Step::Release(used_up.stage())),
                None => Step::Done(Arrangement::of(sums)),
            },
        };
        let last = context.finished.last().filter(|last| Some(last.stage()) == self.loses);
        if let Some(last) = last.filter(|_| !self.has_lost.swap(true, Ordering::Relaxed)) {
            std::fs::write(last.path_of(7), "").unwrap();
        }
        Ok(step)
    }

    fn describe(&self, _: &PowersStage, unit: Unit) -> String {
        unit.to_string()
    }
}

struct Arithmetic(PowersStage, StageContext);

impl Execute for Arithmetic {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let mut piece = unit.writer();
        match self.0 {
            PowersStage::Power(exponent) => piece.write(&unit.unit.pow(exponent).to_le_bytes())?,
            PowersStage::Sum => {
                let mut sum = 0;
                for stage in &self.1.reads {
                    let mut number = [0; 8];
                    stage.partition(unit.unit, 0)?.read_exact_at(&mut number, 0)?;
                    sum += u64::from_le_bytes(number);
                }
                piece.write(format!("{sum}\n").as_bytes())?;
            }
        }
        Ok(Produced::new(piece.finish()?, 0))
    }
}

impl JobKind for SumOfPowers {
    type Options = JobOptions;
    type Stage = WithAssembly<PowersStage>;

    fn name(&self) -> &'static str {
        "sum-of-powers"
    }

    fn executor(&self, _: JobOptions, stage: Self::Stage, context: StageContext) -> Result<Box<dyn Execute>> {
        stage.executor(context, |stage, context| Ok(Box::new(Arithmetic(stage, context))))
    }
}

/// Runs the job, checks its output against the closed form, and gives its report.
fn run(loses: Option<u32>) -> Value {
    let sandbox = Sandbox::new();
    let spec = SumOfPowers.spec(&JobOptions::default(), Vec::new(), output(&sandbox, false));
    let plan =
        Assembled::new(PowersPlan { loses: loses.map(StageIndex), has_lost: false.into() }, &spec.output);
    let options = RunOptions { ranks: Some(OsText::new(sandbox.path("ranks"))), ..options(1) };
    let job = RunningJob::start(Prepared::new(&SumOfPowers, spec, plan), options).unwrap().unwrap();
    let (result, report) = job.with_workers(SumOfPowers, 1).end();
    result.unwrap();
    sandbox.holds("out", (0..UNITS).map(|n| format!("{}\n", n * n * (n + 1))).collect::<String>());
    // Only nodes that were observed are listed, and none of these stages is called "map".
    assert!(sandbox.json("ranks")["nodes"]["w0"].is_object());
    report
}

fn units_run(report: &Value, stage: &str) -> u64 {
    attempts(report, "stage", stage).iter().map(|attempt| attempt["units"].as_u64().unwrap()).sum()
}

#[test]
fn a_stage_reads_two_others() {
    let report = run(None);
    assert_eq!(["squares", "cubes", "sums"].map(|stage| units_run(&report, stage)), [UNITS; 3]);
}

#[test]
fn damage_in_the_second_predecessor_redoes_only_that() {
    let report = run(Some(1));
    assert!(units_run(&report, "squares") == UNITS && units_run(&report, "cubes") > UNITS, "{report}");
}

#[test]
fn released_predecessors_run_again_when_their_reader_must_and_that_is_no_strike() {
    let report = run(Some(2));
    assert_eq!(["squares", "cubes"].map(|stage| units_run(&report, stage)), [2 * UNITS; 2]);
    // The piece that was emptied may be held against its writer. The released ones may not.
    assert!(strikes(&report)[0] <= 1, "{report}");
}
