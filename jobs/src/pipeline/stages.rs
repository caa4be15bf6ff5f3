//! How the master makes each stage of a job over chunks.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use marla_common::piece::digest;
use marla_common::stage::{MAP, REDUCE, Role, Stage, VERIFY};
use marla_common::{Error, IoContext, Result, StageIndex, Unit, UnitSet, checksum, lock};
use marla_job_traits::{PlanContext, Step};
use marla_shuffle::Ranges;
use marla_splitter::{Cutter, Survey};
use marla_storage::input::ReadAt;
use marla_storage::piece::Pieces;
use marla_storage::spec::JobSpec;

use super::assemble::Arrangement;
use super::detail::Detail;
use super::joining::remembered;
use super::round::Round;
use super::sort_check::{SortedRecords, Sum};
use super::source::Source;
use super::{Pipeline, Steps, assemble, may_drop_pieces};

pub struct Stages {
    pub pipeline: Pipeline,
    pub spec: JobSpec,
    pub surveys: Vec<Survey>,
    /// Known once the inputs are cut.
    pub cutter: Mutex<Option<Arc<Cutter>>>,
    /// Orders of partitions, by the digest of the pieces that they follow from.
    orders: Mutex<HashMap<u64, Vec<u32>>>,
    /// Kept, since parsing one takes as long as there are inputs.
    details: Mutex<HashMap<StageKey, Arc<Detail>>>,
}

/// What tells a job's stages apart: the name, what it reads, and the inputs_hash.
type StageKey = (String, Option<StageIndex>, u64);

fn key_of(stage: &Stage) -> StageKey {
    (stage.name.clone(), stage.reads, stage.inputs_hash)
}

/// A round, with what it maps.
pub struct Position<'a> {
    pub round: Round,
    pub source: Source,
    pub reads: Option<&'a Arc<Pieces>>,
}

impl Stages {
    pub fn new(pipeline: Pipeline, spec: JobSpec) -> Result<Self> {
        let inputs = &spec.inputs[..spec.inputs.len() - pipeline.side_files];
        let surveys: Vec<_> =
            inputs.iter().map(|input| Survey::of(input, &pipeline.reading)).collect::<Result<_>>()?;
        Cutter::check(inputs, &surveys, &pipeline.reading)?;
        let (cutter, orders, details) = Default::default();
        let stages = Self { pipeline, spec, surveys, cutter, orders, details };
        if !stages.needs_unpacking() && !stages.needs_index() {
            // So that whatever it would refuse is refused before the start.
            stages.cut(Path::new(""), &mut std::iter::empty())?;
        }
        Ok(stages)
    }

    pub fn detailed(&self, stage: Stage, detail: Detail) -> Stage {
        let stage = stage.with_detail(&detail);
        lock(&self.details).insert(key_of(&stage), Arc::new(detail));
        stage
    }

    /// `None` for the assembly.
    pub fn detail_of(&self, stage: &Stage) -> Option<Arc<Detail>> {
        lock(&self.details).get(&key_of(stage)).cloned()
    }

    /// The last stage. `partitions` is each piece's place in the output, if they are reducers'.
    pub fn assemble(
        &self,
        context: &PlanContext,
        pieces: &Arc<Pieces>,
        partitions: Option<Vec<u32>>,
        assembled: &[Arc<Pieces>],
    ) -> Result<Step> {
        let cutter = lock(&self.cutter).clone().filter(|_| partitions.is_none());
        let trim = match &self.pipeline.joining {
            // Version 1 may have given up the bytes of pieces that it had joined end to end.
            Some(_)
                if self.spec.joining.is_null()
                    && assemble::has_begun_untrimmed(context, pieces, partitions.as_deref()) =>
            {
                None
            }
            Some(joining) => remembered(&context.scratch, (&self.spec, pieces), || {
                joining.trim(pieces, cutter.as_deref())
            })?,
            None => None,
        };
        let arrangement =
            Arrangement { partitions, trim, omits_empty_parts: self.pipeline.omits_empty_parts };
        assemble::next(context, &self.spec.output, pieces, arrangement, assembled)
    }

