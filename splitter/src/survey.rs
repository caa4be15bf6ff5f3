//! A first look at each input: its compression, its format and its header.

use std::io::Read;
use std::sync::Arc;

use marla_common::text::{BOM, size};
use marla_common::{Error, IoContext, Result, checksum, defaults};
use marla_storage::input::{InputFile, ReadAt};
use serde::{Deserialize, Serialize};

use crate::binary::{Binary, refuse_other_compression, refuse_wide_text};
use crate::boundary::{LONGEST_RECORD, follows_its_mate};
use crate::compression::{Compression, check_bgzf_end};
use crate::format::{Format, Shape, Start};
use crate::scanner::Scanner;
use crate::slice::Slice;

const FIRST_SAMPLE: u64 = 4096;

/// How a job reads its inputs.
#[derive(Clone, Default)]
pub struct Reading {
    /// By default, each file's own extension or first bytes say.
    pub format: Option<Format>,
    /// Whether the user chose the format, so that it holds even for a file that looks like something else.
    pub is_format_chosen: bool,
    pub chunk_size: u64,
    /// Takes the place of `chunk_size`.
    pub chunk_records: Option<u64>,
    /// By default, the format finds the header.
    pub header_lines: Option<u64>,
    /// For `Format::DELIMITED`.
    pub delimiter: Vec<u8>,
    /// Whether the inputs come in pairs, whose records alternate in a chunk.
    pub is_paired: bool,
    /// Hadoop gives a compressed file to one mapper, unless it is bzip2.
    pub is_for_hadoop: bool,
}

impl Reading {
    pub(crate) fn counts_records(&self) -> bool {
        self.is_paired || self.chunk_records.is_some()
    }
}

