//! Connects users' programs to the shuffle. A mapper's lines become records, and sorted records become a reducer's
//! lines.

use std::io::{self, Read};
use std::sync::Arc;

use crossbeam::queue::SegQueue;
use marla_common::Result;
use marla_shuffle::{Records, Sink, Sorter, Spill, Ties, merge};

use super::Consume;
use crate::lines::Lines;
use crate::pipeline::{Work, memory_per_core};

/// How a job turns lines into records and back. `stream` and Hadoop Streaming differ in this.
pub trait Dialect {
    fn lines(&self) -> Lines;

    /// The line's partition, sort key and value. The key and the value may borrow from `line`, or be built in
    /// `scratch`.
    fn record<'a>(&self, line: &'a [u8], scratch: &'a mut Vec<u8>) -> (u32, &'a [u8], &'a [u8]);

    /// Appends the record as a reducer reads it, with its line end.
    fn write(&self, key: &[u8], value: &[u8], line: &mut Vec<u8>);
}

/// Sorted records as a program's input.
pub struct Feed<'a, R: ?Sized, D> {
    records: &'a mut R,
    dialect: &'a D,
    lines: Vec<u8>,
    sent: usize,
}

impl<'a, R: Records + ?Sized, D: Dialect> Feed<'a, R, D> {
    pub fn new(records: &'a mut R, dialect: &'a D) -> Self {
        Self { records, dialect, lines: Vec::new(), sent: 0 }
    }
}

impl<R: Records + ?Sized, D: Dialect> Read for Feed<'_, R, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.sent == self.lines.len() {
            self.lines.clear();
            self.sent = 0;
            while let Some((key, value)) =
                self.records.current().filter(|_| self.lines.len() <= buffer.len() / 2)
            {
                self.dialect.write(key, value, &mut self.lines);
                self.records.advance()?;
            }
        }
        (&self.lines[self.sent..]).read(buffer).inspect(|length| self.sent += length)
    }
}

/// Runs a mapper, and gives its output to the consumer.
pub type Map<'a> = &'a mut dyn FnMut(&mut Work<'_>, Consume<'_>) -> Result<()>;
/// Runs a combiner on sorted records.
pub type Combine<'a> = &'a mut dyn FnMut(&mut Work<'_>, &mut dyn Records, Consume<'_>) -> Result<()>;

/// Sorts mappers' output. It keeps its sorters between units, because fresh memory is slow to touch.
#[derive(Default)]
pub struct Shuffling {
    spare_sorters: SegQueue<Sorter>,
}

impl Shuffling {
    /// Sorts a mapper's output into the piece. A combiner sees all of one chunk's output once, however little
    /// memory there is, so the result cannot depend on `--buffer-size`.
    pub fn map<D: Dialect>(
        &self,
        work: &mut Work<'_>,
        dialect: &D,
        piece: &mut dyn Sink,
        mapper: Map<'_>,
        combiner: Option<Combine<'_>>,
    ) -> Result<()> {
        let budget = memory_per_core(work.stage) / if combiner.is_some() { 3 } else { 1 };
        let take = || self.spare_sorters.pop().unwrap_or_else(|| Sorter::new(budget, Ties::InOrder));
        let mut sorter = take();
        if let Some(combiner) = combiner {
            let (mut mapped, mut spill) = (take(), Spill::new(&work.stage.scratch));
            collect(dialect, false, &mut mapped, &mut spill, |output| mapper(work, output))?;
            let mut merged;
            let records: &mut dyn Records = if mapped.has_spilled() {
                mapped.spill(&mut spill)?;
                merged = merge(Arc::new(spill).runs(0), Ties::InOrder, budget, &work.stage.scratch, &|| {
                    work.unit.ensure_wanted()
                })?;
                &mut merged
            } else {
                mapped.sort();
                &mut mapped
            };
            if records.current().is_some() {
                collect(dialect, true, &mut sorter, piece, |output| combiner(work, records, output))?;
            }
            self.put_back(mapped);
        } else {
            collect(dialect, true, &mut sorter, piece, |output| mapper(work, output))?;
        }
        sorter.spill(piece)?;
        self.put_back(sorter);
        Ok(())
    }

    fn put_back(&self, mut sorter: Sorter) {
        sorter.reset();
        self.spare_sorters.push(sorter);
    }
}

/// Calls `run`, and pushes each line that it prints into `sorter`. Unless `partitions` is true, all go to partition 0.
fn collect<D: Dialect>(
    dialect: &D,
    partitions: bool,
    sorter: &mut Sorter,
    sink: &mut dyn Sink,
    run: impl FnOnce(Consume<'_>) -> Result<()>,
) -> Result<()> {
    let (mut lines, mut scratch) = (dialect.lines(), Vec::new());
    let mut push = |line: &[u8]| {
        let (partition, key, value) = dialect.record(line, &mut scratch);
        sorter.push(if partitions { partition } else { 0 }, (key, value), 1, sink)
    };
    run(&mut |bytes| lines.feed(bytes, &mut push))?;
    lines.finish(push)
}
