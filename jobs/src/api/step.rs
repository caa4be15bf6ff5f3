//! Runs a job's `MapReduce` as the steps of a round.

use std::cell::RefCell;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use crossbeam::queue::SegQueue;
use marla_common::{Error, ErrorKind, Result};
use marla_shuffle::{Merge, Sink, Spill, Ties, merge};
use marla_splitter::{Chunk, Format};
use marla_storage::input::Input;
use marla_storage::piece::PieceWriter;

use super::emitter::{Collector, Emitter, Partitioner};
use super::records::{Blocks, excerpt};
use super::{MapReduce, Output, Record, Values};
use crate::pipeline::{Steps, Work, memory_per_core};

/// Small enough to stay in cache between the read and the map.
const BLOCK: usize = 128 << 10;
const SAMPLED_BYTES: usize = 16 << 10;
/// Bounds the sample of one chunk. A single long record could otherwise give millions of keys.
const MOST_SAMPLED_KEYS: usize = 4096;
const LONGEST_SPLIT: usize = 256;

pub struct Step<S> {
    job: S,
    record: Record,
    reducers: u32,
    spare_collectors: SegQueue<Collector>,
}

fn from_job(error: Box<dyn std::error::Error + Send + Sync>) -> Error {
    if error.is::<io::Error>() { Error::failed(error.to_string()) } else { Error::invalid(error.to_string()) }
}

/// For a job's code on the master, which must outlive its panic.
pub fn guarded<T>(call: impl FnOnce() -> super::Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .map_err(|_| Error::failed("the job's code panicked"))?
        .map_err(from_job)
}

impl<S: MapReduce> Step<S> {
    pub fn new(job: S, reducers: u32) -> super::Result<Self> {
        match job.record() {
            Record::Fixed(0) => Err("a record must have at least one byte".into()),
            record => Ok(Self { job, record, reducers, spare_collectors: SegQueue::new() }),
        }
    }

    /// Lends out a collector, and writes what it was given into the sink.
    fn collect(
        &self,
        work: &mut Work<'_>,
        (partitioner, sink): (Partitioner<'_>, &mut dyn Sink),
        fill: impl FnOnce(&Work<'_>, &mut Collector, &mut dyn Sink) -> Result<()>,
    ) -> Result<()> {
        let mut collector = self.spare_collectors.pop().unwrap_or_else(|| Collector::new(budget::<S>(work)));
        fill(work, &mut collector, sink)?;
        collector.finish(partitioner, sink)?;
        collector.counters.hand_to(work);
        self.spare_collectors.push(collector);
        Ok(())
    }

    fn map_into(
        &self,
        work: &mut Work<'_>,
        chunk: Chunk,
        (partitioner, sink): (Partitioner<'_>, &mut dyn Sink),
    ) -> Result<()> {
        self.collect(work, (partitioner, sink), |work, collector, sink| {
            let mut map = |chunk: Chunk, file: Option<Arc<Input>>| {
                let input = path_of(work, &chunk);
                let mut blocks = Blocks::new(chunk, self.record, input, BLOCK);
                while blocks.advance()? {
                    work.unit.ensure_wanted()?;
                    let mut out = Emitter { collector, partitioner, sink, input, text: blocks.block() };
                    let mapped = blocks.for_each_record(|record| self.job.map(record, &mut out));
                    out.status()?;
                    mapped
                        .map_err(|(record, error)| at_record(error, blocks.place(record, file.as_ref())))?;
                }
                Ok(())
            };
            map(chunk, work.input.clone())?;
            (work.for_each_further)(&mut map)
        })
    }
}

/// Empty for a chunk from the step before.
fn path_of<'a>(work: &Work<'a>, chunk: &Chunk) -> &'a Path {
    work.input.as_ref().map_or(Path::new(""), |_| &work.stage.manifest.job.inputs[chunk.input].path)
}

/// The memory for emitted pairs. A combiner's output is collected while its input is being merged, so each gets half.
fn budget<S: MapReduce>(work: &Work<'_>) -> usize {
    memory_per_core(work.stage) / if S::COMBINE.is_some() { 2 } else { 1 }
}

fn at_record(error: Box<dyn std::error::Error + Send + Sync>, place: String) -> Error {
    let error = from_job(error).at(place);
    if error.kind == ErrorKind::Invalid {
        error.hint("mend the input, then run the command again with --fresh")
    } else {
        error
    }
}

fn at_key(key: &[u8]) -> impl FnOnce(Box<dyn std::error::Error + Send + Sync>) -> Error {
    move |error| from_job(error).at(format!("at the key {}", excerpt(key)))
}

impl<S: MapReduce> Steps for Step<S> {
    fn map(&self, work: &mut Work<'_>, chunk: Chunk, piece: &mut PieceWriter<'_>) -> Result<()> {
        let (stage, ranges, reducers) = (work.stage, work.ranges, self.reducers);
        let input = path_of(work, &chunk);
        let partitioner: Partitioner<'_> = &|key| match self.job.partition(key, reducers) {
            None => Ok(ranges.partition(key)),
            Some(partition) if partition < reducers => Ok(partition),
            Some(partition) => Err(Error::invalid(format!(
                "the job gives the key {} to reducer {partition}, but they are numbered below {reducers}",
                excerpt(key)
            ))),
        };
        let Some(combine) = S::COMBINE else {
            return self.map_into(work, chunk, (partitioner, piece));
        };
        // Through a file, so that the combiner sees all of the chunk's values at once whatever the memory.
        let mut spill = Spill::new(&stage.scratch);
        self.map_into(work, chunk, (&|_| Ok(0), &mut spill))?;
        let (runs, unit) = (Arc::new(spill).runs(0), work.unit);
        let mut mapped =
            merge(runs, Ties::ByValue, budget::<S>(work), &stage.scratch, &|| unit.ensure_wanted())?;
        self.collect(work, (partitioner, piece), |_, collector, sink| {
            let mut out = Emitter { collector, partitioner, sink, input, text: &[] };
            Values::for_each_key(&mut mapped, unit.control, |key, values| {
                let combined = combine(&self.job, key, values, &mut out);
                out.status().and(combined.map_err(at_key(key)))
            })
        })
    }

