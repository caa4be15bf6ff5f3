//! Which stage of a job over chunks comes next.

use std::path::{Path, PathBuf};

use marla_common::piece::{Piece, digest};
use marla_common::stage::{Role, Stage};
use marla_common::{Result, Unit};
use marla_dependencies::Roots;
use marla_job_traits::{FirstRelease, Plan, PlanContext, Step};
use marla_splitter::{Found, Reading, Survey, describe_range};
use marla_storage::piece::Pieces;
use marla_storage::spec::JobSpec;

use super::cutting::Cutting;
use super::detail::Detail;
use super::round::{Round, Start};
use super::sort_check::SortedRecords;
use super::source::Source;
use super::stages::{Position, Stages};
use super::{Joining, Steps, assemble};
use crate::Prepared;

/// A job whose steps the master asks too: for samples, and whether to go on.
pub trait Course: Send + Sync {
    fn step_count(&self) -> u32;
    fn steps(&self, spec: &JobSpec, start: Start) -> Result<Box<dyn Steps>>;
}

pub struct Pipeline {
    pub reading: Reading,
    /// With none, the mappers' output is the job's.
    pub reducers: u32,
    /// How many of the spec's last inputs hold no records.
    pub side_files: usize,
    pub course: Option<Box<dyn Course>>,
    /// What `--verify` checks, in a job of one round.
    pub sorts: Option<SortedRecords>,
    /// Puts whatever the job's tasks need into its scratch folder, before the first of them.
    pub set_up: Option<fn(&JobSpec, &PlanContext) -> Result<()>>,
    pub joining: Option<Box<dyn Joining>>,
    /// Whether a unit may have several small files. The `map` of its steps must then go on to `Work::for_each_further`.
    pub groups_small_files: bool,
    /// Whether a folder gets no file for a part without bytes.
    pub omits_empty_parts: bool,
    /// What the inputs' folders and globs also hold, or hold again, and what to say of that.
    pub passed_over: Vec<PathBuf>,
    pub remarks: Vec<String>,
    /// What format version 1 may have got wrong with these options, whatever the inputs.
    pub first_release_doubt: Option<&'static str>,
}

impl Pipeline {
    pub fn new(reading: Reading, reducers: u32, found: &Found) -> Self {
        let (passed_over, remarks) = ([&found.skipped[..], &found.repeated].concat(), found.remarks());
        let (course, sorts, set_up, joining, first_release_doubt) = Default::default();
        Self {
            reading,
            reducers,
            side_files: 0,
            course,
            sorts,
            set_up,
            joining,
            groups_small_files: false,
            omits_empty_parts: false,
            passed_over,
            remarks,
            first_release_doubt,
        }
    }

    pub fn prepare(self, spec: JobSpec, roots: Roots) -> Result<Prepared> {
        Ok(Prepared { plan: Box::new(Stages::new(self, spec.clone())?), spec, roots })
    }
}