    fn steps(&self, context: &PlanContext, round: Round) -> Result<Option<Box<dyn Steps>>> {
        let course = self.pipeline.course.as_ref();
        course.map(|course| course.steps(&self.spec, round.start(&context.scratch)?)).transpose()
    }

    /// From chunks spread evenly over the input, so they depend on it alone.
    fn splits(&self, context: &PlanContext, position: &Position<'_>) -> Result<Vec<Vec<u8>>> {
        let (reducers, chunks) = (self.pipeline.reducers, position.source.chunks());
        let Some(steps) = self.steps(context, position.round)?.filter(|_| reducers > 1) else {
            return Ok(Vec::new());
        };
        // The order of a step's pieces follows their sizes in the shuffle, and must not show: all are sampled.
        let most = if matches!(position.source, Source::Inputs(_)) {
            (reducers * 2).clamp(16, 256).into()
        } else {
            chunks
        };
        let (sampled, inputs) = (chunks.min(most), &self.spec.inputs[..]);
        let mut keys = Vec::new();
        for unit in (0..sampled).map(|number| number * chunks / sampled) {
            let open = |input: usize| inputs[input].open(None).map(Arc::new);
            let sample =
                position.source.read((unit, 0), (inputs, position.reads), open, |chunk, input| {
                    steps.sample(input.map_or(Path::new(""), |_| &inputs[chunk.input].path), chunk)
                })?;
            keys.extend(sample.unwrap_or_default());
        }
        Ok(Ranges::splits_of(keys, reducers as usize))
    }

    /// A stage with a unit for each chunk of the round, and its splits.
    fn over_chunks(
        &self,
        name: &str,
        context: &PlanContext,
        position: &Position<'_>,
    ) -> Result<(Stage, Vec<Vec<u8>>)> {
        let splits = self.splits(context, position)?;
        let stage = Stage {
            reads: position.reads.map(|pieces| pieces.stage()),
            inputs_hash: splits
                .iter()
                .fold(position.round.key, |inputs_hash, key| checksum(inputs_hash, key)),
            ..Stage::new(name, position.source.chunks(), position.source.bytes())
        };
        Ok((stage, splits))
    }

    pub fn map(&self, context: &PlanContext, position: Position<'_>) -> Result<Stage> {
        let (stage, splits) = self.over_chunks(MAP, context, &position)?;
        let detail = Detail::Map { round: position.round, source: position.source, splits };
        Ok(self.detailed(Stage { may_skip: true, ..stage }, detail))
    }

    /// The partitions from the largest down, which is the order of the reducers' units.
    pub fn order(&self, context: &PlanContext, round: Round, mapped: &Pieces) -> Result<Vec<u32>> {
        let inputs_hash = digest(mapped.all());
        if let Some((_, order)) = round.released(&context.scratch).filter(|(known, _)| *known == inputs_hash)
        {
            return Ok(order);
        }
        if let Some(order) = lock(&self.orders).get(&inputs_hash) {
            return Ok(order.clone());
        }
        let mut sizes = vec![0; self.pipeline.reducers as usize];
        let mut add = |unit| {
            mapped.index(unit).map(|blocks| {
                for block in blocks {
                    sizes
                        .get_mut(block.partition as usize)
                        .into_iter()
                        .for_each(|size| *size += block.length);
                }
            })
        };
        if self.pipeline.reducers > 1 {
            Error::collect_damage((0..mapped.all().len() as Unit).map(&mut add))?;
        }
        let mut order: Vec<u32> = (0..self.pipeline.reducers).collect();
        order.sort_by_key(|&partition| std::cmp::Reverse(sizes[partition as usize]));
        lock(&self.orders).insert(inputs_hash, order.clone());
        Ok(order)
    }

