//! How the master makes each stage of a job over chunks.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use marla_common::stage::{MAP, REDUCE, Role, SizedBy, Stage};
use marla_common::{Error, IoContext, Result, UnitSet, checksum, lock};
use marla_job_traits::PlanContext;
use marla_shuffle::{Ranges, SMALL_SHUFFLE};
use marla_splitter::Sources;
use marla_storage::fs::{self, OpenFiles};
use marla_storage::input::ReadAt;
use marla_storage::piece::Pieces;
use marla_storage::spec::JobSpec;

use super::cutting::Cutting;
use super::description::Pipeline;
use super::detail::Detail;
use super::joining::remembered;
use super::notes;
use super::round::Round;
use super::sort_check::{SortedRecords, Sum};
use super::source::{Position, Source};
use super::steps::Steps;
use crate::assemble::{Arrangement, Joined};

pub const VERIFY: &str = "verify";
/// On a network filesystem each task costs a flush and some reads at its ends. A job in Rust needs a few hundredths of a
/// second for this many bytes, and so does not gain by smaller tasks, as long as there are enough to go round.
const LEAST_TASK_BYTES: u64 = 2 << 20;
const ENOUGH_TASKS: u64 = 8;

pub struct Stages {
    pub pipeline: Pipeline,
    pub spec: JobSpec,
    pub cutting: Cutting,
    /// Orders of partitions, by the digest of the mapped pieces that they follow from.
    orders: Mutex<HashMap<u64, Vec<u32>>>,
}

impl Stages {
    pub fn new(pipeline: Pipeline, spec: JobSpec, cutting: Cutting) -> Self {
        Self { pipeline, spec, cutting, orders: Mutex::default() }
    }

    /// How the last pieces make the output. `partitions` is each piece's place in it, if they are the reducers'.
    pub fn arrange(&self, pieces: &Arc<Pieces>, partitions: Option<Vec<u32>>) -> Result<Arrangement> {
        let cutter = self.cutting.cutter().filter(|_| partitions.is_none());
        let trim = self.pipeline.joining.as_ref().map(|joining| joining.trim(pieces, cutter.as_deref()));
        let (trim, omits_empty_parts) = (trim.transpose()?.flatten(), self.pipeline.omits_empty_parts);
        Ok(Arrangement { stage: pieces.stage(), partitions, trim, omits_empty_parts })
    }

    fn steps(&self, context: &PlanContext, round: Round) -> Result<Option<Box<dyn Steps>>> {
        let course = self.pipeline.course.as_ref();
        course.map(|course| course.steps(&self.spec.inputs, round.start(&context.scratch)?)).transpose()
    }

    /// The keys at which the reducers' ranges meet. They are sampled from chunks that are spread evenly over the input,
    /// so they depend on the input alone.
    fn splits(&self, context: &PlanContext, position: &Position<'_>) -> Result<Vec<Vec<u8>>> {
        let (reducers, chunks) = (self.pipeline.reducers, position.source.chunks());
        let Some(steps) = self.steps(context, position.round)?.filter(|_| reducers > 1) else {
            return Ok(Vec::new());
        };
        // A later step's chunks are the earlier step's pieces. Their order follows the sizes of that step's shuffle, so
        // a sample of only some of them would make the output depend on those sizes. All of them are sampled.
        let most = if matches!(position.source, Source::Inputs(_)) {
            (reducers * 2).clamp(16, 256).into()
        } else {
            chunks
        };
        let (sampled, inputs) = (chunks.min(most), &self.spec.inputs[..]);
        let (units, files) = ((0..sampled).map(|number| number * chunks / sampled), OpenFiles::many());
        let open = |input: usize| files.get(input, || inputs[input].open(None));
        if let Source::Inputs(cutter) = &position.source {
            let sources = Sources {
                inputs,
                open: &|input| open(input).map(|data| data as _),
                unpacked: position.reads,
            };
            cutter.expect_samples(units.clone(), &sources)?;
        }
        let mut keys = Vec::new();
        for unit in units {
            let sample =
                position.source.read((unit, 0), (inputs, position.reads), open, |chunk, input| {
                    steps.sample(input.map_or(Path::new(""), |_| &inputs[chunk.input].path), chunk)
                })?;
            keys.extend(sample.unwrap_or_default());
        }
        Ok(Ranges::splits_of(keys, reducers as usize))
    }

