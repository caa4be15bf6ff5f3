//! Text with a record on each line, below header lines that start with a mark: VCF, SAM, GFF and BED.

use marla_common::Result;
use marla_common::text::BOM;

use super::{FileStart, Framing, Rules};
use crate::boundary::{LONGEST_RECORD, cut_short};
use crate::scanner::Scanner;

pub struct Marked {
    name: &'static str,
    extensions: &'static [&'static str],
    /// The first bytes by which a file is recognised. No other format starts with them.
    signatures: &'static [&'static str],
    /// What a header line may start with.
    marks: &'static [&'static str],
    has_reads: bool,
    /// Whether the records may be followed by an appendix of sequences, as after GFF's `##FASTA` line. The appendix is
    /// never cut, since a run can make sense of it only after that line.
    has_appendix: bool,
    /// Whether the file's last line, which has no line end, is missing some fields. It gets that line's fields, and the
    /// number of fields in the line before.
    lacks_fields: fn(&[&[u8]], usize) -> bool,
}

pub const VCF: Marked = Marked {
    name: "vcf",
    extensions: &["vcf", "gvcf"],
    signatures: &["##fileformat=VCF"],
    marks: &["#"],
    has_reads: false,
    has_appendix: false,
    lacks_fields: |fields, before| fields.len() < before,
};

pub const SAM: Marked = Marked {
    name: "sam",
    extensions: &["sam"],
    signatures: &["@HD\tVN:", "@SQ\tSN:"],
    marks: &["@"],
    has_reads: true,
    has_appendix: false,
    // The tenth and eleventh fields are the bases and their qualities.
    lacks_fields: |fields, _| fields.len() < 11 || fields[10] != b"*" && fields[10].len() < fields[9].len(),
};

pub const GFF: Marked = Marked {
    name: "gff",
    extensions: &["gff", "gff3", "gtf"],
    signatures: &["##gff-version"],
    marks: &["#"],
    has_reads: false,
    has_appendix: true,
    // A comment or a sequence has one field. A feature has nine, of which the last is optional.
    lacks_fields: |fields, _| (2..8).contains(&fields.len()),
};

pub const BED: Marked = Marked {
    name: "bed",
    extensions: &["bed", "bedgraph"],
    signatures: &[],
    marks: &["#", "track ", "browser ", "chrom\t", "Chrom\t", "chromosome\t", "chr\tstart"],
    has_reads: false,
    has_appendix: false,
    lacks_fields: |fields, before| fields.len() < before.min(3),
};

fn starts_with_any(line: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| line.strip_prefix(BOM).unwrap_or(line).starts_with(start.as_bytes()))
}

impl Rules for Marked {
    fn name(&self) -> &'static str {
        self.name
    }

    fn extensions(&self) -> &'static [&'static str] {
        self.extensions
    }

    fn recognises(&self, start: &[u8]) -> bool {
        starts_with_any(start, self.signatures)
    }

    fn examine(&self, start: &FileStart<'_>) -> Result<Option<Framing>> {
        Ok(start
            .framing_with_header(|line| line.trim_ascii().is_empty() || starts_with_any(line, self.marks)))
    }

    fn longest_record(&self) -> u64 {
        if self.has_appendix { u64::MAX } else { LONGEST_RECORD }
    }

    /// A line without tabs belongs to the appendix, and so starts no record.
    fn starts_record(&self, text: &mut Scanner, line: u64) -> Result<bool> {
        if !self.has_appendix {
            return Ok(true);
        }
        let end = text.next_line(line, text.size.min(line + 1024))?;
        text.bytes(line..end).map(|start| start.contains(&b'\t') && !start.starts_with(b">"))
    }

    fn has_reads(&self) -> bool {
        self.has_reads
    }

    fn read_name<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        line.split(|&byte| byte == b'\t').next().filter(|name| *name != b"*")
    }

    fn check_end(&self, text: &mut Scanner) -> Result<()> {
        if text.size <= text.framing.header || text.trimmed_size()? + 1 < text.size {
            return Ok(());
        }
        let limit = text.size.saturating_sub(LONGEST_RECORD);
        let last = text.previous_line(text.size, limit)?;
        let before = text.previous_line(last, limit)?;
        let (line, line_before) = (text.bytes(last..text.size)?, text.bytes(before..last)?);
        let fields: Vec<_> = line.split(|&byte| byte == b'\t').collect();
        let is_record = !line.ends_with(b"\n") && !starts_with_any(&line, self.marks);
        if is_record && (self.lacks_fields)(&fields, line_before.split(|&byte| byte == b'\t').count()) {
            return Err(cut_short(text, last, "lacks its last fields and its line end"));
        }
        Ok(())
    }
}
