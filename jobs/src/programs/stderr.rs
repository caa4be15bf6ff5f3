//! A program's stderr: its start and its end go to a log, and Hadoop's `reporter:counter:` lines to counters.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use marla_common::counters::{Counters, MOST_COUNTERS, count};
use marla_common::lock;
use marla_common::text::size;

use super::shell::{PipelineFailure, take_failure_reports};

/// How many bytes are kept of the start of stderr, and again of its end.
const KEPT: usize = 32 << 10;
/// A longer line is not a counter. This is more than all of a unit's counters may take together, so a counter that is
/// too long is reported as such, and not mistaken for ordinary text.
const LONGEST_COUNTER_LINE: usize = 512 << 10;
const SAVE_EVERY: Duration = Duration::from_secs(2);
/// A worker keeps the logs of this many runs that succeeded.
const MOST_SUCCESS_LOGS: u32 = 1000;

pub struct StderrLog {
    /// A file of its own, where the log is saved while the run lasts.
    own_path: PathBuf,
    /// The node's log, to which it moves when the run ends. Thousands of small files would burden a file server.
    node_path: PathBuf,
    title: String,
    start: Vec<u8>,
    end: Vec<u8>,
    total: u64,
    /// The unfinished last line, for as long as it may still turn out to be a counter.
    line: Option<Vec<u8>>,
    counters: Counters,
    counter_count: usize,
    /// The failures that a shell script's pipelines have reported.
    pub reports: Vec<PipelineFailure>,
    /// When the log was last saved, and what `total` was then.
    saved: (Instant, u64),
}

