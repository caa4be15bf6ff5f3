//! `word⇥document` for each distinct pair.

use super::fields::{document, write_line};
use super::words::for_each_word;
use crate::api::{Emitter, Job, MapReduce, Output, Record, Result, Values};

pub fn job() -> Job {
    Job::new("inverted-index", "List the files that hold each word", |_| Ok(InvertedIndex))
}

pub struct InvertedIndex;

impl MapReduce for InvertedIndex {
    fn record(&self) -> Record {
        Record::Lines
    }

    fn map(&self, text: &[u8], out: &mut Emitter<'_>) -> Result {
        let document = document(out.input())?;
        for_each_word(text, |word| out.emit(word, document));
        Ok(())
    }

    fn reduce(&self, word: &[u8], documents: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        while let Some((document, _)) = documents.next_distinct() {
            write_line(&[word, b"\t", document], out);
        }
        Ok(())
    }
}
