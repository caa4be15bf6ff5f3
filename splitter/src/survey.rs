//! A first look at each input, and the pass over those that cannot be cut without one.

use std::io::Read;
use std::sync::Arc;

use marla_common::input::{InputFile, ReadAt};
use marla_common::piece::PieceWriter;
use marla_common::text::{BOM, grouped};
use marla_common::{Error, IoContext, Result, defaults};
use serde::{Deserialize, Serialize};

use crate::compression::Compression;
use crate::csv::CsvCutter;
use crate::encoding::ensure_not_utf16;
use crate::format::Format;
use crate::npy::Header;
use crate::slice::Slice;

/// The partitions of a pass's piece: the unpacked bytes, and a CSV file's cuts.
pub const PLAIN: u32 = 0;
pub const CUTS: u32 = 1;

/// How a job reads its inputs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// By default, each file's own extension says.
    pub format: Option<Format>,
    pub chunk_size: u64,
    pub no_header: bool,
}

pub fn default_chunk_size(inputs: &[InputFile]) -> u64 {
    defaults::stream_chunk_size(inputs.iter().map(InputFile::size).sum())
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Survey {
    pub(crate) format: Format,
    pub(crate) compression: Option<Compression>,
    pub(crate) is_empty: bool,
    /// It is one chunk, whatever it holds.
    pub(crate) is_whole: bool,
}

pub fn open_plain(
    data: Arc<dyn ReadAt>,
    compression: Option<Compression>,
    file: &InputFile,
) -> Result<Box<dyn Read>> {
    match compression {
        Some(compression) => {
            compression.unpack(Slice::whole(data), file.path.to_string()).doing("read", &file.path)
        }
        None => Ok(Box::new(Slice::whole(data))),
    }
}

pub fn ensure_whole_records(size: u64, record: u64, name: &str) -> Result<()> {
    if size.is_multiple_of(record) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name} ends inside a record: its {} bytes are no multiple of {record}",
        grouped(size)
    ))
    .hint("check that the file is complete, and that its records have that size (stream's --format fixed:N)"))
}

impl Survey {
    const SAMPLE: u64 = 4096;

    pub fn of(file: &InputFile, reading: &Reading) -> Result<Self> {
        let (name, format) =
            (file.path.to_string(), reading.format.unwrap_or_else(|| Format::of_name(&file.path)));
        let data: Arc<dyn ReadAt> = Arc::new(file.open(None)?);
        let mut start = vec![0; file.size().min(Self::SAMPLE) as usize];
        data.read_exact_at(&mut start, 0)?;
        // Binary records may start with any bytes, so for them the name must say so too.
        let named = Compression::of_name(&file.path).filter(|_| !start.is_empty());
        let compression =
            if format.is_text() || named.is_some() { Compression::of_start(&start).or(named) } else { None };
        let mut is_empty = start.is_empty();
        if compression.is_some() {
            start.clear();
            // Damage is for the job to report, wherever in the file it lies.
            is_empty = matches!(
                open_plain(data.clone(), compression, file)?.take(Self::SAMPLE).read_to_end(&mut start),
                Ok(0)
            );
        }
        match format {
            Format::Fixed(record) if compression.is_none() => {
                ensure_whole_records(file.size(), record, &name)?
            }
            Format::Npy if compression.is_none() && !is_empty => drop(Header::read(&*data, &name)?),
            _ if format.is_text() => check_text(&start, format, &name)?,
            _ => {}
        }
        let is_whole = format == Format::Files
            || file.size() <= reading.chunk_size && (format.is_text() || compression.is_none());
        Ok(Self { format, compression, is_empty: is_empty && format != Format::Files, is_whole })
    }

    pub fn needs_pass(&self) -> bool {
        !self.is_empty && !self.is_whole && (self.compression.is_some() || self.format == Format::Csv)
    }

    /// Unpacks the file into the piece if it is compressed, and adds its cuts if it is CSV.
    pub fn pass(
        &self,
        (file, data): (&InputFile, Arc<dyn ReadAt>),
        reading: &Reading,
        piece: &mut PieceWriter<'_>,
        ensure_wanted: impl Fn() -> Result<()>,
    ) -> Result<()> {
        const STEP: u64 = 256 << 10;
        let (mut plain, mut buffer, name) =
            (open_plain(data, self.compression, file)?, Vec::new(), file.path.to_string());
        let mut cutter =
            (self.format == Format::Csv).then(|| CsvCutter::new(reading.chunk_size, !reading.no_header));
        while plain.by_ref().take(STEP).read_to_end(&mut buffer).doing("read", &file.path)? > 0 {
            ensure_wanted()?;
            cutter.iter_mut().try_for_each(|cutter| cutter.scan(&buffer, &name))?;
            if self.compression.is_some() {
                piece.block(PLAIN, 0, &buffer)?;
            }
            buffer.clear();
        }
        let cuts = cutter.map(CsvCutter::finish).unwrap_or_default();
        cuts.chunks(512).try_for_each(|cuts| piece.block(CUTS, 0, bytemuck::cast_slice(cuts)))
    }
}

fn check_text(start: &[u8], format: Format, name: &str) -> Result<()> {
    if let Some(kind) = Compression::unsupported(start) {
        return Err(Error::invalid(format!(
            "{name} is packed with {kind}; marla unpacks gzip, zstd and bzip2"
        ))
        .hint("unpack it, or pass it as it is with --format files"));
    }
    ensure_not_utf16(start, name)?;
    match start.strip_prefix(BOM).unwrap_or(start).trim_ascii_start().first() {
        Some(&first) if format == Format::Fastq && first != b'@' => {
            Err(Error::invalid(format!("{name} is not FASTQ: it does not start with @"))
                .hint("say what it is with --format"))
        }
        _ => Ok(()),
    }
}
