//! A chunk's bytes as records, and where a record lies.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use marla_common::text::{BOM, grouped, shown, size};
use marla_common::{Error, IoContext, Result};
use marla_splitter::{Chunk, LONGEST_RECORD, Origin, Slice};
use marla_storage::input::Input;

use super::Record;

/// Beyond this far into a file, counting its lines for a message would take too long.
const MOST_COUNTED: u64 = 4 << 30;

/// Reads a chunk in blocks of whole records.
pub struct Blocks<'a> {
    chunk: Chunk,
    record: Record,
    path: &'a Path,
    buffer: Vec<u8>,
    /// The end of the current block in the buffer, and of what has been read.
    whole: usize,
    filled: usize,
    /// The chunk's bytes and lines before the current block.
    passed: (u64, u64),
    /// Whether the chunk starts a file of text, whose byte order mark is no part of its first line.
    may_have_bom: bool,
}

impl<'a> Blocks<'a> {
    pub fn new(chunk: Chunk, record: Record, path: &'a Path, block_size: usize) -> Self {
        let may_have_bom =
            chunk.range.start == 0 && !matches!(record, Record::Fixed(_)) && path != Path::new("");
        let buffer = vec![0; block_size];
        Self { chunk, record, path, buffer, whole: 0, filled: 0, passed: (0, 0), may_have_bom }
    }

    /// Moves to the next block; false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        let has_block = self.read_block()?;
        if std::mem::take(&mut self.may_have_bom) && self.block().starts_with(BOM) {
            self.buffer.copy_within(BOM.len()..self.filled, 0);
            (self.whole, self.filled) = (self.whole - BOM.len(), self.filled - BOM.len());
            self.passed.0 = BOM.len() as u64;
            return Ok(self.whole > 0);
        }
        Ok(has_block)
    }

    fn read_block(&mut self) -> Result<bool> {
        self.passed.0 += self.whole as u64;
        if self.record == Record::Line {
            self.passed.1 += count_lines(self.block());
        }
        self.buffer.copy_within(self.whole..self.filled, 0);
        (self.whole, self.filled) = (0, self.filled - self.whole);
        while self.whole == 0 {
            if self.filled as u64 > LONGEST_RECORD {
                let message =
                    format!("{} has a record of more than {}", shown(self.path), size(LONGEST_RECORD));
                return Err(Error::invalid(message).hint("each line must end with a newline"));
            } else if self.filled == self.buffer.len() {
                self.buffer.resize(self.filled + self.filled.min(16 << 20), 0);
            }
            let old = self.filled;
            self.filled += self.chunk.bytes.read(&mut self.buffer[old..]).doing("read", self.path)?;
            self.whole = match self.record {
                Record::Fixed(_) if self.filled == old && old > 0 => {
                    return Err(Error::invalid("the step before left a record unfinished"));
                }
                _ if self.filled == old => {
                    self.whole = old;
                    return Ok(old > 0);
                }
                Record::Fixed(size) => self.filled / size * size,
                _ => memchr::memrchr(b'\n', &self.buffer[old..self.filled]).map_or(0, |end| old + end + 1),
            };
        }
        Ok(true)
    }

    pub fn block(&self) -> &[u8] {
        &self.buffer[..self.whole]
    }

    /// Stops at the first error, and says where in the block its record lies.
    #[inline]
    pub fn for_each_record<E>(
        &self,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), (Range<usize>, E)> {
        let block = self.block();
        let mut visit = |range: Range<usize>| visit(&block[range.clone()]).map_err(|error| (range, error));
        match self.record {
            Record::Lines => visit(0..block.len()),
            Record::Fixed(size) => {
                (0..block.len()).step_by(size).try_for_each(|start| visit(start..start + size))
            }
            Record::Line => {
                let unended = (!block.ends_with(b"\n")).then_some(block.len());
                let mut start = 0;
                memchr::memchr_iter(b'\n', block).chain(unended).try_for_each(|end| {
                    let start = std::mem::replace(&mut start, end + 1);
                    visit(start..end - usize::from(block[start..end].ends_with(b"\r")))
                })
            }
        }
    }

    /// Names a record of the current block: its file, its position and how it starts.
    pub fn place(&self, record: Range<usize>, input: Option<&Arc<Input>>) -> String {
        let start = self.chunk.range.start;
        let byte = format!("byte {}", grouped(start + self.passed.0 + record.start as u64));
        let lines_before = match input {
            _ if start == 0 => Some(0),
            Some(input) if self.chunk.origin != Origin::Unpacked && start <= MOST_COUNTED => {
                lines_in(Slice::new(input.clone(), 0..start))
            }
            _ => None,
        };
        let lines =
            lines_before.map(|lines| lines + self.passed.1 + count_lines(&self.block()[..record.start]));
        let position = match (self.record, lines) {
            (Record::Line, Some(lines)) => format!("line {} ({byte})", grouped(lines + 1)),
            (Record::Lines, _) => format!("in the lines from {byte}"),
            _ => byte,
        };
        let excerpt = excerpt(&self.block()[record]);
        match (input, self.chunk.origin) {
            (None, _) => format!("in the output of the step before, at {excerpt}"),
            (_, Origin::Unpacked) => format!("{}, unpacked, {position}, {excerpt}", shown(self.path)),
            _ => format!("{}, {position}, {excerpt}", shown(self.path)),
        }
    }
}

/// The start of some bytes, for a message.
pub fn excerpt(bytes: &[u8]) -> String {
    const SHOWN: usize = 60;
    let more = if bytes.len() > SHOWN { "…" } else { "" };
    format!("`{}{more}`", String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]).replace('\n', "\\n"))
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

fn lines_in(mut bytes: impl Read) -> Option<u64> {
    let (mut buffer, mut lines) = (vec![0; 1 << 20], 0);
    loop {
        match bytes.read(&mut buffer).ok()? {
            0 => return Some(lines),
            length => lines += count_lines(&buffer[..length]),
        }
    }
}
