//! The wrapper that adds assembly to a job's plan.

use std::path::Path;
use std::sync::Mutex;

use marla_common::stage::{ASSEMBLE, Foreseen, Growth, Stage};
use marla_common::unit_result::UnitResult;
use marla_common::{Result, StageIndex, Unit, checksum, lock};
use marla_job_traits::{Execute, Plan, PlanContext, StageContext, Staged, Step};
use marla_storage::fs;
use marla_storage::piece::Pieces;
use marla_storage::spec::Output;
use serde::{Deserialize, Serialize};

use super::layout::{Detail, Layout, Trim};
use super::{execute, staged};
use crate::version_1;

/// How the pieces of a stage make the output: end to end in one file, or as the parts of a folder.
pub struct Arrangement {
    pub stage: StageIndex,
    /// Each piece's place in the output, if they are not to follow the order of their units.
    pub partitions: Option<Vec<u32>>,
    pub trim: Option<Trim>,
    /// Whether a folder gets no file for a piece without bytes.
    pub omits_empty_parts: bool,
}

impl Arrangement {
    /// The whole pieces, in the order of their units.
    pub fn of(pieces: &Pieces) -> Self {
        Self { stage: pieces.stage(), partitions: None, trim: None, omits_empty_parts: false }
    }
}

/// A stage of a job that ends with assembly.
#[derive(Serialize, Deserialize)]
pub enum WithAssembly<Own> {
    Own(Own),
    Assemble(Detail),
}

impl<Own> WithAssembly<Own> {
    /// For `JobKind::executor`. `own` is called for the job's own stages.
    pub fn executor(
        self,
        context: StageContext,
        own: impl FnOnce(Own, StageContext) -> Result<Box<dyn Execute>>,
    ) -> Result<Box<dyn Execute>> {
        match self {
            Self::Own(stage) => own(stage, context),
            Self::Assemble(detail) => execute::executor(detail, context),
        }
    }

    fn own(&self) -> Option<&Own> {
        if let Self::Own(stage) = self { Some(stage) } else { None }
    }
}

pub struct Assembled<P> {
    plan: P,
    output: Output,
    /// While the latest stage that was planned is the assembly: how many stages came before it, and the staged output.
    assembly: Mutex<Option<(usize, String)>>,
}

impl<P: Plan<End = Arrangement>> Assembled<P> {
    pub fn new(plan: P, output: &Output) -> Self {
        Self { plan, output: output.clone(), assembly: Mutex::default() }
    }

    /// Makes the staged output, and the stage that fills it.
    fn stage(&self, context: &PlanContext, arrangement: Arrangement) -> Result<(Stage, Detail)> {
        let Arrangement { stage, partitions, trim, omits_empty_parts } = arrangement;
        let (pieces, is_folder) = (&context.finished[stage.index()], self.output.is_folder);
        let mut inputs_hash =
            checksum(pieces.digest(), bytemuck::cast_slice(partitions.as_deref().unwrap_or_default()));
        if trim.is_some() || is_folder && staged::digits(pieces.all().len()) > 5 {
            inputs_hash = checksum(inputs_hash, &fs::to_json(&trim));
        }
        let detail = Detail { name: staged::name(inputs_hash), is_folder, partitions, trim };
        staged::discard_all_but(&context.staging, &[&detail.name]);
        let layout = Layout::new(pieces, &detail);
        let path = context.staging.join(&detail.name);
        staged::create(&path, &layout, omits_empty_parts)?;
        let stage = Stage {
            least_task: if fs::is_networked(&context.staging) { layout.least_task() } else { 0 },
            reads: vec![stage],
            inputs_hash,
            stripes: if is_folder { None } else { fs::stripes(&path, layout.unit_bytes) },
            ..Stage::new(ASSEMBLE, layout.units(), layout.size())
        };
        Ok((stage, detail))
    }
}

impl<P: Plan<End = Arrangement>> Plan for Assembled<P> {
    type Stage = WithAssembly<P::Stage>;
    type End = Staged;

    fn next(&self, context: &PlanContext) -> Result<Step<Self::Stage>> {
        let mut assembly = lock(&self.assembly);
        match &*assembly {
            Some((before, name)) if context.finished.len() > *before => {
                return Ok(Step::Done(Staged(name.clone())));
            }
            // A redo has taken the job back to one of its own stages.
            _ => *assembly = None,
        }
        version_1::restore_moved_bytes(context, self.output.is_folder)?;
        Ok(match self.plan.next(context)? {
            Step::Run(stage, own) => Step::Run(stage, WithAssembly::Own(own)),
            Step::Release(stage) => Step::Release(stage),
            Step::Done(arrangement) => {
                let (stage, detail) = self.stage(context, arrangement)?;
                *assembly = Some((context.finished.len(), detail.name.clone()));
                Step::Run(stage, WithAssembly::Assemble(detail))
            }
        })
    }

    fn outline(&self, context: &PlanContext) -> Vec<Foreseen> {
        [self.plan.outline(context), vec![Foreseen::moving(ASSEMBLE)]].concat()
    }

    fn is_sound(&self, context: &PlanContext, stage: &Self::Stage, unit: Unit, journalled: &Pieces) -> bool {
        match stage {
            WithAssembly::Own(stage) => self.plan.is_sound(context, stage, unit, journalled),
            WithAssembly::Assemble(detail) => self.is_in_output(
                &context.staging.join(&detail.name),
                unit,
                journalled.all()[unit as usize].result,
            ),
        }
    }

    fn is_in_output(&self, output: &Path, _: Unit, result: UnitResult) -> bool {
        staged::holds(output, self.output.is_folder, result)
    }

    fn describe(&self, stage: &Self::Stage, unit: Unit) -> String {
        match stage.own() {
            Some(stage) => self.plan.describe(stage, unit),
            None => format!("block {unit} of {}", self.output.path),
        }
    }

    fn sources(&self, stage: &Self::Stage, unit: Unit) -> Vec<(usize, u64)> {
        stage.own().map(|own| self.plan.sources(own, unit)).unwrap_or_default()
    }

    fn pin(&self, stage: &Self::Stage, unit: Unit) -> Option<String> {
        self.plan.pin(stage.own()?, unit)
    }

    fn growth(&self, stage: &Self::Stage) -> Option<Growth> {
        self.plan.growth(stage.own()?)
    }
}
