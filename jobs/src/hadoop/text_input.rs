//! A chunk as Hadoop hands it to a mapper: no BOM, and every line ended by LF alone.

use std::io::{self, Read};

use marla_common::text::BOM;
use marla_splitter::Chunk;

use crate::pipeline::lines::Lines;

pub struct TextInput {
    bytes: Box<dyn Read>,
    may_have_bom: bool,
    lines: Lines,
    ready: io::Cursor<Vec<u8>>,
}

impl TextInput {
    pub fn new(chunk: Chunk) -> Self {
        let (lines, ready) = (Lines::as_in_hadoop(), io::Cursor::default());
        Self { may_have_bom: chunk.range.start == 0, bytes: chunk.bytes, lines, ready }
    }

    /// The next whole lines, for a mapper that passes them on as they are.
    pub fn next_lines(&mut self) -> io::Result<Option<&[u8]>> {
        Ok(self.refill()?.then(|| &self.ready.get_ref()[..]))
    }

    /// False when nothing is left.
    fn refill(&mut self) -> io::Result<bool> {
        let (mut raw, mut ready) = (Vec::new(), Vec::new());
        while ready.is_empty() {
            raw.clear();
            let is_last = self.bytes.by_ref().take(128 << 10).read_to_end(&mut raw)? == 0;
            let keep = |line: &[u8]| {
                [line, b"\n"].iter().for_each(|part| ready.extend_from_slice(part));
                Ok(())
            };
            if is_last {
                self.lines.finish(keep)?;
                break;
            }
            let may_have_bom = std::mem::take(&mut self.may_have_bom);
            self.lines.feed(raw.strip_prefix(BOM).filter(|_| may_have_bom).unwrap_or(&raw), keep)?;
        }
        self.ready = io::Cursor::new(ready);
        Ok(!self.ready.get_ref().is_empty())
    }
}

impl Read for TextInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            self.refill()?;
        }
        self.ready.read(buffer)
    }
}
