//! `--paired`: two files whose records belong together one by one.

use std::io::{self, Cursor, Read};
use std::ops::Range;

use marla_common::text::{counted, grouped};
use marla_common::{Error, Result};
use marla_storage::input::InputFile;

use crate::boundary::name_at;
use crate::format::Format;
use crate::scanner::Scanner;
use crate::survey::Survey;

const ORDER: &str = "give the two files of each pair side by side: A_R1.fq A_R2.fq B_R1.fq B_R2.fq";

pub fn check_inputs(inputs: &[InputFile], surveys: &[Survey]) -> Result<()> {
    if !surveys.len().is_multiple_of(2) {
        let count = counted(surveys.len() as u64, "file");
        return Err(
            Error::invalid(format!("--paired needs an even number of inputs, not {count}")).hint(ORDER)
        );
    }
    for (files, pair) in inputs.chunks(2).zip(surveys.chunks(2)) {
        if pair[0].format != pair[1].format || !pair[0].format.is_text() {
            let [first, second] =
                [0, 1].map(|side| format!("{} ({})", files[side].path, pair[side].format.name()));
            return Err(Error::invalid(format!(
                "--paired needs text of one format, not {first} and {second}"
            ))
            .hint(ORDER));
        }
    }
    Ok(())
}

pub fn unequal_counts([first, second]: [(&InputFile, u64); 2]) -> Error {
    let records = counted(first.1, "record");
    Error::invalid(format!(
        "--paired: {} has {records}, but {} has {}",
        first.0.path,
        second.0.path,
        grouped(second.1)
    ))
    .hint(format!(
        "both must hold the same reads in the same order; check that they are complete, and {ORDER}"
    ))
}

/// Whether two read names belong to one pair. They must be equal, or differ in a single letter that numbers the mates,
/// such as 1 and 2, or F and R.
fn are_mates(first: &[u8], second: &[u8]) -> bool {
    let mut differences = first.iter().zip(second).filter(|(a, b)| a != b);
    let says_which =
        |pair: (&u8, &u8)| matches!(pair, (b'1', b'2' | b'3') | (b'2', b'1') | (b'F', b'R') | (b'f', b'r'));
    first.len() == second.len() && differences.next().is_none_or(says_which) && differences.next().is_none()
}

/// A chunk of a pair of files. It has the first file's header, and then records from the two files in turn.
pub struct Interleaved {
    format: Format,
    sides: [(Scanner, Range<u64>); 2],
    ready: Cursor<Vec<u8>>,
}

impl Interleaved {
    pub fn new(format: Format, mut sides: [(Scanner, Range<u64>); 2]) -> Result<Self> {
        let first = &mut sides[0].0;
        let header = first.bytes(0..first.framing.header)?;
        Ok(Self { format, sides, ready: Cursor::new(header) })
    }

    fn add_pair(&mut self, to: &mut Vec<u8>) -> Result<()> {
        let [(first, first_range), (second, second_range)] = &mut self.sides;
        let names = name_at(first, self.format, first_range.start)?.zip(name_at(
            second,
            self.format,
            second_range.start,
        )?);
        if let Some((name, other)) = names.filter(|(name, other)| !are_mates(name, other)) {
            let [name, other] = [name, other].map(|name| String::from_utf8_lossy(&name).into_owned());
            let place = first.place(first_range.start);
            return Err(Error::invalid(format!(
                "--paired: {} has the read {name} at {place}, where {} has {other}",
                first.name, second.name
            ))
            .hint(format!("both must hold the same reads in the same order; {ORDER}")));
        }
        for (text, range) in &mut self.sides {
            let end = self.format.record_end(text, range.start)?;
            let start = to.len();
            text.append(range.start..end, to)?;
            // Drop blank lines after a read, since they would come between the mates. A FASTQ read with no bases has
            // two blank lines of its own, which stay.
            while self.format.has_reads()
                && let Some(blank) =
                    [&b"\n\n"[..], b"\n\r\n"].into_iter().find(|blank| to[start..].ends_with(blank))
                && (self.format != Format::FASTQ || memchr::memchr_iter(b'\n', &to[start..]).nth(4).is_some())
            {
                to.truncate(to.len() + 1 - blank.len());
            }
            to.extend(text.framing.line_end.filter(|line_end| to.last() != Some(line_end)));
            range.start = end;
        }
        Ok(())
    }
}

impl Read for Interleaved {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            let mut pairs = std::mem::take(&mut self.ready).into_inner();
            pairs.clear();
            while pairs.len() <= buffer.len() / 2 && self.sides.iter().all(|(_, range)| !range.is_empty()) {
                self.add_pair(&mut pairs)?;
            }
            self.ready = Cursor::new(pairs);
        }
        self.ready.read(buffer)
    }
}
