//! How records are stored: the two lengths, then the key and the value. A block holds whole records.

use std::ops::Range;

use marla_common::Result;
use marla_storage::piece::PieceWriter;

/// The size of a block. A merge holds one block of each run in memory, so this decides how many runs fit in its budget.
pub const BLOCK: usize = 64 << 10;

/// The order of records with equal keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
    /// In their order of arrival. Each record is stored separately, so its count of repeats is 1.
    InOrder,
    /// Bytewise by value. Identical records may be stored once, with a count of repeats.
    ByValue,
}

/// Sorted records, one at a time.
pub trait Records {
    /// The key and the value; `None` after the last.
    fn current(&self) -> Option<(&[u8], &[u8])>;
    fn advance(&mut self) -> Result<()>;
}

/// Where the blocks of sorted runs go.
pub trait Sink {
    fn block(&mut self, partition: u32, run: u32, bytes: &[u8]) -> Result<()>;
}

impl Sink for PieceWriter<'_> {
    fn block(&mut self, partition: u32, run: u32, bytes: &[u8]) -> Result<()> {
        PieceWriter::block(self, partition, run, bytes)
    }
}

#[inline]
fn encode_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Appends a record. The key's length is shifted left by one, and its lowest bit says whether a count of repeats
/// follows the two lengths.
#[inline]
pub fn encode(bytes: &mut Vec<u8>, key: &[u8], value: &[u8], repeats: u64) {
    encode_number(bytes, (key.len() as u64) << 1 | u64::from(repeats > 1));
    encode_number(bytes, value.len() as u64);
    if repeats > 1 {
        encode_number(bytes, repeats);
    }
    bytes.extend_from_slice(key);
    bytes.extend_from_slice(value);
}

/// For the record at `at`: where its key and value lie, and its count of repeats. It checks no bounds of its own,
/// because the bytes were either written by this process or have passed their checksum.
#[inline]
pub fn decode(bytes: &[u8], mut at: usize) -> (Range<usize>, Range<usize>, u64) {
    let mut number = || {
        let (mut number, mut shift) = (0, 0);
        loop {
            number |= u64::from(bytes[at] & 0x7f) << shift;
            (at, shift) = (at + 1, shift + 7);
            if bytes[at - 1] < 0x80 {
                return number;
            }
        }
    };
    let (first, value) = (number(), number() as usize);
    let (key, repeats) = ((first >> 1) as usize, if first & 1 == 1 { number() } else { 1 });
    (at..at + key, at + key..at + key + value, repeats)
}

/// Packs the seven bytes of the key from `depth` on into a number, which is one digit of a radix sort.
///
/// The lowest byte says how many bytes there were, or is 8 if the key goes on. Digits therefore sort as their keys do.
/// If two digits are equal and their lowest byte is under 8, the keys are equal from `depth` to their ends.
#[inline]
pub fn digit(key: &[u8], depth: usize) -> u64 {
    let rest = &key[depth..];
    match rest.first_chunk::<8>() {
        Some(word) => u64::from_be_bytes(*word) & !0xff | 8,
        None => (0..)
            .zip(rest)
            .fold(rest.len() as u64, |digit, (place, &byte)| digit | u64::from(byte) << (56 - 8 * place)),
    }
}

/// Whether the key has more bytes after those in this digit.
pub fn continues(digit: u64) -> bool {
    digit & 0xff == 8
}

/// Writes one run for each partition, from records that come in order of partition and key.
pub struct RunWriter<'a> {
    sink: &'a mut dyn Sink,
    run: u32,
    partition: u32,
    block: Vec<u8>,
}

impl<'a> RunWriter<'a> {
    pub fn new(sink: &'a mut dyn Sink, run: u32) -> Self {
        Self { sink, run, partition: 0, block: Vec::with_capacity(BLOCK) }
    }

    #[inline]
    pub fn push(&mut self, partition: u32, key: &[u8], value: &[u8], repeats: u64) -> Result<()> {
        if partition != self.partition || self.block.len() + key.len() + value.len() + 4 > BLOCK {
            self.flush()?;
            self.partition = partition;
        }
        encode(&mut self.block, key, value, repeats);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.block.is_empty() {
            self.sink.block(self.partition, self.run, &self.block)?;
            self.block.clear();
        }
        Ok(())
    }
}
