//! Messages and the progress bar, which go to stderr. Control characters in users' text are spelled out, so that they
//! cannot affect the terminal.

mod outbox;

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::ProgressDrawTarget;
use marla_common::text::printable;
use marla_master::Handle;
use marla_report::{Progress, StageReport};

use crate::summary;
use outbox::{Bar, Outbox};

const REDRAW: Duration = Duration::from_millis(100);

/// Writes a line to stderr. A stderr that is closed or full must neither end a job nor hold it up.
pub fn say(text: &str) {
    let line = format!("{}\n", printable(text));
    match Outbox::get() {
        Some(outbox) => outbox.post(line),
        None => drop(std::io::stderr().write_all(line.as_bytes())),
    }
}

/// Writes a line of a command's result to stdout.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", printable(text));
}

/// While this value lives, `say` never waits for stderr. Another thread does the writing.
pub struct Unblocked(());

impl Unblocked {
    pub fn new() -> Self {
        Outbox::open();
        Self(())
    }
}

impl Drop for Unblocked {
    fn drop(&mut self) {
        Outbox::get().inspect(|outbox| outbox.close());
    }
}

#[derive(Clone)]
pub struct Console {
    is_quiet: bool,
    /// Whether stderr is read by the Python package.
    is_for_caller: bool,
}

impl Console {
    pub fn new(is_quiet: bool) -> Self {
        Self { is_quiet, is_for_caller: false }
    }

    #[must_use]
    pub fn for_caller(self, is_for_caller: bool) -> Self {
        Self { is_for_caller, ..self }
    }

    /// For what every job says, however well it goes. A Python function that prints that would be a nuisance.
    pub fn say_routinely(&self, text: &str) {
        if !self.is_for_caller {
            self.say(text);
        }
    }

    pub fn say(&self, text: &str) {
        if !self.is_quiet {
            say(text);
        }
    }

    /// Shows the job's progress until it is dropped.
    pub async fn follow(self, master: Handle) {
        let screen = Outbox::get().filter(|_| !ProgressDrawTarget::stderr().is_hidden() && !self.is_quiet);
        let mut milestones = Milestones::default();
        loop {
            let began = Instant::now();
            if let Some(progress) = (!self.is_quiet).then(|| master.progress()).flatten() {
                let (line, Progress { stage, seconds, .. }) = (summary::progress(&progress), progress);
                if self.is_for_caller {
                    self.say(&format!("progress: {} {} {}", stage.reached_units(), stage.units, stage.name));
                } else if let Some(screen) = screen {
                    screen.show(Some(Bar {
                        finished: stage.reached_units(),
                        stage: stage.name,
                        units: stage.units,
                        line,
                    }));
                } else if milestones.is_due(&stage, seconds) {
                    self.say(&format!("{} {line}", stage.name));
                }
            }
            // A forecast goes through all the nodes, on the thread that serves them. It may have a hundredth of its time.
            tokio::time::sleep(REDRAW.max(100 * began.elapsed()).min(10 * REDRAW)).await;
        }
    }

    pub fn clear(&self) {
        Outbox::get().inspect(|outbox| outbox.show(None));
    }
}

/// Decides when to print a line of progress where stderr is no terminal and cannot show a bar. That is at each tenth
/// of a stage, but at most every two seconds and at least once an hour.
#[derive(Default)]
pub struct Milestones {
    /// The stage, its finished tenths and the job's seconds, at the last line.
    last: (String, u64, f64),
}

impl Milestones {
    const LEAST_SECONDS: f64 = 2.0;
    const MOST_SECONDS: f64 = 3600.0;

    pub fn is_due(&mut self, stage: &StageReport, seconds: f64) -> bool {
        let (name, tenths, then) = &self.last;
        let reached = stage.reached_units() * 10 / stage.units.max(1);
        let is_news = *name != stage.name || *tenths != reached;
        let is_due = seconds - then >= if is_news { Self::LEAST_SECONDS } else { Self::MOST_SECONDS };
        if is_due {
            self.last = (stage.name.clone(), reached, seconds);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_few_lines_however_long_the_job() {
        for (seconds, lines) in [(1, 0), (10, 5), (600, 11), (86_400, 31)] {
            let mut milestones = Milestones::default();
            let stage = |finished_units| StageReport {
                name: "map".into(),
                units: seconds,
                finished_units,
                ..Default::default()
            };
            let due = (0..=seconds).filter(|&second| milestones.is_due(&stage(second), second as f64));
            assert_eq!(due.count(), lines, "in {seconds} s");
        }
    }
}
