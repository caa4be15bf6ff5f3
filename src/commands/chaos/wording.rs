//! What `marla chaos` prints: the table of its runs, and then its verdict.

use std::ffi::OsString;
use std::path::Path;

use marla_common::fault::{FaultKind, MASTER};
use marla_common::text::{counted, time};
use marla_common::{Error, Result};
use marla_lab::chaos::{Defect, Finding, Tried, Verdict};
use marla_storage::system::{in_path, own_program};

use super::job::Job;
use crate::commands::dry_run::quote;

fn row([run, result, masters, time, faults]: [&str; 5]) -> String {
    format!("{run:>3}  {result:<9}  {masters:>7}  {time:>11}  {faults}")
}

/// The run's row, after the heading if it is the first.
pub fn rows(tried: &Tried) -> Vec<String> {
    let result = match tried.verdict {
        Verdict::Same if tried.number == 1 => "reference",
        Verdict::Same => "same",
        Verdict::TooHarsh => "too harsh",
        Verdict::Shows(Defect::Differs(_)) => "DIFFERS",
        Verdict::Shows(Defect::Fails(_)) => "FAILS",
        Verdict::Shows(Defect::Hangs(_)) => "HANGS",
    };
    let faults = tried.schedule.faults().iter().zip(&tried.fired);
    let faults = Vec::from_iter(faults.map(|(fault, fired)| format!("{} ({fired})", fault.written)));
    let faults = if faults.is_empty() { "none".into() } else { faults.join(", ") };
    let heading = row(["run", "result", "masters", "time", "faults (times fired)"]);
    let own =
        row([&tried.number.to_string(), result, &tried.masters.to_string(), &time(tried.time), &faults]);
    (tried.number == 1).then_some(heading).into_iter().chain([own]).collect()
}

/// How the schedules went that showed no defect.
#[derive(Default)]
pub struct Tally {
    passed: u64,
    too_harsh: u64,
    without_effect: u64,
    /// The master's faults fire on any nodes, so they do not show that the nodes' names were right.
    has_hit_a_node: bool,
}

impl Tally {
    pub fn add(&mut self, tried: &Tried) {
        match tried.verdict {
            Verdict::TooHarsh => self.too_harsh += 1,
            Verdict::Same if tried.fired.iter().any(|&times| times > 0) => {
                self.passed += 1;
                let mut faults = tried.schedule.faults().iter().zip(&tried.fired);
                self.has_hit_a_node |= faults.any(|(fault, &times)| fault.node != MASTER && times > 0);
            }
            Verdict::Same if !tried.fired.is_empty() => self.without_effect += 1,
            _ => {}
        }
    }

    /// Fails if no schedule has put the job to the test.
    pub fn pass(&self) -> Result<String> {
        let others = [
            (self.too_harsh, "used up a unit's attempts or the nodes, as they would in any job"),
            (self.without_effect, "had no fault that fired"),
        ];
        let others = others.iter().filter(|(count, _)| *count > 0);
        let others = String::from_iter(
            others.map(|(count, what)| format!("; {} {what}", counted(*count, "schedule"))),
        );
        if !self.has_hit_a_node {
            return Err(Error::invalid(format!("no fault of a node was tested{others}")).hint(
                "raise --runs or --attempts; if the nodes differ in each run, hold them with marla pool",
            ));
        }
        Ok(format!(
            "\nnothing found: the output was the same under {} of faults{others}",
            counted(self.passed, "schedule")
        ))
    }
}

/// What kind of defect it is, and where to look for its cause.
fn diagnosis(Finding { defect, tried, .. }: &Finding) -> (String, &'static str) {
    const LEFTOVERS: &str =
        "look for something that a run leaves behind, such as a file that it makes or appends to";
    let is_clean = tried.schedule.faults().is_empty();
    match defect {
        Defect::Differs(place) if is_clean => (
            format!("the output differs between two clean runs: {place}"),
            "no fault is needed; look for the time, unseeded chance, the node's name, or a file that runs share",
        ),
        Defect::Differs(place) if tried.has_retried => (
            format!("the output differs only when work is retried: {place}"),
            "look for MARLA_ATTEMPT, or for something that a run leaves behind and its retry then finds",
        ),
        Defect::Differs(place) => (
            format!("the output differs under faults, although nothing was retried: {place}"),
            "look for something that depends on which node runs a unit, or on when",
        ),
        Defect::Fails(error) if is_clean => {
            (format!("the job succeeded once, and fails without any fault: {error}"), LEFTOVERS)
        }
        Defect::Fails(error) => (format!("the job fails only under faults: {error}"), LEFTOVERS),
        Defect::Hangs(limit) => (
            format!(
                "the job hangs {}: it had not ended after {}",
                if is_clean { "without any fault" } else { "under faults" },
                time(*limit)
            ),
            "look for a lock that an earlier run still holds; if the job is merely slow, raise --patience",
        ),
    }
}

/// This program, as the user's shell will find it.
fn program() -> Result<OsString> {
    let (own, typed) = (own_program()?, std::env::args_os().next().unwrap_or_default());
    let is_own = |name: &_| in_path(name).and_then(|found| found.canonicalize().ok()).as_ref() == Some(&own);
    Ok(Path::new(&typed).file_name().filter(|name| is_own(name)).unwrap_or(&typed).to_owned())
}

/// It ends with the command, on a line of its own.
pub fn finding(finding: &Finding, job: &Job) -> Result<String> {
    let Finding { tried: Tried { schedule, masters, .. }, showings, runs, clean, .. } = finding;
    let (found, advice) = diagnosis(finding);
    let words = [vec![program()?], job.to_repeat(schedule, clean)?].concat();
    let quoted = |(place, word): (usize, &OsString)| {
        let mut text = Vec::new();
        quote(&mut text, word.as_encoded_bytes(), place == 0, true);
        String::from_utf8_lossy(&text).into_owned()
    };
    let command = Vec::from_iter(words.iter().enumerate().map(quoted)).join(" ");
    let mut lead = match schedule.faults().len() {
        0 => "to see that again, run this command twice".into(),
        count => format!(
            "the smallest schedule has {}, and showed that in {showings} of {runs} runs",
            counted(count as u64, "fault")
        ),
    };
    if job.piped_items().is_some() {
        lead += "; pipe the same items into it";
    }
    let repeats = if schedule.has_of_master(FaultKind::Hang) {
        lead += "; when its master has stopped, run it again beside that one";
        1
    } else if job.piped_items().is_some() {
        // A second command on the same line would get nothing from the pipe.
        lead += if *masters > 1 { ", and do so again when a fault has ended it" } else { "" };
        1
    } else {
        lead += if *masters > 1 { "; a fault ends the first run, which is then resumed" } else { "" };
        *masters as usize
    };
    Ok(format!("\nfound: {found}\nhint: {advice}\n{lead}:\n{}", vec![command; repeats].join(" || ")))
}