    pub fn reduce(&self, context: &PlanContext, round: Round, mapped: &Arc<Pieces>) -> Result<Stage> {
        let order = if round.is_spent {
            (0..self.pipeline.reducers).collect()
        } else {
            self.order(context, round, mapped)?
        };
        let mut stage = Stage {
            reads: Some(mapped.stage()),
            inputs_hash: digest(mapped.all()),
            ..Stage::new(REDUCE, order.len() as u64, mapped.size())
        };
        // Two iterations may shuffle the same records and reduce them differently.
        (stage.role, stage.inputs_hash) = (Role::LargestFirst, stage.inputs_hash ^ round.key);
        let cutter = lock(&self.cutter).clone();
        let repeated_headers = match self.pipeline.joining.as_ref().zip(cutter) {
            Some((joining, cutter)) => remembered(&context.scratch, (&self.spec, mapped), || {
                joining.repeated_headers(mapped, &cutter)
            })?,
            None => UnitSet::default(),
        };
        Ok(self.detailed(stage, Detail::Reduce { round, order, repeated_headers }))
    }

    /// The round's output, if the job wants another iteration. That alone is then kept of the round.
    pub fn repeat(
        &self,
        context: &PlanContext,
        round: Round,
        [mapped, reduced]: [&Arc<Pieces>; 2],
    ) -> Result<Option<Vec<u8>>> {
        let Some(steps) = self.steps(context, round)? else { return Ok(None) };
        let order = self.order(context, round, mapped)?;
        if !steps.again(&mut assemble::Joined::new(reduced, &order))? {
            return Ok(None);
        }
        let mut output = Vec::new();
        assemble::Joined::new(reduced, &order).read_to_end(&mut output).doing("read", "a round's output")?;
        round.save(&context.scratch, &output, context.options.flushes_everything())?;
        mapped.release();
        reduced.release();
        Ok(Some(output))
    }

    /// Gives back the shuffle's disk and page cache before the output needs as much again.
    pub fn release_shuffle(
        &self,
        context: &PlanContext,
        round: Round,
        mapped: &Arc<Pieces>,
        order: &[u32],
    ) -> Result<()> {
        if may_drop_pieces(context) {
            round.mark_released(&context.scratch, digest(mapped.all()), order)?;
            let mapped = mapped.clone();
            // Beside the assembly, since it waits for whatever the disk has begun to write.
            drop(std::thread::Builder::new().spawn(move || mapped.release()));
        }
        Ok(())
    }

    pub fn sum(
        &self,
        context: &PlanContext,
        position: Position<'_>,
        records: SortedRecords,
    ) -> Result<Stage> {
        let (stage, splits) = self.over_chunks(VERIFY, context, &position)?;
        Ok(self.detailed(stage, Detail::Sum { records, source: position.source, splits }))
    }

    pub fn check(
        &self,
        context: &PlanContext,
        position: &Position<'_>,
        (records, summed): (SortedRecords, &Arc<Pieces>),
        [mapped, reduced]: [&Arc<Pieces>; 2],
    ) -> Result<Stage> {
        let mut sums = vec![Sum::default(); self.pipeline.reducers as usize];
        Error::collect_damage((0..summed.all().len() as Unit).map(|unit| {
            let piece = summed.partition(unit, 0)?;
            let mut own = vec![Sum::default(); piece.size() as usize / size_of::<Sum>()];
            piece.read_exact_at(bytemuck::cast_slice_mut(&mut own), 0)?;
            sums.iter_mut().zip(own).for_each(|(sum, own)| sum.add(own));
            Ok(())
        }))?;
        let (order, splits) = (self.order(context, position.round, mapped)?, self.splits(context, position)?);
        let stage = Stage::new(VERIFY, order.len() as u64, reduced.size());
        let stage = Stage { role: Role::Check, reads: Some(reduced.stage()), ..stage };
        Ok(self.detailed(stage, Detail::Check { records, order, splits, sums }))
    }
}
