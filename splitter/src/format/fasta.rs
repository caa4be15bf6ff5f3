//! FASTA: a record is a `>` line and the lines up to the next.

use marla_common::Result;

use super::Rules;
use super::fastq::shared_name;
use crate::scanner::Scanner;

pub struct Fasta;

impl Rules for Fasta {
    fn name(&self) -> &'static str {
        "fasta"
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["fasta", "fa", "fna", "faa", "ffn", "frn", "fas", "fsa", "mfa"]
    }

    fn recognises(&self, start: &[u8]) -> bool {
        let second = start.split(|&byte| byte == b'\n').nth(1).unwrap_or_default().trim_ascii_end();
        let is_sequence = second.iter().all(|byte| byte.is_ascii_uppercase() || b"acgtun*-".contains(byte));
        start.starts_with(b">") && second.len() >= 4 && is_sequence
    }

    fn longest_record(&self) -> u64 {
        u64::MAX
    }

    fn starts_record(&self, text: &mut Scanner, line: u64) -> Result<bool> {
        Ok(text.byte(line)? == Some(b'>'))
    }

    fn has_reads(&self) -> bool {
        true
    }

    fn read_name<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        shared_name(line, b'>')
    }
}
