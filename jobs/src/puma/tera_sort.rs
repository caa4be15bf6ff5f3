//! 100-byte records, sorted by their first 10 bytes. The shuffle does all the work, and its sampled ranges keep the order.

use crate::api::{Emitter, Job, MapReduce, Output, Record, Result, Values};
use crate::pipeline::SortedRecords;

pub const RECORDS: SortedRecords = SortedRecords { size: 100, key_size: 10 };

pub fn job() -> Job {
    Job::new("tera-sort", "Sort 100-byte records by their first 10 bytes", |_| Ok(TeraSort))
}

struct TeraSort;

impl MapReduce for TeraSort {
    fn record(&self) -> Record {
        Record::Fixed(RECORDS.size)
    }

    fn map(&self, record: &[u8], out: &mut Emitter<'_>) -> Result {
        let (key, rest) = record.split_at(RECORDS.key_size);
        out.emit(key, rest);
        Ok(())
    }

    fn reduce(&self, key: &[u8], rests: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        while let Some(rest) = rests.next() {
            out.write(key);
            out.write(rest);
        }
        Ok(())
    }
}
