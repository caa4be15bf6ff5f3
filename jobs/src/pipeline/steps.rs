//! What a job over chunks supplies: the work of one round of map and reduce.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use marla_common::Result;
use marla_common::counters::Counters;
use marla_job_traits::{StageContext, UnitContext};
use marla_shuffle::{Merge, Ranges, Ties};
use marla_splitter::{Chunk, Format};
use marla_storage::input::Input;
use marla_storage::piece::PieceWriter;

const DEFAULT_MEMORY_PER_CORE: u64 = 128 << 20;

/// One core's part of `--buffer-size`.
pub fn memory_per_core(stage: &StageContext) -> usize {
    stage.manifest.options.buffer_size.map_or(DEFAULT_MEMORY_PER_CORE, |size| size / u64::from(stage.slots))
        as usize
}

/// One unit being run.
pub struct Work<'a> {
    pub stage: &'a StageContext,
    pub unit: &'a UnitContext<'a>,
    pub counters: Counters,
    /// The open file that the chunk is from, unless it is from an earlier round.
    pub input: Option<Arc<Input>>,
    /// For a job whose partitions are sampled.
    pub ranges: &'a Ranges,
    /// Visits the unit's further chunks, each with its open file, in a job that `groups_small_files`.
    pub for_each_further: &'a dyn Fn(VisitChunk<'_>) -> Result<()>,
}

pub type VisitChunk<'a> = &'a mut dyn FnMut(Chunk, Option<Arc<Input>>) -> Result<()>;

/// What one round does.
pub trait Steps: Send + Sync + 'static {
    /// Writes the chunk's part of the output; or, if the job has reducers, sorted runs.
    fn map(&self, work: &mut Work<'_>, chunk: Chunk, piece: &mut PieceWriter<'_>) -> Result<()>;

    fn reduce(
        &self,
        work: &mut Work<'_>,
        partition: u32,
        records: &mut Merge,
        piece: &mut PieceWriter<'_>,
    ) -> Result<()>;

    /// On the master: what the inputs of a `Course` are read as.
    fn format(&self) -> Format {
        Format::LINES
    }

    /// On the master: whether the job has a combiner. The API promises that a combiner sees one chunk at a time, so
    /// small files are then not grouped into one unit.
    fn has_combiner(&self) -> bool {
        false
    }

    fn ties(&self) -> Ties {
        Ties::InOrder
    }

    /// On the master: some of a chunk's keys, each about as often as it will reach the reducers.
    fn sample(&self, _input: &Path, _chunk: Chunk) -> Result<Vec<Vec<u8>>> {
        Ok(Vec::new())
    }

    /// On the master: whether this round's output calls for another round over the same records.
    fn again(&self, _output: &mut dyn Read) -> Result<bool> {
        Ok(false)
    }
}
