//! Lists the files in which each word occurs, with one line `word⇥document` for each distinct pair.

use marla_common::text::OsText;

use super::fields::{document, write_line};
use super::words::for_each_word;
use crate::api::{Emitter, Job, MapReduce, Output, Record, Result, Values};

pub fn job() -> Job {
    Job::new("inverted-index", "List the files that hold each word", |setup| {
        Ok(InvertedIndex(setup.document_root.clone()))
    })
    .naming_documents()
}

/// The field is the `root` that `document` takes.
pub struct InvertedIndex(pub Option<OsText>);

impl MapReduce for InvertedIndex {
    fn record(&self) -> Record {
        Record::Lines
    }

    fn map(&self, text: &[u8], out: &mut Emitter<'_>) -> Result {
        let document = document(out.input(), self.0.as_ref())?;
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
