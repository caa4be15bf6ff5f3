//! Lists each file's frequent words, as lines `document⇥word:count` by falling count. The first step counts, and the
//! second sorts.

use super::fields::{by_falling, count_and_text, number, split_last};
use super::inverted_index::InvertedIndex;
use crate::api::{Emitter, Job, MapReduce, Output, Record, Result, Values};

pub fn job() -> Job {
    Job::new("term-vector", "List each file's most frequent words", |setup| {
        Ok(Count { cutoff: setup.option("cutoff")?, index: InvertedIndex(setup.document_root.clone()) })
    })
    .naming_documents()
    .then(|_| Ok(Rank))
    .option("cutoff", "Leave out words that a file has fewer times than this", Some("10"))
}

struct Count {
    cutoff: u64,
    index: InvertedIndex,
}

impl MapReduce for Count {
    fn record(&self) -> Record {
        self.index.record()
    }

    fn map(&self, text: &[u8], out: &mut Emitter<'_>) -> Result {
        self.index.map(text, out)
    }

    fn reduce(&self, word: &[u8], documents: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        while let Some((document, count)) = documents.next_distinct() {
            if count >= self.cutoff {
                [document, b"\t", word].iter().for_each(|part| out.write(part));
                writeln!(out, "\t{count}");
            }
        }
        Ok(())
    }
}

struct Rank;

impl MapReduce for Rank {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let (pair, count) = split_last(line, b'\t').ok_or("it has no count")?;
        let ((document, word), count) = split_last(pair, b'\t').zip(number(count)).ok_or("it has no word")?;
        out.emit(document, &by_falling(count, word));
        Ok(())
    }

    fn reduce(&self, document: &[u8], words: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        while let Some((count, word)) = words.next().map(count_and_text).transpose()? {
            [document, b"\t", word].iter().for_each(|part| out.write(part));
            writeln!(out, ":{count}");
        }
        Ok(())
    }
}