    fn with_least_task(&self, context: &PlanContext, stage: Stage) -> Stage {
        // A user's program may take any time over a byte.
        if self.pipeline.course.is_none() || !fs::is_networked(&context.scratch) {
            return stage;
        }
        let tasks = stage.bytes.div_ceil(LEAST_TASK_BYTES).max(ENOUGH_TASKS);
        let least_task = if stage.units > tasks { stage.units.div_ceil(tasks) } else { 0 };
        Stage { least_task, ..stage }
    }

    /// Freeing a shuffle takes a few dozen requests, which a small one is not worth. Later rounds would add up.
    pub fn is_worth_releasing(&self, context: &PlanContext, round: Round, mapped: &Pieces) -> bool {
        mapped.size() > SMALL_SHUFFLE
            || round.step + round.iteration > 0
            || !fs::is_networked(&context.scratch)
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
            reads: Vec::from_iter(position.reads.map(|pieces| pieces.stage())),
            sized_by: SizedBy::ChunkSize,
            inputs_hash: splits
                .iter()
                .fold(position.round.key, |inputs_hash, key| checksum(inputs_hash, key)),
            ..Stage::new(name, position.source.chunks(), position.source.bytes())
        };
        Ok((stage, splits))
    }

    pub fn map(&self, context: &PlanContext, position: Position<'_>) -> Result<(Stage, Detail)> {
        let (stage, splits) = self.over_chunks(MAP, context, &position)?;
        let detail = Detail::Map { round: position.round, source: position.source, splits };
        Ok((self.with_least_task(context, Stage { may_skip: true, is_main: true, ..stage }), detail))
    }

    /// The partitions from the largest down, which is the order of the reducers' units.
    pub fn order(&self, context: &PlanContext, round: Round, mapped: &Pieces) -> Result<Vec<u32>> {
        let digest = mapped.digest();
        if let Some(order) = lock(&self.orders).get(&digest) {
            return Ok(order.clone());
        }
        let noted = notes::read_value::<(u64, Vec<u32>)>(&round.order_path(&context.scratch))?;
        let order = match noted.filter(|(noted_for, _)| *noted_for == digest) {
            Some((_, order)) => order,
            // Version 1 noted no order for a round that it kept only the output of. Any order will do for that.
            None if context.began_in_version_1 && round.has_checkpoint(&context.scratch) => {
                return Ok((0..self.pipeline.reducers).collect());
            }
            None => self.order_by_size(mapped)?,
        };
        lock(&self.orders).insert(digest, order.clone());
        Ok(order)
    }

    fn order_by_size(&self, mapped: &Pieces) -> Result<Vec<u32>> {
        let mut sizes = vec![0; self.pipeline.reducers as usize];
        let add = |unit| {
            for block in mapped.index(unit)? {
                sizes.get_mut(block.partition as usize).into_iter().for_each(|size| *size += block.length);
            }
            Ok(())
        };
        if self.pipeline.reducers > 1 {
            mapped.expect_all_if_within(SMALL_SHUFFLE);
            Error::collect_damage(mapped.expecting_indexes(&Vec::from_iter(0..mapped.count())).map(add))?;
        }
        let mut order: Vec<u32> = (0..self.pipeline.reducers).collect();
        order.sort_by_key(|&partition| std::cmp::Reverse(sizes[partition as usize]));
        Ok(order)
    }

    /// A later master needs the order too, and cannot work it out once the mapped pieces are released.
    pub fn note_order(&self, context: &PlanContext, round: Round, mapped: &Pieces) -> Result<()> {
        let order = self.order(context, round, mapped)?;
        notes::write_value(
            &round.order_path(&context.scratch),
            &(mapped.digest(), order),
            context.options.flushes_everything(),
        )
    }

    pub fn reduce(
        &self,
        context: &PlanContext,
        round: Round,
        mapped: &Arc<Pieces>,
    ) -> Result<(Stage, Detail)> {
        let order = self.order(context, round, mapped)?;
        let stage = Stage {
            role: Role::LargestFirst,
            reads: vec![mapped.stage()],
            // Two iterations may shuffle the same records and reduce them differently.
            inputs_hash: mapped.digest() ^ round.key,
            sized_by: SizedBy::Reducers,
            ..Stage::new(REDUCE, order.len() as u64, mapped.size())
        };
        let repeated_headers = match self.pipeline.joining.as_ref().zip(self.cutting.cutter()) {
            Some((joining, cutter)) => {
                remembered(context, (&self.spec, mapped), || joining.repeated_headers(mapped, &cutter))?
            }
            None => UnitSet::default(),
        };
        Ok((self.with_least_task(context, stage), Detail::Reduce { round, order, repeated_headers }))
    }

    /// The round's output, if the job wants another iteration. It is then saved, and is all that is kept of the round.
    pub fn output_to_iterate_on(
        &self,
        context: &PlanContext,
        round: Round,
        [mapped, reduced]: [&Arc<Pieces>; 2],
    ) -> Result<Option<Vec<u8>>> {
        let Some(course) = &self.pipeline.course else { return Ok(None) };
        if let Some(output) = round.checkpoint(&context.scratch)? {
            return Ok(Some(output));
        }
        let order = self.order(context, round, mapped)?;
        let steps = course.steps(&self.spec.inputs, round.start(&context.scratch)?)?;
        if !steps.again(&mut Joined::new(reduced, &order))? {
            return Ok(None);
        }
        let mut output = Vec::new();
        Joined::new(reduced, &order).read_to_end(&mut output).doing("read", "a round's output")?;
        round.save_checkpoint(&context.scratch, &output, context.options.flushes_everything())?;
        Ok(Some(output))
    }

    pub fn sum(
        &self,
        context: &PlanContext,
        position: Position<'_>,
        records: SortedRecords,
    ) -> Result<(Stage, Detail)> {
        let (stage, splits) = self.over_chunks(VERIFY, context, &position)?;
        Ok((
            Stage { sized_by: SizedBy::Nothing, ..stage },
            Detail::Sum { records, source: position.source, splits },
        ))
    }

    pub fn check(
        &self,
        context: &PlanContext,
        position: &Position<'_>,
        (records, summed): (SortedRecords, &Arc<Pieces>),
        [mapped, reduced]: [&Arc<Pieces>; 2],
    ) -> Result<(Stage, Detail)> {
        let mut sums = vec![Sum::default(); self.pipeline.reducers as usize];
        let units = Vec::from_iter(0..summed.count());
        Error::collect_damage(summed.expecting_indexes(&units).map(|unit| {
            let piece = summed.partition(unit, 0)?;
            let mut own = vec![Sum::default(); piece.size() as usize / size_of::<Sum>()];
            piece.read_exact_at(bytemuck::cast_slice_mut(&mut own), 0)?;
            sums.iter_mut().zip(own).for_each(|(sum, own)| sum.add(own));
            Ok(())
        }))?;
        let (order, splits) = (self.order(context, position.round, mapped)?, self.splits(context, position)?);
        let stage = Stage::new(VERIFY, order.len() as u64, reduced.size());
        let stage = Stage { role: Role::Check, reads: vec![reduced.stage()], ..stage };
        Ok((stage, Detail::Check { records, order, splits, sums }))
    }
}
