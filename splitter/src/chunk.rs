//! Chunks, the units of a map stage: how many each input has, and the bytes of one.

use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;

use marla_common::input::{InputFile, ReadAt};
use marla_common::piece::Pieces;
use marla_common::text::{OsText, grouped};
use marla_common::{Error, Result, Unit};
use serde::{Deserialize, Serialize};

use crate::boundary::records_in;
use crate::format::Format;
use crate::npy::Header;
use crate::slice::Slice;
use crate::survey::{CUTS, PLAIN, Reading, Survey, ensure_whole_records, open_plain};

/// The master's tables grow with the units, so a chunk size that is absurd for the input is refused.
const MOST_CHUNKS: u64 = 20_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct CutFile {
    /// Its place among the job's inputs.
    input: usize,
    survey: Survey,
    /// Its unit in the stage that passed over it.
    pass: Option<Unit>,
    first: Unit,
    /// Of what is cut: the unpacked bytes, if it was unpacked.
    size: u64,
    /// Where its records start, and how many bytes of them make a chunk.
    start: u64,
    step: u64,
}

/// The chunks of all inputs, numbered in input order. No chunk spans two files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cutter {
    files: Vec<CutFile>,
    chunks: u64,
}

/// How a chunk's bytes relate to its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// They are that range of the file.
    Verbatim,
    /// They have gained a header or a last line end.
    Amended,
    /// They are not in the file as such.
    Unpacked,
}

pub struct Chunk {
    pub input: usize,
    /// Where its records lie in the file, or in the unpacked file.
    pub range: Range<u64>,
    pub origin: Origin,
    pub bytes: Box<dyn Read>,
}

impl Chunk {
    pub fn describe(&self, input: &OsText) -> String {
        describe_range(&self.range, input)
    }
}

pub fn describe_range(range: &Range<u64>, input: &OsText) -> String {
    format!("bytes {} to {} of {input}", grouped(range.start), grouped(range.end))
}

impl Cutter {
    /// `passes` are the pieces of the inputs that need a pass, in their order.
    pub fn new(
        inputs: &[InputFile],
        surveys: &[Survey],
        reading: &Reading,
        passes: Option<&Arc<Pieces>>,
    ) -> Result<Self> {
        let (mut cutter, mut next_pass) = (Self { files: Vec::new(), chunks: 0 }, 0..);
        for (input, (file, &survey)) in
            inputs.iter().zip(surveys).enumerate().filter(|(_, (_, survey))| !survey.is_empty)
        {
            let pass = survey.needs_pass().then(|| next_pass.next()).flatten();
            let mut cut = CutFile {
                input,
                survey,
                pass,
                first: cutter.chunks,
                size: file.size(),
                start: 0,
                step: reading.chunk_size,
            };
            let unpacked = cut.unpacked(passes)?;
            cut.size = unpacked.as_ref().map_or(cut.size, |unpacked| unpacked.size());
            let whole_records = |record: u64| (reading.chunk_size / record).max(1) * record;
            let count = match (survey.format, passes.zip(pass)) {
                _ if survey.is_whole => 1,
                (Format::Csv, Some((pieces, pass))) => pieces.partition(pass, CUTS)?.size() / 8 - 1,
                (Format::Fixed(record), _) => {
                    ensure_whole_records(cut.size, record, &file.path.to_string())?;
                    cut.step = whole_records(record);
                    cut.size.div_ceil(cut.step)
                }
                (Format::Npy, _) => {
                    let data =
                        unpacked.map_or_else(|| file.open(None).map(|input| Arc::new(input) as _), Ok)?;
                    let header = Header::read(&*data, &file.path.to_string())?;
                    let slice = header.data_size() / header.shape.first().map_or(1, |&rows| rows.max(1));
                    (cut.start, cut.step) = (header.data_offset, whole_records(slice.max(1)));
                    header.data_size().div_ceil(cut.step).max(1)
                }
                _ => cut.size.div_ceil(cut.step),
            };
            cutter.chunks += count;
            cutter.files.push(cut);
        }
        if cutter.chunks > MOST_CHUNKS {
            let message = format!(
                "the input would make {} chunks, and a job may have {}",
                grouped(cutter.chunks),
                grouped(MOST_CHUNKS)
            );
            return Err(Error::invalid(message).hint("raise --chunk-size"));
        }
        Ok(cutter)
    }

