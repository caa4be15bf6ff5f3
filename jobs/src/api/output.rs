//! Where a reduce writes.

use std::fmt;

use marla_common::{Error, Result};

use super::counters::OwnCounters;

/// Bytes are handed on in portions of about this size.
const PORTION: usize = 64 << 10;

/// Takes the output of [`reduce`](super::MapReduce::reduce), as it is: line ends are the job's to write.
/// `write!` and `writeln!` work on it.
pub struct Output<'a> {
    consume: &'a mut dyn FnMut(&[u8]) -> Result<()>,
    bytes: Vec<u8>,
    counters: OwnCounters,
    pub(super) error: Option<Error>,
}

impl<'a> Output<'a> {
    /// Appends the bytes.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() >= PORTION {
            self.hand_on();
        }
    }

    /// For `write!` and `writeln!`.
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) {
        // Writing to memory cannot fail.
        let _ = std::io::Write::write_fmt(&mut self.bytes, text);
        self.write(&[]);
    }

    /// Adds to a counter of the report. Each key adds to it once, whatever is retried.
    pub fn add_to_counter(&mut self, name: &str, amount: i64) {
        self.counters.add(name, amount);
    }

    pub(super) fn new(consume: &'a mut dyn FnMut(&[u8]) -> Result<()>) -> Self {
        Self { consume, bytes: Vec::new(), counters: OwnCounters::default(), error: None }
    }

    fn hand_on(&mut self) {
        if self.error.is_none() {
            self.error = (self.consume)(&self.bytes).err();
        }
        self.bytes.clear();
    }

    pub(super) fn finish(mut self) -> Result<OwnCounters> {
        self.hand_on();
        self.error.map_or(Ok(self.counters), Err)
    }
}
