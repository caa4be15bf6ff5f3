//! Which stage of a job over chunks comes next.

use std::sync::Arc;

use marla_common::stage::{Foreseen, MAP, REDUCE};
use marla_common::{Result, Unit};
use marla_dependencies::Roots;
use marla_job_traits::{JobKind, Plan, PlanContext, Prepared, Step};
use marla_splitter::{Survey, describe_range};
use marla_storage::piece::Pieces;
use marla_storage::spec::JobSpec;

use super::cutting::{Chunks, Cutting};
use super::description::Pipeline;
use super::detail::{Detail, PipelineStage};
use super::round::Round;
use super::source::{Position, Source};
use super::stages::{Stages, VERIFY};
use crate::assemble::{Arrangement, Assembled};
use crate::stamped::{Stamped, Trees};
use crate::version_1::ChunkedJob;

impl Pipeline {
    pub fn prepare(
        mut self,
        kind: &impl JobKind<Stage = PipelineStage>,
        spec: JobSpec,
        roots: Roots,
    ) -> Result<Prepared> {
        let cutting = Cutting::new(&self, &spec)?;
        let doubt = cutting.surveys.iter().try_for_each(Survey::ensure_header_is_known).err();
        let for_version_1 = ChunkedJob {
            surveys: cutting.surveys.clone(),
            reading: self.reading.clone(),
            cutter: cutting.cutter(),
            reducers: self.reducers,
            is_written_in_rust: self.course.is_some(),
            joins_headers: self.joining.is_some(),
            passed_over: std::mem::take(&mut self.passed_over),
            fault_of_options: self.version_1_fault.take(),
        };
        let remarks = std::mem::take(&mut self.remarks);
        let trees = Trees::of(self.reading.arrays.values());
        let plan = Stamped { trees: trees.clone(), plan: Stages::new(self, spec.clone(), cutting) };
        let plan = Assembled::new(plan, &spec.output);
        let version_1_faults = Some(Arc::new(for_version_1) as _);
        Ok(trees.added_to(Prepared {
            roots,
            remarks,
            doubt,
            version_1_faults,
            ..Prepared::new(kind, spec, plan)
        }))
    }
}

impl Plan for Stages {
    type Stage = Detail;
    type End = Arrangement;

    /// Walks through the finished stages as the job made them, and gives the first step that has not been taken.
    fn next(&self, context: &PlanContext) -> Result<Step<Detail, Arrangement>> {
        if let Some(set_up) = self.pipeline.set_up.as_ref().filter(|_| context.finished.is_empty()) {
            set_up(context)?;
        }
        let run = |(stage, detail)| Step::Run(stage, detail);
        let mut finished = context.finished.iter();
        let mut position =
            match self.cutting.cut(&self.pipeline, &self.spec, context.began_in_version_1, &mut finished)? {
                Chunks::KnownAfter(stage, detail) => return Ok(Step::Run(stage, detail)),
                Chunks::Known(position) => position,
            };
        let sorts = self.pipeline.sorts.filter(|_| context.options.verify);
        loop {
            let round = position.round;
            let Some(mapped) = finished.next() else { return self.map(context, position).map(run) };
            if self.pipeline.reducers == 0 {
                return self.arrange(mapped, None).map(Step::Done);
            }
            let summed = match sorts.map(|records| (records, finished.next())) {
                Some((records, None)) => return self.sum(context, position, records).map(run),
                summed => summed.and_then(|(records, sums)| Some((records, sums?))),
            };
            let Some(reduced) = finished.next() else { return self.reduce(context, round, mapped).map(run) };
            if let Some(sums) = summed.filter(|_| finished.next().is_none()) {
                return self.check(context, &position, sums, [mapped, reduced]).map(run);
            }
            // The reducers' results now stand for the shuffle. It is kept only if a resume may add to it.
            let may_grow = mapped.all().iter().any(|kept| kept.is_left_out());
            if !context.is_released(mapped) && !may_grow && self.is_worth_releasing(context, round, mapped) {
                self.note_order(context, round, mapped)?;
                return Ok(Step::Release(mapped.stage()));
            }
            let step = round.step + 1;
            if let Some(output) = self.output_to_iterate_on(context, round, [mapped, reduced])? {
                if !context.is_released(reduced) {
                    return Ok(Step::Release(reduced.stage()));
                }
                position.round = round.next_iteration(&output);
            } else if self.pipeline.course.as_ref().is_some_and(|course| step < course.step_count()) {
                let round = Round::first_of(step, reduced.digest());
                position = Position { round, source: Source::of(reduced), reads: Some(reduced) };
            } else {
                let order = self.order(context, round, mapped)?;
                return self.arrange(reduced, Some(order)).map(Step::Done);
            }
        }
    }

