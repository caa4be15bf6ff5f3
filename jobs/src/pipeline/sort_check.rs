//! `--verify` for a sort: the output is in order, and holds the input's records. It shares no code with the shuffle
//! but the choice of partition, which it checks too.

use std::io::{BufRead, BufReader, Read};

use bytemuck::{Pod, Zeroable};
use marla_common::text::grouped;
use marla_common::{Error, ErrorKind, IoContext, Result};
use marla_shuffle::Ranges;
use serde::{Deserialize, Serialize};

/// Records of one size, sorted bytewise and partitioned by their first `key_size` bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SortedRecords {
    pub size: usize,
    pub key_size: usize,
}

/// How many records, and the sum of their CRC-32s, which is valsort's checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Sum {
    count: u64,
    checksum: u64,
}

impl Sum {
    pub fn add(&mut self, other: Self) {
        (self.count, self.checksum) = (self.count + other.count, self.checksum.wrapping_add(other.checksum));
    }

    fn of(record: &[u8]) -> Self {
        Self { count: 1, checksum: crc32fast::hash(record).into() }
    }
}

fn wrong(what: impl Into<String>) -> Error {
    Error::new(ErrorKind::Wrong, what)
}

impl SortedRecords {
    fn for_each(self, bytes: impl Read, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (mut bytes, mut record) = (BufReader::with_capacity(256 << 10, bytes), vec![0; self.size]);
        while !bytes.fill_buf().doing("read", "the records")?.is_empty() {
            match bytes.read_exact(&mut record) {
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                    return Err(wrong("it ends inside a record"));
                }
                read => read.doing("read", "the records").and_then(|()| visit(&record))?,
            }
        }
        Ok(())
    }

    /// By partition, up to the last that has a record.
    pub fn sums(self, input: impl Read, ranges: &Ranges) -> Result<Vec<Sum>> {
        let mut sums = Vec::new();
        self.for_each(input, |record| {
            let partition = ranges.partition(&record[..self.key_size]) as usize;
            sums.resize(sums.len().max(partition + 1), Sum::default());
            sums[partition].add(Sum::of(record));
            Ok(())
        })?;
        Ok(sums)
    }

    pub fn check(self, output: impl Read, [first, end]: [Option<&[u8]>; 2], expected: Sum) -> Result<()> {
        let (mut sum, mut last) = (Sum::default(), first.unwrap_or_default().to_vec());
        self.for_each(output, |record| {
            if *record < last[..] || end.is_some_and(|end| record[..self.key_size] >= *end) {
                return Err(wrong(format!("its record {} is out of order", grouped(sum.count + 1))));
            }
            sum.add(Sum::of(record));
            record.clone_into(&mut last);
            Ok(())
        })?;
        if sum == expected { Ok(()) } else { Err(wrong("its records' checksum is not the input's")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_inputs_records_in_order_and_in_their_range_pass() {
        let records = SortedRecords { size: 3, key_size: 2 };
        let sum = records.sums(&b"ddxbbxbbacca"[..], &Ranges::new(Vec::new())).unwrap()[0];
        let verdict = |output: &str, first: &str, end: &str| {
            let bounds = [first, end].map(|key| Some(key.as_bytes()));
            records.check(output.as_bytes(), bounds, sum).map_err(|error| error.kind)
        };
        assert_eq!(verdict("bbabbxccaddx", "bb", "de"), Ok(()));
        for output in ["bbxbbaccaddx", "bbabbxddx", "bbabbxccaccaddx", "bbabbxccbddx", "bbabbxccaddxd", ""] {
            assert_eq!(verdict(output, "bb", "de"), Err(ErrorKind::Wrong), "{output}");
        }
        assert_eq!(verdict("bbabbxccaddx", "bc", "de"), Err(ErrorKind::Wrong));
        assert_eq!(verdict("bbabbxccaddx", "bb", "dd"), Err(ErrorKind::Wrong));
    }
}