impl Plan for Stages {
    fn next(&self, context: &PlanContext) -> Result<Step> {
        if let Some(set_up) = self.pipeline.set_up.filter(|_| context.finished.is_empty()) {
            set_up(&self.spec, context)?;
        }
        let mut finished = context.finished.iter();
        let mut position = match self.cut(&context.scratch, &mut finished)? {
            Cutting::Waits(stage) => return Ok(Step::Run(stage)),
            Cutting::Done(position) => position,
        };
        let sorts = self.pipeline.sorts.filter(|_| context.options.verify);
        loop {
            let may_iterate = self.pipeline.course.is_some();
            let checkpoint = if may_iterate { position.round.checkpoint(&context.scratch)? } else { None };
            position.round.is_spent = checkpoint.is_some();
            let Some(mapped) = finished.next() else { return self.map(context, position).map(Step::Run) };
            if self.pipeline.reducers == 0 {
                return self.assemble(context, mapped, None, finished.as_slice());
            }
            let summed = match sorts.map(|records| (records, finished.next())) {
                Some((records, None)) => return self.sum(context, position, records).map(Step::Run),
                summed => summed.and_then(|(records, sums)| Some((records, sums?))),
            };
            let Some(reduced) = finished.next() else {
                return self.reduce(context, position.round, mapped).map(Step::Run);
            };
            if let Some(sums) = summed.filter(|_| finished.next().is_none()) {
                return self.check(context, &position, sums, [mapped, reduced]).map(Step::Run);
            }
            let repeated = match checkpoint {
                None => self.repeat(context, position.round, [mapped, reduced])?,
                checkpoint => checkpoint,
            };
            let step = position.round.step + 1;
            if let Some(output) = repeated {
                position.round = position.round.next_iteration(&output);
            } else if self.pipeline.course.as_ref().is_some_and(|course| step < course.step_count()) {
                let round = Round::first_of(step, digest(reduced.all()));
                position = Position { round, source: Source::of(reduced), reads: Some(reduced) };
            } else {
                let order = self.order(context, position.round, mapped)?;
                if finished.len() == 0 {
                    self.release_shuffle(context, position.round, mapped, &order)?;
                }
                return self.assemble(context, reduced, Some(order), finished.as_slice());
            }
        }
    }

    fn is_sound(&self, context: &PlanContext, stage: &Stage, unit: Unit, journalled: &Pieces) -> bool {
        if let Some(checked) = stage.reads.filter(|_| stage.role == Role::Check) {
            let checksum = |pieces: &Pieces| pieces.all()[unit as usize].checksum;
            return checksum(&context.finished[checked.index()]) == checksum(journalled);
        }
        // Should such a piece be read after all, its reader finds it damaged and it is redone then.
        let is_unneeded = match self.detail_of(stage).as_deref() {
            Some(Detail::Map { round, .. }) => round.has_dropped_shuffle(&context.scratch),
            Some(Detail::Reduce { round, .. }) => round.is_spent,
            _ => false,
        };
        let is_complete = || match (self.detail_of(stage).as_deref(), &self.pipeline.joining) {
            (Some(Detail::Map { source: Source::Inputs(cutter), .. }), Some(joining)) => {
                joining.is_complete(journalled, unit, cutter)
            }
            _ => true,
        };
        is_unneeded
            || assemble::is_sound(context, &self.spec.output, stage, unit, journalled) && is_complete()
    }

    fn remarks(&self) -> Vec<String> {
        self.pipeline.remarks.clone()
    }

    fn ensure_no_doubt(&self) -> Result<()> {
        self.surveys.iter().try_for_each(Survey::ensure_header_is_known)
    }

    fn fault_of(&self, old: &FirstRelease<'_>) -> Option<String> {
        self.fault_of_first_release(old)
    }

    fn is_in_output(&self, output: &Path, _: Unit, piece: Piece) -> bool {
        assemble::is_in(output, &self.spec.output, piece)
    }

    fn describe(&self, stage: &Stage, unit: Unit) -> String {
        let name = |input: usize| &self.spec.inputs[input].path;
        let Some(detail) = self.detail_of(stage) else { return assemble::describe(&self.spec.output, unit) };
        match &*detail {
            Detail::Unpack(segments) => {
                let segment = &segments[unit as usize];
                describe_range(&segment.range, name(segment.input))
            }
            Detail::Index(files) => name(files[unit as usize].content.input).to_string(),
            Detail::Map { source, .. } | Detail::Sum { source, .. } => match source.locate(unit) {
                // Only its worker knows where the chunk's first record starts.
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

    fn source(&self, stage: &Stage, unit: Unit) -> Option<(usize, u64)> {
        let (Detail::Map { source, .. } | Detail::Sum { source, .. }) = &*self.detail_of(stage)? else {
            return None;
        };
        let (input, is_unpacked, range) = source.locate(unit)?;
        (!is_unpacked).then_some((input, range.start))
    }
}
