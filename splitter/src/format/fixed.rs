//! Binary records of one size.

use marla_common::text::grouped;
use marla_common::{Error, Result};

use super::{FileStart, Framing, Rules};
use crate::scanner::Scanner;

pub struct Fixed;

impl Rules for Fixed {
    fn name(&self) -> &'static str {
        "fixed"
    }

    fn is_text(&self) -> bool {
        false
    }

    fn examine(&self, start: &FileStart<'_>) -> Result<Option<Framing>> {
        Ok(Some(Framing { line_end: None, record_size: start.format.record_size, ..Framing::default() }))
    }

    fn check_end(&self, text: &mut Scanner) -> Result<()> {
        let record = text.framing.record_size.unwrap_or(1);
        if text.size.is_multiple_of(record) {
            return Ok(());
        }
        let (name, size) = (&text.name, grouped(text.size));
        Err(Error::invalid(format!("{name} ends inside a record: its {size} bytes are no multiple of {record}"))
            .hint("check that the file is complete, and that its records have that size (stream's --format fixed:N)"))
    }
}