    fn reduce(
        &self,
        work: &mut Work<'_>,
        _: u32,
        records: &mut Merge,
        piece: &mut PieceWriter<'_>,
    ) -> Result<()> {
        let unit = work.unit;
        let mut consume = |bytes: &[u8]| unit.ensure_wanted().and_then(|()| piece.write(bytes));
        let mut out = Output::new(&mut consume);
        Values::for_each_key(records, unit.control, |key, values| {
            let reduced = self.job.reduce(key, values, &mut out);
            if let Some(error) = out.error.take() {
                return Err(error);
            }
            reduced.map_err(at_key(key))
        })?;
        out.finish().map(|mut counters| counters.hand_to(work))
    }

    fn format(&self) -> Format {
        if let Record::Fixed(size) = self.record { Format::fixed(size as u64) } else { Format::LINES }
    }

    fn has_combiner(&self) -> bool {
        S::COMBINE.is_some()
    }

    fn ties(&self) -> Ties {
        Ties::ByValue
    }

    /// The keys that the chunk's first block would send through the shuffle. A bad record is left for a worker to report.
    fn sample(&self, input: &Path, chunk: Chunk) -> Result<Vec<Vec<u8>>> {
        let (mut blocks, keys) =
            (Blocks::new(chunk, self.record, input, SAMPLED_BYTES), RefCell::new(Vec::new()));
        let partitioner: Partitioner<'_> = &|key| {
            let mut keys = keys.borrow_mut();
            if keys.len() < MOST_SAMPLED_KEYS {
                keys.push(key[..key.len().min(LONGEST_SPLIT)].to_vec());
            }
            Ok(0)
        };
        if blocks.advance()? {
            let (collector, sink) = (&mut Collector::new(SAMPLED_BYTES << 8), &mut Discard);
            let mut out = Emitter { collector, partitioner, sink, input, text: blocks.block() };
            let _ = guarded(|| Ok(blocks.for_each_record(|record| self.job.map(record, &mut out))));
            collector.finish(partitioner, sink)?;
        }
        Ok(keys.into_inner())
    }

    fn again(&self, output: &mut dyn Read) -> Result<bool> {
        let mut output = Watched { bytes: output, error: None };
        let answer = guarded(|| self.job.again(&mut output));
        output.error.map_or(answer, Err)
    }
}

struct Discard;

impl Sink for Discard {
    fn block(&mut self, _: u32, _: u32, _: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Keeps an error of reading, whatever the job does with its own copy.
struct Watched<'a> {
    bytes: &'a mut dyn Read,
    error: Option<Error>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let path = Path::new("a round's output");
        self.bytes.read(buffer).inspect_err(|error| self.error = Some(Error::io("read", path, error)))
    }
}