pub fn default_chunk_size(inputs: &[InputFile]) -> u64 {
    defaults::stream_chunk_size(inputs.iter().map(InputFile::size).sum())
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Survey {
    pub format: Format,
    pub(crate) compression: Option<Compression>,
    pub(crate) is_empty: bool,
    /// It is one chunk, whatever it holds.
    pub is_whole: bool,
    #[serde(default, skip_serializing_if = "is_plain")]
    pub(crate) shape: Shape,
    /// What only the master needs.
    #[serde(skip)]
    pub sample: Sample,
}

fn is_plain(shape: &Shape) -> bool {
    *shape == Shape::default()
}

/// Facts about the first bytes of an input.
#[derive(Clone, Default)]
pub struct Sample {
    pub has_bom: bool,
    pub header_lines: usize,
    pub first_record_lines: usize,
    /// Whether the first two records belong together.
    pub has_mates: bool,
    pub(crate) header_checksum: u64,
    pub(crate) first_record_size: u64,
}

impl Sample {
    fn of(start: Vec<u8>, format: Format, shape: &Shape) -> Self {
        let header = &start[..shape.header as usize];
        let (has_bom, header_checksum) = (start.starts_with(BOM), checksum(0, header));
        let lines_in = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
        let header_lines = lines_in(header);
        let start = Arc::new(start);
        let text = &mut Scanner::new(start.clone(), "", shape);
        let is_searched = format.is_text() && shape.header < text.size;
        let second = is_searched.then(|| format.record_end(text, shape.header).ok()).flatten();
        let has_mates = second.is_some_and(|second| follows_its_mate(text, format, second).unwrap_or(false));
        let first_record_size = second.unwrap_or(text.size) - shape.header;
        let first_record_lines = lines_in(&start[shape.header as usize..][..first_record_size as usize]);
        Self { has_bom, header_lines, first_record_lines, has_mates, header_checksum, first_record_size }
    }
}

pub fn open_plain(data: Arc<dyn ReadAt>, compression: Option<Compression>, name: &str) -> Box<dyn Read> {
    match compression {
        Some(compression) => Box::new(compression.unpack(Slice::whole(data), name.to_owned())),
        None => Box::new(Slice::whole(data)),
    }
}

impl Survey {
    pub fn of(file: &InputFile, reading: &Reading) -> Result<Self> {
        let (name, named) = (file.path.to_string(), reading.format.or_else(|| Format::of_name(&file.path)));
        let data: Arc<dyn ReadAt> = Arc::new(file.open(None)?);
        let mut start = vec![0; file.size().min(FIRST_SAMPLE) as usize];
        data.read_exact_at(&mut start, 0)?;
        // Binary records may start with any bytes, so for them the name must say so too.
        let by_name = Compression::of_name(&file.path).filter(|_| !start.is_empty());
        let may_be_packed = named.is_none_or(|format| format.is_text()) || by_name.is_some();
        let compression = Compression::of_start(&start).or(by_name).filter(|_| may_be_packed);
        let mut rest: Box<dyn Read> = Box::new(Slice::new(data.clone(), start.len() as u64..file.size()));
        let mut failure = None;
        if compression.is_some() {
            check_bgzf_end(&start, &*data, &name)?;
            (start, rest) = (Vec::new(), open_plain(data.clone(), compression, &name));
            failure =
                rest.by_ref().take(FIRST_SAMPLE).read_to_end(&mut start).doing("read", &file.path).err();
        }
        let format = named.or_else(|| Format::of_start(&start)).unwrap_or(Format::LINES);
        if format.is_text() {
            refuse_other_compression(&start, &file.path, &name)?;
            refuse_wide_text(&start, &name)?;
            Binary::of(&start)
                .filter(|_| !reading.is_format_chosen)
                .map_or(Ok(()), |it| Err(it.refusal(&name)))?;
        }
        let is_unsplit = reading.is_for_hadoop && compression.is_some_and(|kind| kind != Compression::Bzip2);
        let is_small = file.size() <= reading.chunk_size && (format.is_text() || compression.is_none());
        let is_whole = format == Format::FILES || is_unsplit || is_small && !reading.counts_records();
        let is_empty = start.is_empty() && failure.is_none() && format != Format::FILES;
        let mut wanted = FIRST_SAMPLE;
        let shape = loop {
            let is_all = (start.len() as u64) < wanted;
            let sample =
                Start { bytes: &start, is_all, will_be_cut: !is_whole, name: &name, format, reading };
            match if is_empty { Ok(Some(Shape::default())) } else { format.examine(&sample) } {
                Ok(Some(shape)) => break shape,
                Ok(None) if wanted < LONGEST_RECORD => wanted *= 4,
                Ok(None) => return Err(endless_header(&name)),
                // Damage is the cause, if there is any. Otherwise it is for the job to report, wherever it lies.
                Err(error) => return Err(failure.unwrap_or(error)),
            }
            let more = wanted - start.len() as u64;
            failure = rest.by_ref().take(more).read_to_end(&mut start).doing("read", &file.path).err();
        };
        if compression.is_none() && !is_empty {
            format.check_end(&mut Scanner::new(data, &name, &shape))?;
        }
        Ok(Self { format, compression, is_empty, is_whole, sample: Sample::of(start, format, &shape), shape })
    }

    pub fn ensure_header_is_known(&self) -> Result<()> {
        self.shape.doubt.clone().map_or(Ok(()), Err)
    }

    pub fn needs_unpacking(&self) -> bool {
        !self.is_empty && !self.is_whole && self.compression.is_some()
    }

    /// Whether its cuts are found by reading it once from the start.
    pub fn needs_index(&self, reading: &Reading) -> bool {
        let must_be_read = reading.counts_records() || self.format.needs_index(&self.shape);
        reading.is_paired
            || !self.is_empty && !self.is_whole && self.shape.record_size.is_none() && must_be_read
    }

    pub fn may_head_outputs(&self) -> bool {
        !self.is_empty && self.format.may_head_outputs(&self.shape)
    }

    pub fn is_packed(&self) -> bool {
        self.compression.is_some()
    }
}

fn endless_header(name: &str) -> Error {
    Error::invalid(format!("the header and first rows of {name} take more than {}", size(LONGEST_RECORD)))
        .hint("check --format and --header-lines")
}
