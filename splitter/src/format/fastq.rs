//! FASTQ: a name, a sequence, a `+` line, and as many quality letters as the sequence has bases.

use marla_common::text::BOM;
use marla_common::{Error, Result};

use super::{FileStart, Format, Framing, Rules};
use crate::boundary::{LONGEST_RECORD, cut_short, record_before, too_long};
use crate::scanner::Scanner;

pub struct Fastq;

/// The name that a read shares with its mate. That is the first word after `mark`, without the ending that tells the
/// mates apart: `/1`, or the `.1` that SRA puts after a spot's number.
pub fn shared_name(line: &[u8], mark: u8) -> Option<&[u8]> {
    let line = line.strip_prefix(BOM).unwrap_or(line).strip_prefix(&[mark])?;
    let word = line.split(u8::is_ascii_whitespace).next()?;
    let is_spot = |name: &[u8]| name.iter().rfind(|byte| !byte.is_ascii_digit()) == Some(&b'.');
    Some(match word {
        [name @ .., b'/', b'1'..=b'4'] => name,
        [name @ .., b'.', b'1'..=b'4'] if is_spot(name) => name,
        _ => word,
    })
}

/// Returns the start of the next line, and this line's length without the white space at its end.
fn measure(text: &mut Scanner, line: u64, limit: u64) -> Result<(u64, u64)> {
    let next = text.next_line(line, limit)?;
    let mut end = next;
    while end > line && text.byte(end - 1)?.is_some_and(|byte| byte.is_ascii_whitespace()) {
        end -= 1;
    }
    Ok((next, end - line))
}

fn skip_blanks(text: &mut Scanner, mut offset: u64) -> Result<u64> {
    while text.byte(offset)?.is_some_and(|byte| byte.is_ascii_whitespace()) {
        offset += 1;
    }
    Ok(offset)
}

impl Rules for Fastq {
    fn name(&self) -> &'static str {
        "fastq"
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["fastq", "fq"]
    }

    fn recognises(&self, start: &[u8]) -> bool {
        let lines: Vec<_> = start.split(|&byte| byte == b'\n').take(4).map(<[u8]>::trim_ascii_end).collect();
        matches!(lines[..], [[b'@', ..], bases @ [_, ..], [b'+', ..], quality]
            if bases.len() == quality.len() && bases.iter().all(|base| b"ACGTUNacgtun".contains(base)))
    }

    fn examine(&self, start: &FileStart<'_>) -> Result<Option<Framing>> {
        let Some(framing) = start.framing_with_header(|_| false) else { return Ok(None) };
        let records = &start.bytes[framing.header as usize..];
        match records.strip_prefix(BOM).unwrap_or(records).trim_ascii_start().first() {
            None | Some(b'@') => Ok(Some(framing)),
            _ => Err(Error::invalid(format!("{} is not FASTQ: it does not start with @", start.name))
                .hint("say what it is with --format")),
        }
    }

    /// A quality line may start with `@` too, but two lines after that comes a sequence, never a `+`.
    fn starts_record(&self, text: &mut Scanner, line: u64) -> Result<bool> {
        if text.byte(line)? != Some(b'@') {
            return Ok(false);
        }
        let (mut lines, limit) = ([line; 5], text.size.min(line + LONGEST_RECORD));
        for place in 1..5 {
            lines[place] = text.next_line(lines[place - 1], limit)?;
        }
        // In a record that is wrapped over more than four lines, a quality line could pass the tests for `@` and `+`.
        // Comparing the lengths and looking for the next record's `@` rules that out.
        let is_last = skip_blanks(text, lines[4])? == text.size;
        let is_whole =
            is_last || lines[2] - lines[1] == lines[4] - lines[3] && text.byte(lines[4])? == Some(b'@');
        Ok(is_whole && text.byte(lines[2])? == Some(b'+') && text.byte(lines[1])? != Some(b'@'))
    }

    /// The sequence and its quality may each be wrapped over several lines.
    fn record_end(&self, text: &mut Scanner, start: u64) -> Result<u64> {
        let (limit, name) = (text.size.min(start + LONGEST_RECORD), skip_blanks(text, start)?);
        let (mut line, mut bases, mut qualities) = (text.next_line(name, limit)?, 0, 0);
        while line < limit && text.byte(line)? != Some(b'+') {
            let (next, letters) = measure(text, line, limit)?;
            (line, bases) = (next, bases + letters);
        }
        let has_plus = line < limit;
        line = text.next_line(line, limit)?;
        while line < limit && qualities < bases {
            let (next, letters) = measure(text, line, limit)?;
            (line, qualities) = (next, qualities + letters);
        }
        if line == limit && limit < text.size {
            Err(too_long(&text.name, start))
        } else if !has_plus {
            Err(cut_short(text, name, "has no + line"))
        } else if qualities != bases {
            Err(cut_short(text, name, &format!("has {bases} bases, but not as many quality letters")))
        } else {
            skip_blanks(text, line)
        }
    }

    fn has_reads(&self) -> bool {
        true
    }

    fn read_name<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        shared_name(line, b'@')
    }

    fn check_end(&self, text: &mut Scanner) -> Result<()> {
        match text.trimmed_size()? {
            end if end <= text.framing.header => Ok(()),
            end => record_before(text, Format::FASTQ, end, LONGEST_RECORD).map(drop),
        }
    }
}
