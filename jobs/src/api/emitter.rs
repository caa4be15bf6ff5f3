//! Where a map's pairs go.

use std::path::Path;

use marla_common::{Error, Result};
use marla_shuffle::{Sink, Sorter, Tally, Ties};

use super::counters::OwnCounters;

pub type Partitioner<'a> = &'a dyn Fn(&[u8]) -> Result<u32>;

/// The pairs of one unit. Jobs that count emit one value over and over, so pairs with the unit's first value are
/// counted in a table, and only the others are sorted one by one.
pub struct Collector {
    tally: Tally,
    tallied_value: Option<Vec<u8>>,
    sorter: Sorter,
    pub counters: OwnCounters,
    /// Kept here, so that a job can neither lose it nor has to handle it.
    error: Option<Error>,
}

impl Collector {
    pub fn new(budget: usize) -> Self {
        let (tally, sorter) = (Tally::new(budget / 2), Sorter::new(budget / 2, Ties::ByValue));
        Self { tally, tallied_value: None, sorter, counters: OwnCounters::default(), error: None }
    }

    fn drain_tally(&mut self, partitioner: Partitioner<'_>, sink: &mut dyn Sink) -> Result<()> {
        let value = self.tallied_value.as_deref().unwrap_or_default();
        self.tally.drain(|key, count| self.sorter.push(partitioner(key)?, (key, value), count, sink))
    }

    /// Writes the rest, and is ready for another unit.
    pub fn finish(&mut self, partitioner: Partitioner<'_>, sink: &mut dyn Sink) -> Result<()> {
        self.drain_tally(partitioner, sink)?;
        self.sorter.spill(sink)?;
        self.sorter.reset();
        self.tallied_value = None;
        Ok(())
    }
}

/// Takes the pairs of [`map`](super::MapReduce::map) and [`COMBINE`](super::MapReduce::COMBINE).
pub struct Emitter<'a> {
    pub(super) collector: &'a mut Collector,
    pub(super) partitioner: Partitioner<'a>,
    pub(super) sink: &'a mut dyn Sink,
    pub(super) input: &'a Path,
    /// The bytes that the records lie in. A short key that lies there too is loaded whole, with no branch on its length.
    pub(super) text: &'a [u8],
}

impl<'a> Emitter<'a> {
    /// Sends a pair to the key's reducer. Equal pairs are stored once, with their number.
    #[inline]
    pub fn emit(&mut self, key: &[u8], value: &[u8]) {
        let is_tallied =
            |tallied: &Vec<u8>| tallied.len() == value.len() && (value.is_empty() || tallied == value);
        if !(1..=Tally::LONGEST_KEY).contains(&key.len())
            || !self.collector.tallied_value.as_ref().is_some_and(is_tallied)
        {
            return self.sort(key, value);
        }
        let place = key.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        let mut padded = [0; 16];
        let bytes = self.text.get(place..).and_then(<[u8]>::first_chunk).unwrap_or_else(|| {
            padded[..key.len()].copy_from_slice(key);
            &padded
        });
        if !self.collector.tally.count(bytes, key.len()) {
            let drained = self.collector.drain_tally(self.partitioner, self.sink);
            self.keep_error(drained);
        }
    }

    /// The file that the record is from. Empty in a step after the first.
    pub fn input(&self) -> &'a Path {
        self.input
    }

    /// Adds to a counter of the report. Each record adds to it once, whatever is retried.
    pub fn add_to_counter(&mut self, name: &str, amount: i64) {
        self.collector.counters.add(name, amount);
    }

    fn sort(&mut self, key: &[u8], value: &[u8]) {
        if self.collector.error.is_none() {
            self.collector.tallied_value.get_or_insert_with(|| value.to_vec());
            let pushed = (self.partitioner)(key)
                .and_then(|partition| self.collector.sorter.push(partition, (key, value), 1, self.sink));
            self.keep_error(pushed);
        }
    }

    #[inline]
    fn keep_error(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.collector.error.get_or_insert(error);
        }
    }

    pub(super) fn status(&self) -> Result<()> {
        self.collector.error.clone().map_or(Ok(()), Err)
    }
}
