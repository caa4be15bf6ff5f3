//! The formats of inputs. Each is one file that implements `Rules`, and one entry in `FORMATS`.

mod array;
mod fasta;
mod fastq;
mod files;
mod fixed;
mod lines;
mod marked;
mod separated;
mod table;

use std::io::Read;
use std::ops::{Deref, Range};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use marla_common::{Error, Result};
use marla_storage::input::ReadAt;
use serde::{Deserialize, Serialize};

use crate::boundary::{LONGEST_RECORD, too_long};
use crate::compression::Compression;
use crate::scanner::Scanner;
use crate::slice::Slice;
use crate::survey::Reading;

/// Those that `--format` names. `fixed:N` and `--delimiter` also need a value.
const FORMATS: [&dyn Rules; 13] = [
    &lines::Lines,
    &table::CSV,
    &table::TSV,
    &marked::VCF,
    &marked::SAM,
    &marked::GFF,
    &marked::BED,
    &fasta::Fasta,
    &fastq::Fastq,
    &separated::SDF,
    &separated::GENBANK,
    &array::Npy,
    &files::Files,
];

/// What the start of one file says about how to read the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    /// How many bytes come before the first record. Every run gets them.
    pub header: u64,
    /// `None` if records are not made of lines.
    pub line_end: Option<u8>,
    /// What stands between a table's fields, or after each record of other text.
    pub separator: Vec<u8>,
    /// If all records have one size.
    pub record_size: Option<u64>,
    /// Why the header could not be told. No job starts with such a doubt.
    #[serde(skip)]
    pub doubt: Option<Error>,
}

impl Default for Shape {
    fn default() -> Self {
        Self { header: 0, line_end: Some(b'\n'), separator: Vec::new(), record_size: None, doubt: None }
    }
}

/// The first bytes of a file, unpacked.
pub struct Start<'a> {
    pub bytes: &'a [u8],
    /// Whether the file has no more.
    pub is_all: bool,
    /// Whether the file is larger than a chunk, so that a wrong header would change what runs get.
    pub will_be_cut: bool,
    pub name: &'a str,
    pub format: Format,
    pub reading: &'a Reading,
}

impl Start<'_> {
    /// The shape of text whose header is the first lines that `belongs` takes, unless the user has given their number.
    fn headed_by(&self, belongs: impl Fn(&[u8]) -> bool) -> Option<Shape> {
        let is_header = |(number, line): &(u64, &[u8])| {
            self.reading.header_lines.map_or_else(|| belongs(line), |count| *number < count)
        };
        let lines = (0..).zip(self.bytes.split_inclusive(|&byte| byte == b'\n'));
        let header: usize = lines.take_while(is_header).map(|(_, line)| line.len()).sum();
        // A line that the sample cuts off could still turn out to be part of the header.
        let is_sure = self.is_all || self.bytes.len() - header >= 16;
        is_sure.then(|| Shape { header: header as u64, ..Shape::default() })
    }
}

/// What marla must know of a format. The defaults describe plain lines.
pub trait Rules: Sync {
    fn name(&self) -> &'static str;

