//! The terminal: messages and the progress bar, on stderr. Users' text is shown as text.

use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use marla_common::report::StageReport;
use marla_common::text::printable;
use marla_master::Handle;

use crate::summary;

const REDRAW: Duration = Duration::from_millis(100);

/// A closed or full stderr must not end a job.
pub fn say(text: &str) {
    let _ = std::io::stderr().write_all(format!("{}\n", printable(text)).as_bytes());
}

/// To stdout, for results.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", printable(text));
}

#[derive(Clone)]
pub struct Console {
    bar: ProgressBar,
    is_quiet: bool,
}

impl Console {
    pub fn new(is_quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:24}] {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: ProgressBar::hidden().with_style(style.progress_chars("=> ")), is_quiet }
    }

    pub fn say(&self, text: &str) {
        if !self.is_quiet {
            self.bar.suspend(|| say(text));
        }
    }

    /// Shows the job's progress until it is dropped.
    pub async fn follow(self, master: Handle) {
        let has_bar = !ProgressDrawTarget::stderr().is_hidden() && !self.is_quiet;
        let mut milestones = Milestones::default();
        loop {
            if let Some((stage, seconds, workers)) = master.progress() {
                let line = summary::progress(&stage, seconds, workers);
                if has_bar {
                    self.draw(&stage, line);
                } else if milestones.is_due(&stage, seconds) {
                    self.say(&format!("{} {line}", stage.name));
                }
            }
            tokio::time::sleep(REDRAW).await;
        }
    }

    fn draw(&self, stage: &StageReport, line: String) {
        if self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_length(stage.units);
        self.bar.set_position(stage.finished_units);
        self.bar.set_prefix(stage.name.clone());
        self.bar.set_message(line);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

/// When a log gets a plain line in place of a bar: at each tenth of a stage, but never often and never rarely.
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
        let reached = stage.finished_units * 10 / stage.units.max(1);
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
