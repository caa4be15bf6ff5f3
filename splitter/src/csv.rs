//! Cutting CSV. Whether a line end is quoted depends on all that came before, so this takes one pass.

use marla_common::Result;
use marla_common::text::BOM;

use crate::boundary::{LONGEST_RECORD, too_long};

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    Quoted,
    /// Just after a quote that closes the field, unless another follows it.
    Closed,
}

pub struct CsvCutter {
    chunk_size: u64,
    /// The delimiter and the line end, from the start of the file.
    dialect: Option<(u8, u8)>,
    place: Place,
    /// Whether a quote here would open a field: elsewhere it is an ordinary character, as in `5" disk`.
    at_field_start: bool,
    offset: u64,
    record_start: u64,
    /// Whether only blank lines have come so far.
    is_blank: bool,
    /// The end of the header, then the end of each chunk.
    cuts: Vec<u64>,
}

fn sniff(start: &[u8]) -> (u8, u8) {
    let outside: Vec<u8> = start.split(|&byte| byte == b'"').step_by(2).flatten().copied().collect();
    let line_end = if outside.contains(&b'\r') && !outside.contains(&b'\n') { b'\r' } else { b'\n' };
    let commonest = |line: &[u8]| {
        let counts = [b'|', b'\t', b';', b',']
            .map(|delimiter| (line.iter().filter(|&&byte| byte == delimiter).count(), delimiter));
        counts
            .into_iter()
            .filter(|&(count, _)| count > 0)
            .max_by_key(|&(count, _)| count)
            .map(|(_, delimiter)| delimiter)
    };
    (outside.split(|&byte| byte == line_end).find_map(commonest).unwrap_or(b','), line_end)
}

impl CsvCutter {
    pub fn new(chunk_size: u64, has_header: bool) -> Self {
        let cuts = if has_header { Vec::new() } else { vec![0] };
        Self {
            chunk_size,
            dialect: None,
            place: Place::Outside,
            at_field_start: true,
            offset: 0,
            record_start: 0,
            is_blank: true,
            cuts,
        }
    }

    /// The first call gets enough of the file to tell its dialect by.
    pub fn scan(&mut self, mut bytes: &[u8], name: &str) -> Result<()> {
        if let Some(rest) = bytes.strip_prefix(BOM).filter(|_| self.offset == 0) {
            (bytes, self.offset) = (rest, BOM.len() as u64);
        }
        let (delimiter, line_end) = *self.dialect.get_or_insert_with(|| sniff(bytes));
        let mut passed = 0;
        for at in memchr::memchr2_iter(b'"', line_end, bytes) {
            self.pass(&bytes[passed..at], delimiter);
            passed = at + 1;
            self.place = match (self.place, bytes[at]) {
                (Place::Quoted, b'"') => Place::Closed,
                (Place::Quoted, _) | (Place::Closed, b'"') => Place::Quoted,
                (_, b'"') if self.at_field_start => Place::Quoted,
                _ => Place::Outside,
            };
            self.is_blank &= bytes[at] != b'"';
            self.at_field_start = self.place == Place::Outside && bytes[at] == line_end;
            if self.at_field_start {
                self.end_record(self.offset + passed as u64);
            }
        }
        self.pass(&bytes[passed..], delimiter);
        self.offset += bytes.len() as u64;
        if self.offset - self.record_start > LONGEST_RECORD {
            return Err(too_long(name, self.record_start).hint("look there for a quote that is never closed"));
        }
        Ok(())
    }

    /// Bytes that are neither quotes nor line ends.
    fn pass(&mut self, bytes: &[u8], delimiter: u8) {
        if self.place != Place::Quoted && !bytes.is_empty() {
            self.place = Place::Outside;
            self.is_blank = self.is_blank && bytes.trim_ascii().is_empty();
            self.at_field_start = bytes
                .iter()
                .rfind(|&&byte| byte != b' ')
                .map_or(self.at_field_start, |&last| last == delimiter);
        }
    }

    fn end_record(&mut self, end: u64) {
        self.record_start = end;
        if self.cuts.last().map_or(!self.is_blank, |last| end - last >= self.chunk_size) {
            self.cuts.push(end);
        }
    }

    /// A file with a header alone still has one chunk.
    pub fn finish(mut self) -> Vec<u64> {
        while self.cuts.len() < 2 || self.cuts.last() != Some(&self.offset) {
            self.cuts.push(self.offset);
        }
        self.cuts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_found_however_the_bytes_arrive() {
        let dialects: [&[&str]; 4] = [
            &["\u{feff}\"a\nb\",c\r\n", "5\" disk,\"x\"\"\n\"\r\n", "a;\"b, \"y\n\"\r\n", "\"\",last"],
            &["\n\na;b\n", "1,\"5;\"x\ny\"\n", "\n", "2;3\n"],
            &["a\tb\r", "\"x\ry\"\t1\r", "2\t3\r"],
            &["a,b\n", "\"never closed\n1,2\n"],
        ];
        for records in dialects {
            let text = records.concat().into_bytes();
            let ends: Vec<_> =
                (1..=records.len()).map(|count| records[..count].concat().len() as u64).collect();
            for step in 1..text.len() {
                let mut cutter = CsvCutter::new(1, true);
                let (first, rest) = text.split_at(records[0].len());
                [first].into_iter().chain(rest.chunks(step)).for_each(|part| cutter.scan(part, "f").unwrap());
                assert_eq!(cutter.finish(), ends, "{records:?} in steps of {step}");
            }
        }
    }
}
