//! The job traits without their associated types, for the master, the workers and the table of jobs.
//!
//! No job implements these by hand. This is the one place where a stage's details become JSON, to be stored in its
//! manifest, and where they are read back.

use std::path::Path;
use std::sync::Arc;

use marla_common::stage::{Foreseen, Growth};
use marla_common::unit_result::UnitResult;
use marla_common::{Error, Result, Unit};
use marla_storage::piece::Pieces;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{Execute, JobKind, Plan, PlanContext, StageContext, Staged, Step, Supports};

/// Any `JobKind`.
pub trait AnyJobKind: Send + Sync {
    fn kind_name(&self) -> &'static str;
    fn kind_supports(&self) -> Supports;
    fn load_stage(&self, context: StageContext) -> Result<Box<dyn Execute>>;
}

impl<K: JobKind> AnyJobKind for K {
    fn kind_name(&self) -> &'static str {
        self.name()
    }

    fn kind_supports(&self) -> Supports {
        self.supports()
    }

    fn load_stage(&self, context: StageContext) -> Result<Box<dyn Execute>> {
        let stage = serde_json::from_str(context.manifest.detail.get())
            .map_err(|error| Error::failed(format!("the stage's manifest is damaged: {error}")))?;
        self.executor(context.manifest.job.options()?, stage, context)
    }
}

/// Any `Plan` that makes its output.
pub trait AnyPlan: Send + Sync {
    fn next_step(self: Arc<Self>, context: &PlanContext) -> Result<Step<Arc<dyn AnyStage>>>;
    fn foreseen_stages(&self, context: &PlanContext) -> Vec<Foreseen>;
    fn output_holds(&self, output: &Path, unit: Unit, result: UnitResult) -> bool;
}

impl<P: Plan<End = Staged, Stage: Serialize>> AnyPlan for P {
    fn next_step(self: Arc<Self>, context: &PlanContext) -> Result<Step<Arc<dyn AnyStage>>> {
        Ok(match self.next(context)? {
            Step::Run(stage, detail) => Step::Run(stage, Arc::new(StageOfPlan { plan: self, detail })),
            Step::Release(stage) => Step::Release(stage),
            Step::Done(staged) => Step::Done(staged),
        })
    }

    fn foreseen_stages(&self, context: &PlanContext) -> Vec<Foreseen> {
        self.outline(context)
    }

    fn output_holds(&self, output: &Path, unit: Unit, result: UnitResult) -> bool {
        self.is_in_output(output, unit, result)
    }
}

/// One stage of any plan. The methods are those of `Plan`.
pub trait AnyStage: Send + Sync {
    fn stored_detail(&self) -> Box<RawValue>;
    fn is_sound(&self, context: &PlanContext, unit: Unit, journalled: &Pieces) -> bool;
    fn describe(&self, unit: Unit) -> String;
    fn sources(&self, unit: Unit) -> Vec<(usize, u64)>;
    fn pin(&self, unit: Unit) -> Option<String>;
    fn growth(&self) -> Option<Growth>;
}

struct StageOfPlan<P: Plan> {
    plan: Arc<P>,
    detail: P::Stage,
}

impl<P: Plan<Stage: Serialize>> AnyStage for StageOfPlan<P> {
    fn stored_detail(&self) -> Box<RawValue> {
        to_raw_value(&self.detail).expect("marla's stored types have string keys")
    }

    fn is_sound(&self, context: &PlanContext, unit: Unit, journalled: &Pieces) -> bool {
        self.plan.is_sound(context, &self.detail, unit, journalled)
    }

    fn describe(&self, unit: Unit) -> String {
        self.plan.describe(&self.detail, unit)
    }

    fn sources(&self, unit: Unit) -> Vec<(usize, u64)> {
        self.plan.sources(&self.detail, unit)
    }

    fn pin(&self, unit: Unit) -> Option<String> {
        self.plan.pin(&self.detail, unit)
    }

    fn growth(&self) -> Option<Growth> {
        self.plan.growth(&self.detail)
    }
}
