//! Facts about the header and first records of an input.
//!
//! They show whether a job of format version 1 cut that input wrongly. No other job needs them, so they are no part of
//! the survey, and the start of the file is read again for them.

use marla_common::Result;
use marla_common::text::BOM;
use marla_storage::input::InputFile;

use crate::boundary::follows_its_mate;
use crate::scanner::Scanner;
use crate::survey::{Reading, Survey, first_record_end};

pub struct FirstRecords {
    /// Whether the file starts with a UTF-8 byte order mark.
    pub has_bom: bool,
    pub header_lines: usize,
    pub first_record_lines: usize,
    /// Whether the first two records are reads with the same name.
    pub has_mates: bool,
}

impl FirstRecords {
    pub fn of(file: &InputFile, reading: &Reading) -> Result<Self> {
        let (Survey { format, framing, .. }, start) = Survey::with_start(file, reading)?;
        let text = &mut Scanner::new(start.clone(), "", &framing);
        let second = first_record_end(text, format);
        let lines_in =
            |from: u64, to: u64| memchr::memchr_iter(b'\n', &start[from as usize..to as usize]).count();
        Ok(Self {
            has_bom: start.starts_with(BOM),
            header_lines: lines_in(0, framing.header),
            first_record_lines: lines_in(framing.header, second.unwrap_or(text.size)),
            has_mates: second.is_some_and(|second| follows_its_mate(text, format, second).unwrap_or(false)),
        })
    }
}