    fn outline(&self, context: &PlanContext) -> Vec<Foreseen> {
        let reducers = u64::from(self.pipeline.reducers);
        let check =
            self.pipeline.sorts.filter(|_| context.options.verify).map(|_| Foreseen::computing(VERIFY));
        let reduce = Foreseen { units: Some(reducers), ..Foreseen::computing(REDUCE) };
        let after_map = [check.clone(), Some(reduce), check].into_iter().flatten().filter(|_| reducers > 0);
        let step: Vec<_> = [Foreseen::computing(MAP)].into_iter().chain(after_map).collect();
        let steps =
            self.pipeline.course.as_ref().filter(|_| reducers > 0).map_or(1, |course| course.step_count());
        self.cutting.outline().chain((0..steps).flat_map(|_| step.clone())).collect()
    }

    fn is_sound(&self, context: &PlanContext, detail: &Detail, unit: Unit, journalled: &Pieces) -> bool {
        let is_complete = || match (detail, &self.pipeline.joining) {
            (Detail::Map { source: Source::Inputs(cutter), .. }, Some(joining)) => {
                joining.is_complete(journalled, unit, cutter)
            }
            _ => true,
        };
        // Version 1 released pieces without a word in the journal, and only its notes tell.
        let scratch = &context.scratch;
        let is_noted_as_released = || match detail {
            Detail::Map { round, .. } => round.has_checkpoint(scratch) || round.order_path(scratch).exists(),
            Detail::Reduce { round, .. } => round.has_checkpoint(scratch),
            _ => false,
        };
        journalled.has_sound_index(unit) && is_complete()
            || context.began_in_version_1 && is_noted_as_released()
    }

    fn describe(&self, detail: &Detail, unit: Unit) -> String {
        let name = |input: usize| &self.spec.inputs[input].path;
        match detail {
            Detail::Unpack(segments) => {
                let segment = &segments[unit as usize];
                describe_range(&segment.range, name(segment.input))
            }
            Detail::Index(files) => name(files[unit as usize].content.input).to_string(),
            Detail::Map { source, .. } | Detail::Sum { source, .. } => match source.locate(unit) {
                // It is "about", since only the worker knows where the chunk's first record starts.
                Some((input, is_unpacked, range)) => format!(
                    "about {}{}{}",
                    describe_range(&range, name(input)),
                    if is_unpacked { ", unpacked" } else { "" },
                    if source.count_in(unit) > 1 { ", and the small files after it" } else { "" }
                ),
                None => format!("part {unit} of the step before"),
            },
            Detail::Reduce { order, .. } | Detail::Check { order, .. } => {
                format!("partition {}", order[unit as usize])
            }
        }
    }

    fn sources(&self, detail: &Detail, unit: Unit) -> Vec<(usize, u64)> {
        let (Detail::Map { source, .. } | Detail::Sum { source, .. }) = detail else { return Vec::new() };
        let stored = source.locate(unit).filter(|(_, is_unpacked, _)| !is_unpacked);
        Vec::from_iter(stored.map(|(input, _, range)| (input, range.start)))
    }
}
