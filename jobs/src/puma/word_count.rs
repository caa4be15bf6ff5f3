//! Counts each word, and writes lines `word⇥count`.

use super::fields::write_count;
use super::words::for_each_word;
use crate::api::{Emitter, Job, MapReduce, Output, Record, Result, Values};

pub fn job() -> Job {
    Job::new("word-count", "Count each word", |_| Ok(WordCount))
}

struct WordCount;

impl MapReduce for WordCount {
    fn record(&self) -> Record {
        Record::Lines
    }

    fn map(&self, text: &[u8], out: &mut Emitter<'_>) -> Result {
        for_each_word(text, |word| out.emit(word, b""));
        Ok(())
    }

    fn reduce(&self, word: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        write_count(word, values, out)
    }
}
