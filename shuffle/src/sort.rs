//! Sorts records in memory, and writes them out as sorted runs whenever the memory is full.

use marla_common::Result;

use crate::record::{Records, RunWriter, Sink, Ties, continues, decode, digit, encode};

/// What is sorted in place of a record. From the high bits down, it has the partition, a digit of the key (see
/// `digit`), and the record's offset. The offset grows with each record, so sorting these as numbers keeps equal keys
/// in their order of arrival.
type SortEntry = u128;

fn entry(partition: u32, digit: u64, offset: u32) -> SortEntry {
    u128::from(partition) << 96 | u128::from(digit) << 32 | u128::from(offset)
}

/// How many records are fetched into the cache together, while they are written out.
const BATCH: usize = 32;

/// Which part of the records a group is being sorted by.
#[derive(Clone, Copy, PartialEq)]
enum SortField {
    Key,
    Value,
}

pub struct Sorter {
    budget: usize,
    ties: Ties,
    records: Vec<u8>,
    entries: Vec<SortEntry>,
    /// The most bytes that `records` and `entries` have each held. A vector keeps that memory resident after it is
    /// cleared.
    peak_bytes: [usize; 2],
    /// How many times the sorter has spilled, which is also the number of its next run.
    runs: u32,
    /// The current record, while the sorter is being read.
    next: usize,
}

impl Sorter {
    pub fn new(budget: usize, ties: Ties) -> Self {
        // Offsets must fit in an entry.
        Self {
            budget: budget.min(2 << 30),
            ties,
            records: Vec::new(),
            entries: Vec::new(),
            peak_bytes: [0; 2],
            runs: 0,
            next: 0,
        }
    }

    /// Empties the sorter for another unit. It keeps its memory, since fresh pages are slow.
    pub fn reset(&mut self) {
        self.clear();
        self.runs = 0;
    }

    fn clear(&mut self) {
        let used = [self.records.len(), self.entries.len() * size_of::<SortEntry>()];
        self.peak_bytes = [0, 1].map(|part| self.peak_bytes[part].max(used[part]));
        // The two vectors may have peaked at different times, and together hold more than the budget.
        if self.peak_bytes[0] + self.peak_bytes[1] > self.budget + self.budget / 8 {
            (self.records, self.entries, self.peak_bytes) = Default::default();
        }
        self.records.clear();
        self.entries.clear();
        self.next = 0;
    }

    pub fn has_spilled(&self) -> bool {
        self.runs > 0
    }

    /// Adds a record, and first spills to `sink` if it would not fit. A record that is larger than the budget becomes a
    /// run of its own.
    #[inline]
    pub fn push(
        &mut self,
        partition: u32,
        (key, value): (&[u8], &[u8]),
        repeats: u64,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if self.records.len() + (self.entries.len() + 2) * size_of::<SortEntry>() + key.len() + value.len()
            > self.budget
        {
            self.spill(sink)?;
        }
        self.entries.push(entry(partition, digit(key, 0), self.records.len() as u32));
        encode(&mut self.records, key, value, repeats);
        Ok(())
    }

    /// Sorts by the keys' first digits, then each group of ties by the next digit, and so on. Comparisons thus look
    /// only at the entries, and never wait for a record to come from memory.
    pub fn sort(&mut self) {
        let mut unsorted = vec![(0..self.entries.len(), SortField::Key, 0)];
        while let Some((range, part, depth)) = unsorted.pop() {
            let mut start = range.start;
            let entries = &mut self.entries[range];
            for tied in entries.iter_mut().filter(|_| (part, depth) != (SortField::Key, 0)) {
                let (key, value, _) = decode(&self.records, *tied as u32 as usize);
                let bytes = &self.records[if part == SortField::Key { key } else { value }];
                *tied = entry((*tied >> 96) as u32, digit(bytes, depth), *tied as u32);
            }
            entries.sort_unstable();
            for ties in entries.chunk_by(|a, b| a >> 32 == b >> 32) {
                let range = start..start + ties.len();
                start = range.end;
                if ties.len() > 1 && continues((ties[0] >> 32) as u64) {
                    unsorted.push((range, part, depth + 7));
                } else if ties.len() > 1 && (self.ties, part) == (Ties::ByValue, SortField::Key) {
                    unsorted.push((range, SortField::Value, 0));
                }
            }
        }
    }

    #[inline]
    fn record(&self, entry: SortEntry) -> ((&[u8], &[u8]), u64) {
        let (key, value, repeats) = decode(&self.records, entry as u32 as usize);
        ((&self.records[key], &self.records[value]), repeats)
    }

    /// Writes what it holds as the next run of each partition.
    pub fn spill(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if self.entries.is_empty() {
            return Ok(());
        }
        self.sort();
        let mut writer = RunWriter::new(sink, self.runs);
        let mut earlier_repeats = 0;
        for (place, &entry) in self.entries.iter().enumerate() {
            if place % BATCH == 0 {
                // Touching the records first lets their cache misses overlap.
                let batch = self.entries[place..].iter().take(BATCH).map(|&entry| entry as u32 as usize);
                let touch = |at: usize| self.records[at] | self.records.get(at + 64).unwrap_or(&0);
                std::hint::black_box(batch.fold(0, |any, at| any | touch(at)));
            }
            let (pair, repeats) = self.record(entry);
            let is_same = |&next: &SortEntry| next >> 32 == entry >> 32 && self.record(next).0 == pair;
            earlier_repeats += repeats;
            if self.ties == Ties::InOrder || !self.entries.get(place + 1).is_some_and(is_same) {
                writer.push((entry >> 96) as u32, pair.0, pair.1, std::mem::take(&mut earlier_repeats))?;
            }
        }
        writer.flush()?;
        self.runs += 1;
        self.clear();
        Ok(())
    }
}

/// Reads the records straight from memory. Call `sort` first. A record's count of repeats is ignored.
impl Records for Sorter {
    fn current(&self) -> Option<(&[u8], &[u8])> {
        self.entries.get(self.next).map(|&entry| self.record(entry).0)
    }

    fn advance(&mut self) -> Result<()> {
        self.next += 1;
        Ok(())
    }
}
