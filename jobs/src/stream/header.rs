//! Finds the header at the start of one run's output.

use marla_common::checksum;
use marla_common::text::OsText;
use serde::{Deserialize, Serialize};

use super::probe::Probe;
use super::words::{has_number, is_marked};

/// How much output after a header is looked at, to tell whether it looks like the line before.
const LOOK_AHEAD: usize = 16 << 10;

/// What the user has said of the mapper's header.
#[derive(Clone)]
pub struct HeaderOptions {
    /// `--output-header`.
    pub lines: Option<u64>,
    /// `--header-prefix`.
    pub prefix: Option<OsText>,
}

/// What an output's first line looks like, if no header was found.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Look {
    Header,
    Data,
    Either,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Seen {
    /// Of the header; 0 if there is none.
    pub length: u64,
    /// Of the header, or else of the first line. Equal for those that say the same.
    pub checksum: u64,
    /// Whether it cannot be a count: more follows, or the user or the probe says so.
    pub is_proven: bool,
    pub look: Look,
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    bytes.split_inclusive(|&byte| byte == b'\n')
}

/// Whether it is a line of a header that tells when or how the program ran, as bcftools and samtools add.
fn varies(line: &[u8]) -> bool {
    let is_clock = |text: &[u8]| {
        matches!(
            text,
            [b' ' | b'T' | b'=' | b'_', b'0'..=b'2', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':']
        )
    };
    let is_comment = matches!(line, [b'#' | b'%', ..] | [b'@', b'C', b'O', b'\t', ..]);
    line.starts_with(b"@PG\t")
        || line.starts_with(b"##fileDate=")
        || is_comment && line.windows(7).any(is_clock)
}

/// How many bytes at the start of `output` are this header again.
fn repetition(output: &[u8], header: &[u8]) -> Option<usize> {
    // Without anything after it, the count 1 would seem to head the count 12.
    if header.last().is_none_or(u8::is_ascii_alphanumeric) {
        return None;
    } else if output.starts_with(header) {
        return Some(header.len());
    }
    let (mut printed, mut length) = (lines(output), 0);
    for expected in lines(header) {
        let is_alike = |line: &&[u8]| {
            *line == expected || varies(line) && varies(expected) && line.get(..3) == expected.get(..3)
        };
        length += printed.next().filter(is_alike)?.len();
    }
    Some(length)
}

fn look_of(output: &[u8], probe: Option<&Probe>) -> Look {
    let Some(first) = lines(output).next() else { return Look::Either };
    let is_printed_anyway = probe.is_some_and(|probe| probe.printed.starts_with(first));
    let is_numeric = has_number(first) || !first.iter().any(u8::is_ascii_alphabetic);
    let whole_lines = || lines(output).filter(|line| line.ends_with(b"\n"));
    // Sorted output, as from `sort -u`, may start with the same line in every chunk without that being a header.
    // Numbers are sorted by their length first, since 9 comes before 10.
    let is_sorted = || {
        whole_lines().is_sorted()
            || first[0].is_ascii_digit() && whole_lines().is_sorted_by_key(|line| (line.len(), line))
    };
    match lines(output).count() {
        _ if lines(output).skip(1).any(|line| line == first) => Look::Data,
        1 => Look::Either,
        _ if is_marked(first) => Look::Header,
        // This may be a few counts, the first of which happens to be the same in every run.
        count if is_numeric && (is_printed_anyway || count < 5) => Look::Either,
        _ if is_printed_anyway || !is_sorted() => Look::Header,
        _ => Look::Either,
    }
}

/// Collects the start of an output until it is known where its header ends.
pub struct HeaderSearch<'a> {
    options: &'a HeaderOptions,
    probe: Option<&'a Probe>,
    pub start: Vec<u8>,
    /// Looking again costs as much as there is, so it waits for twice as much.
    next_look: usize,
}

impl<'a> HeaderSearch<'a> {
    pub fn new(options: &'a HeaderOptions, probe: Option<&'a Probe>) -> Self {
        let next_look = 2 * (LOOK_AHEAD + probe.map_or(0, |probe| probe.printed.len()));
        Self { options, probe, start: Vec::new(), next_look }
    }

    /// `None` until enough has come. The answer does not depend on the portions that the bytes arrive in.
    pub fn add(&mut self, bytes: &[u8]) -> Option<Seen> {
        self.start.extend_from_slice(bytes);
        while self.start.len() >= self.next_look {
            let seen = self.look(&self.start[..self.next_look]);
            if seen.length as usize + LOOK_AHEAD <= self.next_look {
                return Some(seen);
            }
            self.next_look *= 2;
        }
        None
    }

    /// At the output's end.
    pub fn finish(&self) -> Seen {
        self.look(&self.start)
    }

    fn look(&self, output: &[u8]) -> Seen {
        let stated =
            |length: usize| Seen { length: length as u64, checksum: 0, is_proven: true, look: Look::Data };
        let repeated = self.probe.and_then(|probe| Some((probe, repetition(output, &probe.printed)?)));
        match (self.options.lines, &self.options.prefix, repeated) {
            (Some(count), ..) => stated(lines(output).take(count as usize).map(<[u8]>::len).sum()),
            (_, Some(_), Some((_, length))) => stated(length),
            (_, Some(prefix), None) => {
                // Rows may start with the same letters as their header, but never with its mark.
                let limit = self.probe.filter(|_| prefix.bytes()[0].is_ascii_alphanumeric());
                let most = limit.map_or(usize::MAX, |probe| lines(&probe.printed).count().max(1));
                stated(
                    lines(output)
                        .take(most)
                        .take_while(|line| line.starts_with(prefix.bytes()))
                        .map(<[u8]>::len)
                        .sum(),
                )
            }
            (_, None, Some((probe, length))) => Seen {
                length: length as u64,
                checksum: lines(&probe.printed).filter(|line| !varies(line)).fold(0, checksum),
                is_proven: length < output.len() || probe.is_no_count,
                look: Look::Header,
            },
            (_, None, None) => {
                let first = lines(output).next().filter(|line| !varies(line)).unwrap_or_default();
                Seen {
                    length: 0,
                    checksum: checksum(0, first),
                    is_proven: false,
                    look: look_of(output, self.probe),
                }
            }
        }
    }
}
