//! Runs users' programs: it feeds their stdin, collects their stdout and stderr, and makes sure that none of their
//! processes is left.
//!
//! `Run::finish` is the way in. `process` supervises one run, `leftovers` waits for the processes that it has put in
//! the background, and `guardian` kills them all if the worker dies. `shell` makes a failure inside a pipeline count.
//! `environment`, `gpus` and `tmpdir` give a run what it has of the node, and `usage` measures what it takes.
//! A `Resident` is a program that stays for many units.
//!
//! This module knows no job. It must never import `each`, `stream` or `hadoop`, which are built on it.

mod environment;
mod feeder;
mod gpus;
mod guardian;
mod leftovers;
pub mod lookup;
mod memory_kills;
mod named;
mod process;
mod resident;
mod shell;
mod shuffling;
mod spawn;
mod stderr;
mod tmpdir;
mod usage;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use marla_common::cost::Cost;
use marla_common::counters::{Counters, add_counters};
use marla_common::error::file_size_advice;
use marla_common::options::Leftovers;
use marla_common::text::{OsText, first_few, size, time, without_secrets};
use marla_common::{Error, MAY_HAVE_FOUND_NOTHING, Result};
use marla_job_traits::{StageContext, UnitContext};
use rustix::process::Signal;

pub use environment::set_slot_environment;
pub use feeder::Stdin;
pub use leftovers::adopting_orphans;
use memory_kills::KillsBefore;
pub use named::Programs;
pub use process::{Consume, Limits};
use process::{RunEnding, supervise};
pub use resident::Resident;
pub use shell::Script;
pub use shuffling::{Dialect, Feed, Map, Shuffling};
use stderr::StderrLog;
use tmpdir::Tmpdir;
use usage::Meter;

/// What programs such as shells, ssh, sudo and git say when they cannot reach the user.
const WORDS_FOR_A_TERMINAL: [&str; 4] =
    ["/dev/tty", "a terminal is required", "no tty", "could not read Username"];

/// Ends all that this process's programs have left, and removes their temporary files.
pub fn end_all() {
    tmpdir::remove_if_empty();
    guardian::end_all();
}

/// One run of a user's program.
pub struct Run<'a> {
    /// `mapper`, `combiner`, `reducer` or `program`.
    pub role: &'a str,
    /// The command as the user would recognise it.
    pub shown: String,
    pub command: Command,
    /// The file or item that it works on, for the title of its log.
    pub subject: String,
    pub limits: Limits,
    /// Whether every exit status counts as success, as Hadoop's `stream.non.zero.exit.is.failure=false` asks.
    pub forgives_any_exit: bool,
    /// The script, if the command is one. It is needed to name the command of a pipeline that failed.
    pub script: Option<&'a Script>,
}

impl<'a> Run<'a> {
    pub fn new(
        role: &'a str,
        shown: String,
        mut command: Command,
        input: &OsStr,
        stage: &StageContext,
        unit: &UnitContext<'_>,
    ) -> Self {
        let options = &stage.manifest.options;
        command.env("MARLA_INPUT", input).env("MARLA_TASK", unit.task.0.to_string());
        command.env("MARLA_ATTEMPT", (unit.earlier_failures + 1).to_string());
        if command.get_current_dir().is_none() {
            command.current_dir(&stage.manifest.job.directory);
        }
        let limits =
            Limits { total: options.timeout, idle: None, leftovers: options.leftovers, ends_strays: false };
        Self {
            role,
            shown,
            command,
            subject: OsText::new(input).to_string(),
            limits,
            forgives_any_exit: false,
            script: None,
        }
    }

    pub fn in_shell(
        role: &'a str,
        script: &'a Script,
        input: &OsStr,
        stage: &StageContext,
        unit: &UnitContext<'_>,
    ) -> Self {
        Self {
            script: Some(script),
            ..Self::new(role, script.shown.clone(), script.command(), input, stage, unit)
        }
    }

    /// Like `finish`, with a TMPDIR of the run's own. The node's is in MARLA_NODE_TMPDIR. Returns what the run has used.
    pub fn finish_in_tmpdir(
        mut self,
        stage: &StageContext,
        unit: &UnitContext<'_>,
        counters: &mut Counters,
        output: Consume<'_>,
    ) -> Result<Cost> {
        unit.slot.with(
            || Ok(None),
            |kept: &mut Option<Tmpdir>| {
                let tmpdir = kept.take().or_else(Tmpdir::create);
                self.command.env("MARLA_NODE_TMPDIR", std::env::temp_dir());
                self.command.envs(tmpdir.iter().map(|tmpdir| ("TMPDIR", &tmpdir.path)));
                let waits_for_all = self.limits.leftovers == Leftovers::Wait;
                let result = self.finish_measured(stage, unit, counters, None, output);
                // A process that is still there might write into the next run's folder.
                if waits_for_all && result.is_ok() || !leftovers::may_be_orphans() {
                    *kept = tmpdir.and_then(|mut tmpdir| tmpdir.is_as_new().then_some(tmpdir));
                }
                result
            },
        )
    }

    /// Runs the program to its end, and passes its stdout to `output`. If this fails, the caller must throw away all
    /// that `output` has received.
    pub fn finish(
        self,
        stage: &StageContext,
        unit: &UnitContext<'_>,
        counters: &mut Counters,
        input: Option<Stdin<'_>>,
        output: Consume<'_>,
    ) -> Result<()> {
        self.finish_measured(stage, unit, counters, input, output).map(drop)
    }

