//! A chunk as Hadoop hands it to a mapper: no BOM, and every record ended by LF alone.

use std::io::{self, Read};

use marla_common::text::BOM;
use marla_common::{Error, Result};
use marla_splitter::Chunk;
use memchr::memmem;

use super::classes::{hadoop_class, unknown_class};
use super::properties::{IGNORES_KEY, INPUT_FORMAT, KEY_SEPARATOR, Properties, RECORD_DELIMITER};
use crate::lines::Lines;

pub struct InputFormat {
    /// What ends a record, if not a line end.
    pub delimiter: Option<Vec<u8>>,
    /// For `KeyValueTextInputFormat`, the byte that ends a line's key.
    key_end: Option<u8>,
    /// What stands between that key and the value, if the mapper gets the key.
    after_key: Option<Vec<u8>>,
}

impl InputFormat {
    pub fn of(properties: &Properties) -> Result<Self> {
        let ignores_key = properties.parsed::<bool>(IGNORES_KEY)?;
        match properties.get(INPUT_FORMAT).map(|class| (hadoop_class(class), class)) {
            None | Some(("TextInputFormat", _)) if ignores_key == Some(false) => Err(Error::invalid(
                format!(
                    "-D {IGNORES_KEY}=false would give the mapper each line's offset, which marla cannot do"
                ),
            )
            .hint("leave it out; a mapper finds the offset of its first line in mapreduce_map_input_start")),
            None | Some(("TextInputFormat", _)) => {
                let delimiter =
                    properties.get(RECORD_DELIMITER).filter(|text| !text.is_empty()).map(Into::into);
                Ok(Self { delimiter, key_end: None, after_key: None })
            }
            Some(("KeyValueTextInputFormat", _)) => Ok(Self {
                delimiter: None,
                key_end: Some(properties.separator(KEY_SEPARATOR)[0]),
                after_key: (ignores_key != Some(true))
                    .then(|| properties.separator("stream.map.input.field.separator")),
            }),
            Some((_, class)) => Err(unknown_class("the format", class)),
        }
    }

    #[inline]
    fn write(&self, mut record: &[u8], to: &mut Vec<u8>) {
        if let Some(key_end) = self.key_end {
            let (key, rest) = record.split_at(memchr::memchr(key_end, record).unwrap_or(record.len()));
            self.after_key
                .iter()
                .flat_map(|separator| [key, separator])
                .for_each(|part| to.extend_from_slice(part));
            record = rest.get(1..).unwrap_or_default();
        }
        to.extend_from_slice(record);
        to.push(b'\n');
    }
}

pub struct TextInput<'a> {
    bytes: Box<dyn Read>,
    format: &'a InputFormat,
    may_have_bom: bool,
    lines: Lines,
    /// With a delimiter, what has come since the last one.
    unended: Vec<u8>,
    ready: io::Cursor<Vec<u8>>,
}

impl<'a> TextInput<'a> {
    pub fn new(chunk: Chunk, format: &'a InputFormat) -> Self {
        let (lines, unended, ready) = (Lines::as_in_hadoop(), Vec::new(), io::Cursor::default());
        Self { may_have_bom: chunk.range.start == 0, bytes: chunk.bytes, format, lines, unended, ready }
    }

    /// No `bytes` mean the end.
    fn add_delimited(&mut self, bytes: &[u8], delimiter: &[u8], ready: &mut Vec<u8>) {
        let (from, mut start) = (self.unended.len().saturating_sub(delimiter.len() - 1), 0);
        self.unended.extend_from_slice(bytes);
        for end in memmem::find_iter(&self.unended[from..], delimiter) {
            self.format.write(&self.unended[start..from + end], ready);
            start = from + end + delimiter.len();
        }
        self.unended.drain(..start);
        if bytes.is_empty() && !self.unended.is_empty() {
            self.format.write(&std::mem::take(&mut self.unended), ready);
        }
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
            let (format, may_have_bom) = (self.format, std::mem::take(&mut self.may_have_bom));
            let bytes = raw.strip_prefix(BOM).filter(|_| may_have_bom).unwrap_or(&raw);
            let keep = |line: &[u8]| {
                format.write(line, &mut ready);
                Ok(())
            };
            match &format.delimiter {
                Some(delimiter) => self.add_delimited(bytes, delimiter, &mut ready),
                None if is_last => self.lines.finish(keep)?,
                None => self.lines.feed(bytes, keep)?,
            }
            if is_last {
                break;
            }
        }
        self.ready = io::Cursor::new(ready);
        Ok(!self.ready.get_ref().is_empty())
    }
}

impl Read for TextInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            self.refill()?;
        }
        self.ready.read(buffer)
    }
}
