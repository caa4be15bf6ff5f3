//! Ranks the files for each sequence of words. It reads the output of sequence-count, and writes lines
//! `words⇥count|document`, by falling count within each sequence.

use super::fields::{by_falling, content, count_and_text, number, split_last, write_line};
use crate::api::{Emitter, Job, MapReduce, Output, Result, Values};

const FORM: &str = "a line must be words|document, a tab and a count, as sequence-count writes it";

pub fn job() -> Job {
    Job::new("ranked-inverted-index", "Rank the files for each of sequence-count's sequences", |_| Ok(Ranked))
}

struct Ranked;

impl MapReduce for Ranked {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let Some(line) = content(line)? else { return Ok(()) };
        let (sequence, count) = split_last(line, b'\t').ok_or(FORM)?;
        let ((words, document), count) = split_last(sequence, b'|').zip(number(count)).ok_or(FORM)?;
        out.emit(words, &by_falling(count, document));
        Ok(())
    }

    fn reduce(&self, words: &[u8], documents: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        while let Some((count, document)) = documents.next().map(count_and_text).transpose()? {
            out.write(words);
            write!(out, "\t{count}|");
            write_line(&[document], out);
        }
        Ok(())
    }
}