    fn finish_measured(
        mut self,
        stage: &StageContext,
        unit: &UnitContext<'_>,
        counters: &mut Counters,
        input: Option<Stdin<'_>>,
        output: Consume<'_>,
    ) -> Result<Cost> {
        let gpus = set_slot_environment(&mut self.command, stage, unit)?;
        self.limits.ends_strays = gpus.is_some();
        let title = format!(
            "== {} on {}, run by {} in attempt {} ==",
            self.role, self.subject, stage.node, unit.attempt
        );
        let own_path = stage.job_dir.log(self.role, unit.unit, unit.attempt);
        let mut log = StderrLog::new(own_path, stage.job_dir.node_log(&stage.node), title);
        let (accepted, forgives_any_exit) = (&stage.manifest.options.ok_exits, self.forgives_any_exit);
        let is_success = |status: ExitStatus| {
            forgives_any_exit || status.code().is_some_and(|code| code == 0 || accepted.contains(&code))
        };
        let (kills_before, mut meter) = (KillsBefore::now(), Meter::start());
        let ending = supervise(
            &mut self.command,
            input,
            output,
            (&mut log, &mut meter),
            (self.limits, &is_success),
            unit.control,
        );
        let cost = meter.cost();
        marla_storage::usage::note_program_peak(meter.certain_peak());
        let explain = |status| explain(status, &log, stage, (&kills_before, cost.peak_bytes));
        let status_of = |report: &shell::PipelineFailure| ExitStatus::from_raw(report.status << 8);
        let report = log.reports.iter().find(|report| !is_success(status_of(report)));
        let failure = match ending? {
            RunEnding::Unstarted(error) => {
                return Err(lookup::explain_failure_to_start(&self.command, &error, &stage.node));
            }
            RunEnding::Exited(status) => match report.zip(self.script) {
                Some((report, script)) => {
                    let (what, hint) = explain(status_of(report));
                    Some((
                        format!(
                            "failed, as `{:.200}` in its pipeline {what}",
                            without_secrets(&script.text_of(report).replace('\n', " "))
                        ),
                        hint,
                    ))
                }
                None => (!is_success(status)).then(|| explain(status)),
            },
            RunEnding::IdleLeftovers(names) => {
                let names = if names.is_empty() {
                    "a process that held its output open".into()
                } else {
                    first_few(names, 5, ", ")
                };
                let hint = "end them before the program does; if they are helpers that are meant to be left, add --leftovers kill";
                Some((
                    format!("left {names} behind, idle for {}", time(leftovers::IDLE_LIMIT)),
                    Some(hint.into()),
                ))
            }
            RunEnding::TimedOut(limit) => {
                Some((format!("was ended after running for {} (--timeout)", time(limit)), None))
            }
            RunEnding::Idle(limit) => {
                Some((format!("was ended after {} with no input read and no output", time(limit)), None))
            }
        };
        let Some((what, hint)) = failure else {
            add_counters(counters, &log.close(None));
            return Ok(cost);
        };
        let cause =
            format!("the {} `{:.300}` {what}", self.role, without_secrets(&self.shown.replace('\n', " ")));
        let message = format!("{cause}{}", log.ending());
        log.close(Some(&cause));
        Err(Error { hint, ..Error::failed(message).costing(cost) })
    }
}

/// Puts a failed exit status into words, with a hint if there is a likely cause.
fn explain(
    status: ExitStatus,
    log: &StderrLog,
    stage: &StageContext,
    (kills_before, peak): (&KillsBefore, u64),
) -> (String, Option<String>) {
    // A shell reports a death by signal as the status 128 plus the signal's number.
    let signal =
        status.signal().or(status.code().filter(|code| (129..160).contains(code)).map(|code| code - 128));
    let was_killed = signal == Some(Signal::KILL.as_raw());
    let was_for_memory = if was_killed { kills_before.was_for_memory() } else { Some(false) };
    if was_for_memory == Some(true) {
        // The advice is no hint, because hints are shown only when a unit is given up, and a retry often succeeds.
        let advice = memory_kills::advice(&stage.node, peak, stage.memory, stage.slots);
        return (format!("was killed for lack of memory, at a peak of {}; {advice}", size(peak)), None);
    }
    let named = signal.map(|signal| ExitStatus::from_raw(signal).to_string().replace("signal:", "signal"));
    let what = match (status.code(), named) {
        (Some(127), _) => "exited with status 127: a command was not found".to_owned(),
        (Some(126), _) => "exited with status 126: a command is not executable".to_owned(),
        (Some(code), Some(signal)) => format!("exited with status {code}, as after {signal}"),
        (Some(code), None) => format!("exited with status {code}"),
        (None, signal) => format!("was killed by {}", signal.unwrap_or_default()),
    };
    let hint = match (status.code(), signal) {
        _ if WORDS_FOR_A_TERMINAL.iter().any(|words| log.ending().contains(words)) => Some(
            "runs have no terminal, so a program cannot ask a question; give it the answer in an option or a file",
        ),
        (Some(1), _) if log.is_empty() => Some(MAY_HAVE_FOUND_NOTHING),
        (_, Some(signal)) if signal == Signal::XFSZ.as_raw() => return (what, Some(file_size_advice())),
        _ if was_for_memory.is_none() => {
            Some("if it ran out of memory, --memory-per-run makes a node run fewer at once")
        }
        _ => None,
    };
    (what, hint.map(str::to_owned))
}
