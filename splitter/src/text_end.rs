//! Deals with the end of a text file as a run reads it: adds a missing line end, and checks that the file is not cut
//! short.

use std::io::{self, Read};
use std::sync::Arc;

use marla_common::Result;

use crate::format::{Format, Framing};
use crate::scanner::Scanner;
use crate::survey::Survey;

/// Ends a file's last line, so that it is not joined to the first of the next file.
pub struct Terminated {
    bytes: Box<dyn Read>,
    line_end: u8,
    last: u8,
}

impl Terminated {
    pub fn new(bytes: Box<dyn Read>, line_end: u8) -> Self {
        Self { bytes, line_end, last: line_end }
    }
}

impl Read for Terminated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match (self.bytes.read(buffer)?, buffer.first_mut()) {
            (0, Some(first)) if self.last != self.line_end && self.last != b'\n' => {
                *first = self.line_end;
                1
            }
            (length, _) => length,
        };
        self.last = buffer[..length].last().copied().unwrap_or(self.last);
        Ok(length)
    }
}

/// Checks a file that is too small to get an index. Whether a table ends inside quotes shows only when it is read from
/// the start. Indexing does that for a large file, and this does it for a small one, if there is reason to.
pub fn check_unindexed(text: &mut Scanner, format: Format) -> Result<()> {
    let must_be_read = format.needs_index(&text.framing)
        && (text.size > format.longest_record() || format.may_hide_a_bad_end(text)?);
    let mut start = text.framing.header;
    while must_be_read && start < text.size {
        start = format.record_end(text, start)?;
    }
    Ok(())
}

/// Checks the end of a small compressed file, which is unpacked only as its run reads it.
pub struct EndChecked {
    bytes: Box<dyn Read>,
    survey: Survey,
    name: String,
    tail: Vec<u8>,
    /// How many bytes and lines came before the tail.
    skipped: (u64, u64),
}

impl EndChecked {
    const TAIL: usize = 1 << 20;

    pub fn new(bytes: Box<dyn Read>, survey: &Survey, name: String) -> Self {
        Self { bytes, survey: survey.clone(), name, tail: Vec::new(), skipped: (0, 0) }
    }

    fn check(&mut self) -> Result<()> {
        let framing = Framing {
            header: self.survey.framing.header.saturating_sub(self.skipped.0),
            ..self.survey.framing.clone()
        };
        let mut text = Scanner::new(Arc::new(std::mem::take(&mut self.tail)), &self.name, &framing);
        text.skipped = self.skipped;
        if self.skipped.0 == 0 {
            check_unindexed(&mut text, self.survey.format)?;
        }
        self.survey.format.check_end(&mut text)
    }
}

impl Read for EndChecked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        if self.tail.len() > 4 * Self::TAIL {
            let dropped = self.tail.len() - Self::TAIL;
            let lines = memchr::memchr_iter(b'\n', &self.tail[..dropped]).count();
            self.skipped = (self.skipped.0 + dropped as u64, self.skipped.1 + lines as u64);
            self.tail.drain(..dropped);
        }
        self.tail.extend_from_slice(&buffer[..length]);
        if length == 0 && !buffer.is_empty() && !self.tail.is_empty() {
            self.check()?;
        }
        Ok(length)
    }
}