    fn extensions(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether a file whose name says nothing is surely of this format.
    fn recognises(&self, _start: &[u8]) -> bool {
        false
    }

    fn is_text(&self) -> bool {
        true
    }

    /// Finds the header, and refuses a file of another format. `None` asks for a longer start.
    fn examine(&self, start: &Start<'_>) -> Result<Option<Shape>> {
        Ok(start.headed_by(|_| false))
    }

    /// Whether records can be told only by reading from the start of the file.
    fn needs_index(&self, _shape: &Shape) -> bool {
        false
    }

    fn longest_record(&self) -> u64 {
        LONGEST_RECORD
    }

    /// Whether a record surely starts with the line at `line`, whatever came before.
    fn starts_record(&self, _text: &mut Scanner, _line: u64) -> Result<bool> {
        Ok(true)
    }

    /// The first record that surely starts in `offset..limit`, or else `limit`. `offset` is above 0.
    fn next_start(&self, text: &mut Scanner, offset: u64, limit: u64) -> Result<u64> {
        let mut line = text.next_line(offset - 1, limit)?;
        while line < limit && !self.starts_record(text, line)? {
            line = text.next_line(line, limit)?;
        }
        Ok(line)
    }

    /// The end of the record that starts at `start`.
    fn record_end(&self, text: &mut Scanner, start: u64) -> Result<u64> {
        let limit = text.size.min(start.saturating_add(self.longest_record()));
        match self.next_start(text, start + 1, limit)? {
            end if end == limit && limit < text.size => Err(too_long(&text.name, start)),
            end => Ok(end),
        }
    }

    /// Whether records are reads. Neighbours with one name stay together, and a program may well print a header for them.
    fn has_reads(&self) -> bool {
        false
    }

    /// The name of a read, from its first line.
    fn read_name<'a>(&self, _line: &'a [u8]) -> Option<&'a [u8]> {
        None
    }

    /// Refuses a file that ends inside a record.
    fn check_end(&self, _text: &mut Scanner) -> Result<()> {
        Ok(())
    }

    /// What a run gets for these records.
    fn present(&self, text: &Scanner, records: Range<u64>) -> Result<Box<dyn Read>> {
        let data: Arc<dyn ReadAt> = text.data.clone();
        Ok(Box::new(Slice::of_many(data, [0..text.shape.header, records].into_iter())))
    }

    /// Whether what a program prints for no records may be a header that every run's output repeats.
    fn may_head_outputs(&self, shape: &Shape) -> bool {
        self.is_text() && shape.header > 0 || self.has_reads()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Format {
    rules: &'static dyn Rules,
    /// The N of `fixed:N`.
    record_size: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Named(String),
    Fixed { fixed: u64 },
}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

impl Format {
    pub const LINES: Self = Self::of(&lines::Lines);
    pub const CSV: Self = Self::of(&table::CSV);
    pub const FASTA: Self = Self::of(&fasta::Fasta);
    pub const FASTQ: Self = Self::of(&fastq::Fastq);
    pub const NPY: Self = Self::of(&array::Npy);
    pub const FILES: Self = Self::of(&files::Files);
    /// Records that end in `Reading::delimiter`.
    pub const DELIMITED: Self = Self::of(&separated::DELIMITED);

    const fn of(rules: &'static dyn Rules) -> Self {
        Self { rules, record_size: None }
    }

    pub fn fixed(record_size: u64) -> Self {
        Self { rules: &fixed::Fixed, record_size: Some(record_size) }
    }

    /// Looks past a compression's extension: `reads.fq.gz` is FASTQ.
    pub fn of_name(path: &Path) -> Option<Self> {
        let plain =
            if Compression::of_name(path).is_some() { path.with_extension("") } else { path.to_owned() };
        let extension = extension(&plain);
        FORMATS.into_iter().find(|rules| rules.extensions().contains(&extension.as_str())).map(Self::of)
    }

    pub fn of_start(start: &[u8]) -> Option<Self> {
        FORMATS.into_iter().find(|rules| rules.recognises(start)).map(Self::of)
    }
}

impl Deref for Format {
    type Target = dyn Rules;

    fn deref(&self) -> &Self::Target {
        self.rules
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.record_size) == (other.name(), other.record_size)
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let size = text.strip_prefix("fixed:").and_then(|size| size.parse().ok()).filter(|&size| size > 0);
        let named = FORMATS.into_iter().find(|rules| rules.name() == text).map(Self::of);
        named
            .or(size.map(Self::fixed))
            .ok_or_else(|| format!("the formats are {} and fixed:BYTES", FORMATS.map(Rules::name).join(", ")))
    }
}

impl From<Format> for Stored {
    fn from(format: Format) -> Self {
        format.record_size.map_or_else(|| Self::Named(format.name().into()), |fixed| Self::Fixed { fixed })
    }
}

impl TryFrom<Stored> for Format {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        match stored {
            Stored::Fixed { fixed } => Ok(Self::fixed(fixed)),
            Stored::Named(name) if name == Self::DELIMITED.name() => Ok(Self::DELIMITED),
            Stored::Named(name) => name.parse(),
        }
    }
}
