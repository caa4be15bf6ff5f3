//! Counts each sequence of three words within a line, for each file, and writes lines `w1|w2|w3|document⇥count`.

use marla_common::text::OsText;

use super::fields::{document, write_count};
use super::words::for_each_word;
use crate::api::{Emitter, Job, MapReduce, Output, Record, Result, Values};

pub fn job() -> Job {
    Job::new("sequence-count", "Count each three words in a row, in each file", |setup| {
        Ok(SequenceCount(setup.document_root.clone()))
    })
    .naming_documents()
}

/// The field is the `root` that `document` takes.
struct SequenceCount(Option<OsText>);

impl MapReduce for SequenceCount {
    fn record(&self) -> Record {
        Record::Lines
    }

    fn map(&self, text: &[u8], out: &mut Emitter<'_>) -> Result {
        let (document, mut key) = (document(out.input(), self.0.as_ref())?, Vec::new());
        if document.contains(&b'|') {
            return Err("a | in a document's name would pass for one between words; rename the file".into());
        }
        for line in text.split(|&byte| byte == b'\n') {
            let mut earlier: [Option<&[u8]>; 2] = [None; 2];
            for_each_word(line, |third| {
                if let [Some(first), Some(second)] = earlier {
                    key.clear();
                    for part in [first, b"|", second, b"|", third, b"|", document] {
                        key.extend_from_slice(part);
                    }
                    out.emit(&key, b"");
                }
                earlier = [earlier[1], Some(third)];
            });
        }
        Ok(())
    }

    fn reduce(&self, sequence: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        write_count(sequence, values, out)
    }
}
