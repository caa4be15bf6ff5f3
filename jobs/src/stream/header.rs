//! `--header-prefix`.

use marla_common::Result;

use crate::programs::Consume;

/// Drops the lines at the start of a run's output that begin with the prefix.
pub struct HeaderFilter<'a> {
    /// `None` once the header is over.
    prefix: Option<&'a [u8]>,
    /// How much of the prefix the current line has shown.
    matched: usize,
}

impl<'a> HeaderFilter<'a> {
    pub fn new(prefix: Option<&'a [u8]>) -> Self {
        Self { prefix, matched: 0 }
    }

    pub fn pass(&mut self, mut bytes: &[u8], output: Consume<'_>) -> Result<()> {
        while let (Some(prefix), [first, rest @ ..]) = (self.prefix, bytes) {
            match prefix.get(self.matched) {
                Some(expected) if expected == first => self.matched += 1,
                Some(_) => return self.finish(output).and_then(|()| output(bytes)),
                None if *first == b'\n' => self.matched = 0,
                None => {}
            }
            bytes = rest;
        }
        output(bytes)
    }

    /// What only began like the prefix is data.
    pub fn finish(&mut self, output: Consume<'_>) -> Result<()> {
        self.prefix
            .take()
            .filter(|prefix| self.matched < prefix.len())
            .map_or(Ok(()), |prefix| output(&prefix[..self.matched]))
    }
}
