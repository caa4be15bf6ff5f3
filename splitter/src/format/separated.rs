//! Records that end in a delimiter: the user's own, or that of SDF or GenBank.

use marla_common::{Error, Result};
use memchr::memmem;

use super::{FileStart, Format, Framing, Rules};
use crate::boundary::cut_short;
use crate::scanner::Scanner;

pub struct Separated {
    name: &'static str,
    extensions: &'static [&'static str],
    /// The line that ends each record. If `None`, the user gives the delimiter.
    last_line: Option<&'static str>,
    /// The texts that a complete file may end with. A file that ends otherwise has been cut short.
    endings: &'static [&'static str],
}

pub const DELIMITED: Separated =
    Separated { name: "delimited", extensions: &[], last_line: None, endings: &[""] };
pub const SDF: Separated =
    Separated { name: "sdf", extensions: &["sdf"], last_line: Some("$$$$"), endings: &["$$$$", "M  END"] };
pub const GENBANK: Separated = Separated {
    name: "genbank",
    extensions: &["gb", "gbk", "gbff", "embl"],
    last_line: Some("//"),
    endings: &["//"],
};

/// The user may have taken `--delimiter` for the separator of a table's fields, as `cut` and `sort` would.
fn refuse_field_separator(start: &FileStart<'_>, delimiter: &[u8]) -> Result<()> {
    let is_table =
        Format::of_name(start.name.as_ref()).is_some_and(|format| ["csv", "tsv"].contains(&format.name()));
    if is_table && !start.reading.is_for_hadoop && matches!(delimiter, b"," | b";" | b"|" | b"\t") {
        return Err(Error::invalid(format!(
            "--delimiter says what ends a record, and would cut the rows of {}",
            start.name
        ))
        .hint("leave it out; marla finds the separator of a table's fields by itself"));
    }
    Ok(())
}

impl Rules for Separated {
    fn name(&self) -> &'static str {
        self.name
    }

    fn extensions(&self) -> &'static [&'static str] {
        self.extensions
    }

    fn examine(&self, start: &FileStart<'_>) -> Result<Option<Framing>> {
        let line_end = if memmem::find(start.bytes, b"\r\n").is_some() { "\r\n" } else { "\n" };
        let (separator, line_end) = match self.last_line {
            Some(line) => (format!("\n{line}{line_end}").into_bytes(), Some(b'\n')),
            None => (start.reading.delimiter.clone(), None),
        };
        refuse_field_separator(start, &separator)?;
        Ok(start.framing_with_header(|_| false).map(|framing| Framing { separator, line_end, ..framing }))
    }

    /// In `a\n\n\nb`, only reading from the start tells which two of the three line ends are the delimiter `\n\n`.
    fn needs_index(&self, Framing { separator, .. }: &Framing) -> bool {
        self.last_line.is_none()
            && (1..separator.len()).any(|length| separator.ends_with(&separator[..length]))
    }

    fn next_start(&self, text: &mut Scanner, offset: u64, limit: u64) -> Result<u64> {
        let from = offset.saturating_sub(text.framing.separator.len() as u64).max(text.framing.header);
        after_delimiter(text, from, limit)
    }

    /// A search that started before `start` could find a match that overlaps the previous record's delimiter.
    fn find_record_end(&self, text: &mut Scanner, start: u64, limit: u64) -> Result<u64> {
        after_delimiter(text, start, limit)
    }

    fn may_hide_a_bad_end(&self, _: &mut Scanner) -> Result<bool> {
        Ok(false)
    }

    fn check_end(&self, text: &mut Scanner) -> Result<()> {
        let end = text.trimmed_size()?;
        let tail = text.bytes(end.saturating_sub(16)..end)?;
        if end == 0 || self.endings.iter().any(|ending| tail.ends_with(ending.as_bytes())) {
            return Ok(());
        }
        let last = text.previous_line(end, 0)?;
        Err(cut_short(text, last, &format!("does not end with a line of {}", self.endings[0])))
    }
}

/// The end of the first delimiter that starts at `from` or later, or else `limit`.
fn after_delimiter(text: &mut Scanner, mut from: u64, limit: u64) -> Result<u64> {
    let separator = text.framing.separator.clone();
    let length = separator.len() as u64;
    while from < limit {
        let bytes = text.at(from)?;
        let end = from + bytes.len() as u64;
        if let Some(found) = memmem::find(bytes, &separator) {
            return Ok(limit.min(from + found as u64 + length));
        }
        // A delimiter may straddle the end of the window.
        let seam = from.max(end.saturating_sub(length));
        if let Some(found) = memmem::find(&text.bytes(seam..end + length)?, &separator) {
            return Ok(limit.min(seam + found as u64 + length));
        }
        from = end;
    }
    Ok(limit)
}