impl StderrLog {
    pub fn new(own_path: PathBuf, node_path: PathBuf, title: String) -> Self {
        let (start, end, counters) = Default::default();
        Self {
            own_path,
            node_path,
            title,
            start,
            end,
            total: 0,
            line: Some(Vec::new()),
            counters,
            counter_count: 0,
            reports: Vec::new(),
            saved: (Instant::now(), 0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0 && self.line.as_ref().is_none_or(Vec::is_empty)
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let mut reports = std::mem::take(&mut self.reports);
        take_failure_reports(bytes, &mut reports, |text| self.add_text(text));
        self.reports = reports;
    }

    fn add_text(&mut self, mut bytes: &[u8]) {
        // If the bytes hold no counter, their whole lines are kept in one step. That keeps a flood of stderr cheap.
        if let Some(last) =
            memchr::memrchr(b'\n', bytes).filter(|_| memchr::memmem::find(bytes, b"reporter:").is_none())
        {
            let first = memchr::memchr(b'\n', bytes).unwrap_or(last);
            self.add_to_line(&bytes[..=first]);
            self.keep(&bytes[first + 1..=last]);
            bytes = &bytes[last + 1..];
        }
        bytes.split_inclusive(|&byte| byte == b'\n').for_each(|part| self.add_to_line(part));
    }

    fn add_to_line(&mut self, part: &[u8]) {
        const PREFIX: &[u8] = b"reporter:counter:";
        let is_complete = part.ends_with(b"\n");
        match self.line.take() {
            Some(mut line) => {
                line.extend_from_slice(part);
                let may_count =
                    line.len() <= LONGEST_COUNTER_LINE && line.iter().zip(PREFIX).all(|(a, b)| a == b);
                if may_count && !is_complete {
                    self.line = Some(line);
                } else if !(may_count
                    && line.strip_prefix(PREFIX).and_then(|rest| self.count(rest)).is_some())
                {
                    self.keep(&line);
                }
            }
            None => self.keep(part),
        }
        if is_complete {
            self.line = Some(Vec::new());
        }
    }

    fn count(&mut self, text: &[u8]) -> Option<()> {
        let text = String::from_utf8_lossy(text);
        let (group, rest) = text.trim().split_once(',')?;
        let (name, amount) = rest.rsplit_once(',')?;
        let is_known = self.counters.get(group).is_some_and(|names| names.contains_key(name));
        let amount = amount.trim().parse().ok()?;
        // Keep one counter more than the limit, and no more. The unit then fails with a message that states the limit.
        if is_known || self.counter_count <= MOST_COUNTERS {
            self.counter_count += usize::from(!is_known);
            count(&mut self.counters, group, name, amount);
        }
        Some(())
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (start, rest) = bytes.split_at(bytes.len().min(KEPT - self.start.len()));
        self.start.extend_from_slice(start);
        self.end.extend_from_slice(&rest[rest.len().saturating_sub(KEPT)..]);
        if self.end.len() > 2 * KEPT || rest.len() > KEPT {
            self.end.drain(..self.end.len() - KEPT);
        }
    }

    fn text(&self) -> Vec<u8> {
        let left_out = self.total - (self.start.len() + self.end.len()) as u64;
        let gap = if left_out > 0 { format!("\n[{} left out]\n", size(left_out)) } else { String::new() };
        [&self.start, gap.as_bytes(), &self.end, self.line.as_deref().unwrap_or_default()].concat()
    }

    /// The last few lines of stderr, formatted to follow an error message.
    pub fn ending(&self) -> String {
        let text = self.text();
        let end = String::from_utf8_lossy(&text[text.len().saturating_sub(2000)..]);
        let lines: Vec<_> = end.trim_end().lines().collect();
        let shown: String =
            lines[lines.len().saturating_sub(10)..].iter().map(|line| format!("\n    {line}")).collect();
        if shown.is_empty() { shown } else { format!("\n  its stderr ends:{shown}") }
    }

    fn entry(&self, verdict: Option<&str>) -> Vec<u8> {
        let verdict = verdict.map(|verdict| format!("\n== {verdict} ==")).unwrap_or_default();
        [self.title.as_bytes(), b"\n", self.text().trim_ascii_end(), verdict.as_bytes(), b"\n"].concat()
    }

    /// Saves the log now and then, so that `marla logs` can show a run that is still going. Errors are ignored, since a
    /// log that cannot be written must not fail the run.
    pub fn save_if_due(&mut self) {
        if self.total != self.saved.1 && self.saved.0.elapsed() > SAVE_EVERY {
            let _ = std::fs::write(&self.own_path, self.entry(None));
            self.saved = (Instant::now(), self.total);
        }
    }

    /// Appends this log to the node's. Appending is not atomic on NFS, but it is safe here: only this worker writes
    /// that file, and for one run at a time.
    fn append_to_node_log(&self, verdict: Option<&str>) -> std::io::Result<()> {
        static TURN: Mutex<()> = Mutex::new(());
        let (entry, _turn) = (self.entry(verdict), lock(&TURN));
        OpenOptions::new().create(true).append(true).open(&self.node_path)?.write_all(&entry)?;
        if self.saved.1 > 0 { std::fs::remove_file(&self.own_path) } else { Ok(()) }
    }

    pub fn close(mut self, failure: Option<&str>) -> Counters {
        static SUCCESS_LOGS: AtomicU32 = AtomicU32::new(0);
        if !self.line.as_ref().is_none_or(Vec::is_empty) {
            self.add_to_line(b"\n");
        }
        let has_room = || {
            SUCCESS_LOGS.load(Ordering::Relaxed) < MOST_SUCCESS_LOGS
                && SUCCESS_LOGS.fetch_add(1, Ordering::Relaxed) < MOST_SUCCESS_LOGS
        };
        if failure.is_some() || self.total > 0 && (self.saved.1 > 0 || has_room()) {
            let _ = self.append_to_node_log(failure);
        }
        self.counters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_and_text_are_told_apart_however_the_bytes_arrive() {
        let text = b"a\nreporter:counter:g,n,2\nnot reporter:counter:g,n,9\nreporter:counter:g,bad,x\nreporter:counter:g,n,-5\r\nrep\nb";
        for step in 1..=text.len() {
            let mut log = StderrLog::new(PathBuf::new(), PathBuf::new(), String::new());
            text.chunks(step).for_each(|part| log.add(part));
            assert_eq!(
                log.text(),
                b"a\nnot reporter:counter:g,n,9\nreporter:counter:g,bad,x\nrep\nb",
                "in steps of {step}"
            );
            assert_eq!(log.close(None)["g"], [("n".to_owned(), -3)].into());
        }
    }
}
