//! Each file is one record, whatever it holds.

use marla_common::Result;

use super::{FileStart, Framing, Rules};

pub struct Files;

impl Rules for Files {
    fn name(&self) -> &'static str {
        "files"
    }

    fn is_text(&self) -> bool {
        false
    }

    fn examine(&self, _: &FileStart<'_>) -> Result<Option<Framing>> {
        Ok(Some(Framing { line_end: None, ..Framing::default() }))
    }
}