    pub fn chunks(&self) -> u64 {
        self.chunks
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    fn file_of(&self, unit: Unit) -> &CutFile {
        &self.files[self.files.partition_point(|file| file.first <= unit) - 1]
    }

    /// The chunk's input, whether that was unpacked, and about where in it the chunk lies.
    pub fn locate(&self, unit: Unit) -> (usize, bool, Range<u64>) {
        let file = self.file_of(unit);
        (
            file.input,
            file.pass.is_some() && file.survey.compression.is_some(),
            file.nominal(unit - file.first),
        )
    }

    /// `None` if no record starts in the chunk. `data` is its input, open.
    pub fn open(
        &self,
        unit: Unit,
        (input, data): (&InputFile, Arc<dyn ReadAt>),
        passes: Option<&Arc<Pieces>>,
    ) -> Result<Option<Chunk>> {
        let (file, name) = (self.file_of(unit), input.path.to_string());
        let (format, number) = (file.survey.format, unit - file.first);
        let data = file.unpacked(passes)?.unwrap_or(data);
        let mut range = file.nominal(number);
        let mut origin = match format {
            _ if file.survey.compression.is_some() => Origin::Unpacked,
            Format::Csv | Format::Npy if !file.survey.is_whole => Origin::Amended,
            _ => Origin::Verbatim,
        };
        let stored = data.clone();
        let mut bytes: Box<dyn Read> = match (format, passes.zip(file.pass)) {
            _ if file.survey.is_whole => open_plain(data, file.survey.compression, input)?,
            (Format::Csv, Some((pieces, pass))) => {
                let (cuts, mut header, mut bounds) = (pieces.partition(pass, CUTS)?, [0u64], [0u64; 2]);
                cuts.read_exact_at(bytemuck::cast_slice_mut(&mut header), 0)?;
                cuts.read_exact_at(bytemuck::cast_slice_mut(&mut bounds), number * 8)?;
                range = bounds[0]..bounds[1];
                Box::new(Slice::of_many(data, [0..header[0], range.clone()].into_iter()))
            }
            (Format::Npy, _) => array_slice(data, file, number, &name)?,
            (Format::Fixed(_), _) => Box::new(Slice::new(data, range.clone())),
            _ => {
                range = records_in(&*data, format, range, &name)?;
                if range.is_empty() {
                    return Ok(None);
                }
                Box::new(Slice::new(data, range.clone()))
            }
        };
        if format.is_text()
            && range.end == file.size
            && self.files.last().is_some_and(|last| last.first != file.first)
        {
            if origin == Origin::Verbatim && !ends_a_line(&*stored)? {
                origin = Origin::Amended;
            }
            bytes = Box::new(Terminated { bytes, last: b'\n' });
        }
        Ok(Some(Chunk { input: file.input, range, origin, bytes }))
    }
}

impl CutFile {
    fn unpacked(&self, passes: Option<&Arc<Pieces>>) -> Result<Option<Arc<dyn ReadAt>>> {
        let piece = passes.zip(self.pass).filter(|_| self.survey.compression.is_some());
        piece.map(|(pieces, pass)| Ok(Arc::new(pieces.partition(pass, PLAIN)?) as _)).transpose()
    }

    fn nominal(&self, number: u64) -> Range<u64> {
        let at = |number: u64| self.step.saturating_mul(number).saturating_add(self.start).min(self.size);
        if self.survey.is_whole { 0..self.size } else { at(number)..at(number + 1) }
    }
}

/// A valid .npy file of some slices of the array, in the array's own order.
fn array_slice(data: Arc<dyn ReadAt>, file: &CutFile, number: u64, name: &str) -> Result<Box<dyn Read>> {
    let mut header = Header::read(&*data, name)?;
    let (size, start, item) = (header.data_size(), header.data_offset, header.item_size);
    let Some(rows) = header.shape.first().copied().filter(|_| size > 0) else {
        return Ok(Box::new(Slice::whole(data)));
    };
    let (row, each) = (size / rows, file.step / (size / rows));
    let (first, end) = (number * each, rows.min((number + 1) * each));
    // In Fortran order the first axis varies fastest, so the slices are one stretch of every column.
    let (stretches, width) = if header.fortran_order { (row / item, item) } else { (1, row) };
    let ranges = (0..stretches)
        .map(move |stretch| start + (stretch * rows + first) * width..start + (stretch * rows + end) * width);
    header.shape[0] = end - first;
    Ok(Box::new(Cursor::new(header.to_bytes()).chain(Slice::of_many(data, ranges))))
}

fn ends_a_line(data: &dyn ReadAt) -> Result<bool> {
    let mut last = [0];
    data.read_exact_at(&mut last, data.size().saturating_sub(1)).map(|()| last == *b"\n")
}

/// Ends a file's last line, so that it is not joined to the first of the next file.
struct Terminated {
    bytes: Box<dyn Read>,
    last: u8,
}

impl Read for Terminated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match (self.bytes.read(buffer)?, buffer.first_mut()) {
            (0, Some(first)) if self.last != b'\n' => {
                *first = b'\n';
                1
            }
            (length, _) => length,
        };
        self.last = buffer[..length].last().copied().unwrap_or(self.last);
        Ok(length)
    }
}
