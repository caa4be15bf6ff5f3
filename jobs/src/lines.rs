//! Lines out of bytes that arrive in any portions.

use marla_common::text::size;
use marla_common::{Error, Result};
use marla_splitter::LONGEST_RECORD;

#[derive(Default)]
pub struct Lines {
    /// Whether a lone CR, and CRLF, end a line too, as in Hadoop.
    ends_at_cr: bool,
    partial: Vec<u8>,
    after_cr: bool,
}

impl Lines {
    pub fn as_in_hadoop() -> Self {
        Self { ends_at_cr: true, ..Self::default() }
    }

    /// Visits each line that these bytes complete, without its end.
    #[inline]
    pub fn feed(&mut self, bytes: &[u8], mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', if self.ends_at_cr { b'\r' } else { b'\n' }, bytes) {
            let is_rest_of_crlf =
                self.after_cr && end == start && self.partial.is_empty() && bytes[end] == b'\n';
            if !self.partial.is_empty() {
                self.partial.extend_from_slice(&bytes[start..end]);
                visit(&std::mem::take(&mut self.partial))?;
            } else if !is_rest_of_crlf {
                visit(&bytes[start..end])?;
            }
            (start, self.after_cr) = (end + 1, bytes[end] == b'\r');
        }
        self.partial.extend_from_slice(&bytes[start..]);
        if self.partial.len() as u64 > LONGEST_RECORD {
            return Err(Error::failed(format!("a line is longer than {}", size(LONGEST_RECORD)))
                .hint("each record must end with a newline"));
        }
        Ok(())
    }

    /// Visits a last line that has no end.
    pub fn finish(&mut self, visit: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        if self.partial.is_empty() { Ok(()) } else { visit(&std::mem::take(&mut self.partial)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_do_not_depend_on_how_the_bytes_arrive() {
        let text = b"a\r\nb\r\r\n\nc\rd\ne";
        for step in 1..=text.len() {
            for (mut lines, expected) in
                [(Lines::default(), "a\r|b\r\r||c\rd|e|"), (Lines::as_in_hadoop(), "a|b|||c|d|e|")]
            {
                let mut seen = Vec::new();
                let mut visit = |line: &[u8]| {
                    seen.extend([line, b"|"].concat());
                    Ok(())
                };
                text.chunks(step).for_each(|part| lines.feed(part, &mut visit).unwrap());
                lines.finish(visit).unwrap();
                assert_eq!(seen, expected.as_bytes(), "in steps of {step}");
            }
        }
    }
}
