//! Counts each distinct match of a pattern, and writes lines `count⇥match` by falling count. The first step counts, and
//! the second sorts.

use grep_matcher::{LineMatchKind, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use memchr::{memchr, memrchr};

use super::fields::{by_falling, count_and_text, number, split_last, write_count, write_line};
use crate::api::{Emitter, Job, MapReduce, Output, Record, Result, Setup, Values};

pub fn job() -> Job {
    Job::new("grep", "Count each distinct match of a regular expression", Count::new)
        .then(|_| Ok(Rank))
        .option("pattern", "In ripgrep's syntax; a match lies within a line", None)
}

struct Count(RegexMatcher);

impl Count {
    fn new(setup: &Setup) -> Result<Self> {
        let pattern: String = setup.option("pattern")?;
        let matcher = RegexMatcherBuilder::new().multi_line(true).crlf(true).build(&pattern);
        Ok(Self(matcher.map_err(|error| format!("--pattern {pattern}: {error}"))?))
    }

    /// An offset within the first line that may hold a match. Searching many lines at once for this is far quicker than
    /// trying each.
    fn candidate(&self, text: &[u8]) -> Result<Option<usize>> {
        // A pattern with \A or \z must see each line alone.
        if self.0.line_terminator().is_none() {
            return Ok(Some(0));
        }
        Ok(self
            .0
            .find_candidate_line(text)?
            .map(|(LineMatchKind::Confirmed(at) | LineMatchKind::Candidate(at))| at))
    }
}

impl MapReduce for Count {
    fn record(&self) -> Record {
        Record::Lines
    }

    fn map(&self, mut text: &[u8], out: &mut Emitter<'_>) -> Result {
        while let Some(at) = self.candidate(text)?.filter(|_| !text.is_empty()) {
            let start = memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1);
            let end = memchr(b'\n', &text[at..]).map_or(text.len(), |end| at + end);
            let line = text[start..end].strip_suffix(b"\r").unwrap_or(&text[start..end]);
            self.0.find_iter(line, |found| {
                if !found.is_empty() {
                    out.emit(&line[found], b"");
                }
                true
            })?;
            text = text.get(end + 1..).unwrap_or_default();
        }
        Ok(())
    }

    fn reduce(&self, found: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        write_count(found, values, out)
    }
}

struct Rank;

impl MapReduce for Rank {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let (found, count) = split_last(line, b'\t').ok_or("it has no count")?;
        out.emit(&by_falling(number(count).ok_or("it has no count")?, found), b"");
        Ok(())
    }

    fn reduce(&self, key: &[u8], _: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        let (count, found) = count_and_text(key)?;
        write!(out, "{count}\t");
        write_line(&[found], out);
        Ok(())
    }
}
