//! Finds where an input may be cut, starting from any offset and reading little.
//!
//! Each chunk is planned as a range of bytes, and holds the records that start inside that range. In sequencing
//! formats, neighbouring reads with the same name are mates: the two ends of one fragment. A cut never separates them.

use std::ops::Range;

use marla_common::text::{grouped, size};
use marla_common::{Error, Result};

use crate::format::Format;
use crate::scanner::Scanner;

/// The most bytes that a record may have. FASTA is exempt, since a chromosome is longer and is only ever streamed.
pub const LONGEST_RECORD: u64 = 256 << 20;
/// A longer record is not taken for a mate. Real reads are far shorter, and looking back for such a record's name would
/// read all of it again.
const LONGEST_MATE: u64 = 4 << 20;
const LONGEST_NAME: u64 = 1024;

pub fn too_long(name: &str, offset: u64) -> Error {
    Error::invalid(format!(
        "{name} has a record of more than {} around byte {}",
        size(LONGEST_RECORD),
        grouped(offset)
    ))
    .hint("check --format; `files` and `fixed:N` need no line ends")
}

pub fn cut_short(text: &mut Scanner, record: u64, why: &str) -> Error {
    let place = text.place(record);
    Error::invalid(format!("{} is cut short: the record at {place} {why}", text.name)).hint(
        "if it is still being copied, wait and run the same command again; --format lines, with --header-lines N for any header, passes it on",
    )
}

/// The name of the read whose record starts at `start`, or `None` if the format's records are not reads.
pub fn name_at(text: &mut Scanner, format: Format, start: u64) -> Result<Option<Vec<u8>>> {
    if !format.has_reads() {
        return Ok(None);
    }
    let end = text.next_line(start, text.size.min(start + LONGEST_NAME))?;
    Ok(format.read_name(&text.bytes(start..end)?).filter(|name| !name.is_empty()).map(<[u8]>::to_vec))
}

/// The start of the record that ends at `end`, if it is found within `reach` bytes.
pub fn record_before(text: &mut Scanner, format: Format, end: u64, reach: u64) -> Result<Option<u64>> {
    let (limit, mut start) = (text.framing.header.max(end.saturating_sub(reach)), end);
    loop {
        start = text.previous_line(start, limit)?;
        if start == limit && (limit > text.framing.header || text.skipped.0 > 0) {
            return Ok(None);
        } else if start == limit || format.starts_record(text, start)? {
            break;
        }
    }
    // The search backwards stops only at a record that is unmistakable, and may have passed others. Walk forwards from
    // there to the last one.
    loop {
        match format.record_end(text, start)? {
            next if next >= end => return Ok(Some(start)),
            next => start = next,
        }
    }
}

/// Whether the record at `start` is a mate of the record before it.
pub fn follows_its_mate(text: &mut Scanner, format: Format, start: u64) -> Result<bool> {
    let Some(name) = name_at(text, format, start)? else { return Ok(false) };
    match record_before(text, format, start, LONGEST_MATE)? {
        Some(before) => Ok(name_at(text, format, before)? == Some(name)),
        None => Ok(false),
    }
}

/// The first place in `offset..limit` where the input may be cut, or else `limit`.
fn next_cut(text: &mut Scanner, format: Format, offset: u64, limit: u64) -> Result<u64> {
    if offset <= text.framing.header {
        return Ok(text.framing.header);
    }
    let mut start = format.next_start(text, offset, limit)?;
    while start < limit && follows_its_mate(text, format, start)? {
        start = format.next_start(text, start + 1, limit)?;
    }
    Ok(start)
}

/// The bytes of the records that start in `planned`. The range is empty if an earlier record, or group of mates,
/// reaches over all of `planned`.
pub fn records_in(text: &mut Scanner, format: Format, planned: Range<u64>) -> Result<Range<u64>> {
    let start = next_cut(text, format, planned.start, planned.end)?;
    if start == planned.end {
        return Ok(start..start);
    }
    let limit = text.size.min(planned.end.saturating_add(format.longest_record()));
    match next_cut(text, format, planned.end, limit)? {
        end if end == limit && limit < text.size => Err(too_long(&text.name, planned.end)),
        end => Ok(start..end),
    }
}
