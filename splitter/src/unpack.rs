//! Unpacks compressed inputs into pieces, so that they can be cut.
//!
//! A compressed file may be a row of members, each of which can be unpacked alone; `bgzip` and `cat` make such files.
//! To share the work, the file is divided into segments, and each unit unpacks the members that start in its segment.
//! Nobody knows beforehand where a member starts, so a unit searches for a member's signature. The master then checks
//! that each unit began exactly where the one before it ended.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use marla_common::text::grouped;
use marla_common::{Error, ErrorKind, IoContext, Result, Unit};
use marla_storage::input::{InputFile, ReadAt};
use marla_storage::piece::{PieceWriter, Pieces};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::compression::{Compression, damaged};
use crate::content::{Content, PLAIN, Sources};
use crate::slice::Slice;
use crate::survey::Survey;

/// The partition of a piece that holds the range of compressed bytes which it was unpacked from.
const SPAN: u32 = 2;
/// How many bytes are searched or unpacked at a time.
const STEP: u64 = 256 << 10;
/// No segment is smaller than all the compressed bytes divided by this. Segments have a cost: if a file turns out to
/// have one member, the other segments' searches have read it a second time for nothing. So a job that has enough files
/// to keep its cores busy does not divide them.
const MOST_SEGMENTS: u64 = 256;

/// A range of one compressed input. Its unit unpacks the members that start in that range.
#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub input: usize,
    pub range: Range<u64>,
    compression: Compression,
}

/// The units of the unpack stage. If `least_size` is `None`, files are not divided.
pub fn segments(inputs: &[InputFile], surveys: &[Survey], least_size: Option<u64>) -> Vec<Segment> {
    let packed = surveys.iter().enumerate().filter(|(_, survey)| survey.needs_unpacking());
    let total: u64 = packed.clone().map(|(input, _)| inputs[input].size()).sum();
    let mut segments = Vec::new();
    for (input, compression) in packed.filter_map(|(input, survey)| Some((input, survey.compression?))) {
        let size = inputs[input].size();
        let step = least_size.filter(|_| compression.member_marks().is_some()).unwrap_or(size);
        let count = (size / step.max(total / MOST_SEGMENTS).max(1)).max(1);
        let at = |number: u64| if number == count { size } else { size / count * number };
        segments.extend((0..count).map(|number| Segment {
            input,
            range: at(number)..at(number + 1),
            compression,
        }));
    }
    segments
}

impl Segment {
    /// The first offset from `from` on where a member seems to start.
    fn search(&self, packed: &dyn ReadAt, mut from: u64) -> Result<Option<u64>> {
        const LONGEST_MARK: u64 = 16;
        let mut bytes = Vec::new();
        while from < self.range.end {
            let length = (self.range.end - from).min(STEP);
            bytes.resize((length + LONGEST_MARK).min(packed.size() - from) as usize, 0);
            packed.read_exact_at(&mut bytes, from)?;
            let first = |&(mark, depth): &(&[u8], usize)| {
                let mut starts = memmem::find_iter(&bytes, mark).filter_map(|at| at.checked_sub(depth));
                starts.find(|&at| Compression::of_start(&bytes[at..]) == Some(self.compression))
            };
            let found = self.compression.member_marks().into_iter().flatten().filter_map(first).min();
            if let Some(found) = found.filter(|&found| (found as u64) < length) {
                return Ok(Some(from + found as u64));
            }
            from += length;
        }
        Ok(None)
    }

    /// Writes the plain bytes of this segment's members into `piece`.
    pub fn unpack(
        &self,
        sources: &Sources<'_>,
        piece: &mut PieceWriter<'_>,
        ensure_wanted: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let (file, packed) = (&sources.inputs[self.input], (sources.open)(self.input)?);
        let (is_first, mut from, mut buffer) = (self.range.start == 0, self.range.start, Vec::new());
        while let Some(start) = if is_first { Some(0) } else { self.search(&*packed, from)? } {
            let rest = Slice::new(packed.clone(), start..packed.size());
            let mut members = self.compression.unpack(rest, file.path.to_string());
            members.limit = self.range.end - start;
            let copied = loop {
                buffer.clear();
                match members.by_ref().take(STEP).read_to_end(&mut buffer).doing("read", &file.path) {
                    Ok(1..) => ensure_wanted().and_then(|()| piece.block(PLAIN, 0, &buffer))?,
                    other => break other,
                }
            };
            match copied {
                // The signature was a coincidence inside another member, so the search goes on. If it was a real member
                // that is damaged, the master will find a gap between the segments.
                Err(error) if !is_first && error.kind == ErrorKind::Invalid => {
                    piece.forget_blocks();
                    from = start + members.position + 1;
                }
                Err(error) => return Err(error),
                Ok(_) if self.range == (0..packed.size()) => return Ok(()),
                Ok(_) => {
                    return piece.block(SPAN, 0, bytemuck::cast_slice(&[start, start + members.position]));
                }
            }
        }
        Ok(())
    }

    /// The range of compressed bytes that this segment's unit unpacked, or `None` if no member started in it.
    fn span(&self, file: &InputFile, pieces: &Arc<Pieces>, unit: Unit) -> Result<Option<Range<u64>>> {
        if self.range == (0..file.size()) {
            return Ok(Some(self.range.clone()));
        }
        let (stored, mut span) = (pieces.partition(unit, SPAN)?, [0u64; 2]);
        if stored.size() == 0 {
            return Ok(None);
        }
        stored.read_exact_at(bytemuck::cast_slice_mut(&mut span), 0).map(|()| Some(span[0]..span[1]))
    }
}

/// Says where each input's plain bytes are. `unpacked` has the segments and their pieces, if the job has an unpack
/// stage. Fails if the segments of a file do not join up, which means that the file is damaged.
pub fn contents(
    inputs: &[InputFile],
    surveys: &[Survey],
    unpacked: Option<(&[Segment], &Arc<Pieces>)>,
) -> Result<Vec<Content>> {
    let content = |(input, survey): (usize, &Survey)| Content::new(input, survey, inputs[input].size());
    let mut contents: Vec<_> = surveys.iter().enumerate().map(content).collect();
    let Some((segments, pieces)) = unpacked else { return Ok(contents) };
    let parts = Error::collect_damage((0..).zip(segments).map(|(unit, segment)| {
        let span = segment.span(&inputs[segment.input], pieces, unit)?;
        Ok((unit, segment.input, span, pieces.partition(unit, PLAIN)?.size()))
    }))?;
    for of_file in parts.chunk_by(|a, b| a.1 == b.1) {
        let (file, content, mut reached) = (&inputs[of_file[0].1], &mut contents[of_file[0].1], 0);
        for (unit, _, span, size) in of_file {
            if let Some(span) = span.as_ref().filter(|span| span.start == reached) {
                content.add_piece(*unit, *size);
                reached = span.end;
            }
        }
        if reached != file.size() {
            let why = format!("it cannot be unpacked beyond byte {}", grouped(reached));
            return Err(damaged(&file.path.to_string(), why));
        }
    }
    Ok(contents)
}
