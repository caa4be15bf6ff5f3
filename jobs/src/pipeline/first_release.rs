//! Which jobs of format version 1 cannot be kept, because it cut or joined their inputs wrongly.
//!
//! Each fault here completes the sentence "an earlier marla worked on it, which …".

use std::io::Read;

use marla_common::lock;
use marla_job_traits::FirstRelease;
use marla_splitter::npy::{Header, MAGIC};
use marla_splitter::{FirstRecords, Format, Survey};
use marla_storage::input::InputFile;

use super::stages::Stages;

/// How much of a finished output is searched for a second header.
const SEARCHED_BYTES: u64 = 256 << 20;

impl Stages {
    pub fn fault_of_first_release(&self, old: &FirstRelease<'_>) -> Option<String> {
        let mut files = self.spec.inputs.iter().zip(&self.surveys);
        let proven = files
            .find_map(|(file, survey)| Some(format!("{} {}", self.misreading(file, survey)?, file.path)));
        proven
            .or_else(|| if old.is_finished { self.seen_in_output() } else { self.doubt(old) }.map(Into::into))
    }

    /// Faults that the start of an input proves.
    fn misreading(&self, file: &InputFile, survey: &Survey) -> Option<&'static str> {
        let reading = &self.pipeline.reading;
        let Ok(sample) = FirstRecords::of(file, reading) else { return Some("may have misread") };
        let extension = file.path.extension().unwrap_or_default().to_ascii_lowercase();
        let known = [Format::CSV, Format::FASTA, Format::FASTQ, Format::NPY];
        let was_lines = reading.format.is_none()
            && !Format::of_name(&file.path).is_some_and(|format| known.contains(&format));
        let lines_of_old_header = usize::from(survey.format == Format::CSV);
        if extension == "xz" || extension == "deflate" {
            Some("did not unpack")
        } else if sample.has_bom && self.pipeline.course.is_some() {
            Some("kept the byte order mark of")
        } else if survey.is_whole {
            (reading.is_for_hadoop && file.size() > reading.chunk_size).then_some("split the compressed file")
        } else if sample.has_mates {
            Some("cut between mates in")
        } else if survey.format.is_text() && sample.header_lines > lines_of_old_header {
            Some("did not give every run the header of")
        } else {
            (was_lines && (sample.first_record_lines > 1 || !survey.format.is_text()))
                .then_some("cut through the records of")
        }
    }

    fn has_input(&self, holds: impl Fn(&Survey) -> bool) -> bool {
        self.surveys.iter().any(holds)
    }

    fn may_have_headers(&self) -> bool {
        self.pipeline.joining.is_some() && self.has_input(Survey::may_head_outputs)
    }

    /// Where the cuts are not known before the first stage has run, they are in doubt.
    fn may_have_parted_mates(&self) -> bool {
        match lock(&self.cutter).clone() {
            Some(cutter) => self.with_sources(None, |sources| cutter.has_moved_cuts(sources)) != Ok(false),
            None => self.has_input(|survey| survey.format.has_reads() && !survey.is_whole),
        }
    }

    /// Arrays in C order can still be joined, unless the assembly has begun to give up their bytes.
    fn has_lost_arrays(&self, old: &FirstRelease<'_>) -> bool {
        let is_fortran =
            |file: &InputFile| Header::read(&file.open(None)?, "").map(|header| header.fortran_order);
        let mut files = self.spec.inputs.iter().zip(&self.surveys);
        files.any(|(file, survey)| {
            survey.format == Format::NPY && (old.has_begun_output || is_fortran(file) != Ok(false))
        })
    }

    /// Faults that may have spoiled a half-done job.
    fn doubt(&self, old: &FirstRelease<'_>) -> Option<&'static str> {
        let is_passed_over =
            |input: &InputFile| self.pipeline.passed_over.iter().any(|path| input.path.starts_with(path));
        let had_no_index =
            |survey: &Survey| survey.needs_index(&self.pipeline.reading) && survey.format != Format::CSV;
        if old.spec.inputs.len() > self.spec.inputs.len() && old.spec.inputs.iter().any(is_passed_over) {
            Some("read a file twice, or read an index or a leftover as data")
        } else if self.may_have_parted_mates() {
            Some("may have cut between mates")
        } else if self.may_have_headers() && (self.pipeline.reducers > 0 || old.has_begun_output) {
            Some("repeated the header that each run prints")
        } else if self.may_have_headers() && !old.spec.settings["header_prefix"].is_null() {
            Some("may have dropped rows that start like the header")
        } else if self.has_lost_arrays(old) {
            Some("did not join arrays")
        } else if self.needs_index() && self.needs_unpacking() || self.has_input(had_no_index) {
            Some("cut tables in another way")
        } else {
            self.pipeline.first_release_doubt
        }
    }

    fn seen_in_output(&self) -> Option<&'static str> {
        if self.pipeline.reducers > 0
            || !self.may_have_headers() && !self.has_input(|survey| survey.format == Format::NPY)
        {
            return None;
        }
        let mut start = Vec::new();
        std::fs::File::open(&self.spec.output.path)
            .ok()?
            .take(SEARCHED_BYTES)
            .read_to_end(&mut start)
            .ok()?;
        let (line, rest) = start.split_at(memchr::memchr(b'\n', &start)? + 1);
        let first = if line.starts_with(MAGIC) { MAGIC } else { line };
        let is_repeated =
            first.iter().any(u8::is_ascii_alphabetic) && memchr::memmem::find(rest, first).is_some();
        is_repeated.then_some("repeated a header through the output")
    }
}
