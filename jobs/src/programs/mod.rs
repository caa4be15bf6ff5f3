//! Runs users' programs: it feeds their stdin, collects their stdout and stderr, and makes sure that none of their
//! processes is left.
//!
//! `Run::finish` is the way in. `process` supervises one run, `leftovers` waits for the processes that it has put in
//! the background, and `guardian` kills them all if the worker dies. `shell` makes a failure inside a pipeline count.
//!
//! This module knows no job. It must never import `each`, `stream` or `hadoop`, which are built on it.

mod feeder;
mod guardian;
mod leftovers;
pub mod lookup;
mod named;
mod process;
mod shell;
mod shuffling;
mod spawn;
mod stderr;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use marla_common::counters::{Counters, add_counters};
use marla_common::error::file_size_advice;
use marla_common::text::{OsText, first_few, time};
use marla_common::{Error, MAY_HAVE_FOUND_NOTHING, Result};
use marla_job_traits::{StageContext, UnitContext};
use rustix::process::Signal;

pub use feeder::Stdin;
pub use guardian::end_all;
pub use leftovers::adopting_orphans;
pub use named::Programs;
pub use process::{Consume, Limits};
use process::{RunEnding, supervise};
pub use shell::Script;
pub use shuffling::{Dialect, Feed, Map, Shuffling};
use stderr::StderrLog;

/// The variables that set the thread counts of OpenMP and the common BLAS libraries. Without them, each run would start
/// a thread for every core.
const THREAD_COUNTS: [&str; 6] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
];

/// What programs such as shells, ssh, sudo and git say when they cannot reach the user.
const WORDS_FOR_A_TERMINAL: [&str; 4] =
    ["/dev/tty", "a terminal is required", "no tty", "could not read Username"];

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
        let threads = options.cores_per_run.unwrap_or(1).to_string();
        let is_set = |name: &str| {
            std::env::var_os(name).is_some() || command.get_envs().any(|(other, _)| other == name)
        };
        // The BLAS libraries fall back on `OMP_NUM_THREADS`, so a user who has set that has in effect set them all.
        let unset: Vec<_> =
            THREAD_COUNTS.into_iter().filter(|name| !is_set(THREAD_COUNTS[0]) && !is_set(name)).collect();
        command.envs(unset.into_iter().chain(["MARLA_THREADS"]).map(|name| (name, &threads)));
        command
            .env("MARLA_NODE", &stage.node)
            .env("MARLA_INPUT", input)
            .env("MARLA_TASK", unit.task.0.to_string());
        command.env("MARLA_ATTEMPT", (unit.earlier_failures + 1).to_string());
        if command.get_current_dir().is_none() {
            command.current_dir(&stage.manifest.job.directory);
        }
        let limits = Limits { total: options.timeout, idle: None, leftovers: options.leftovers };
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

    /// Runs the program to its end, and passes its stdout to `output`. If this fails, the caller must throw away all
    /// that `output` has received.
    pub fn finish(
        mut self,
        stage: &StageContext,
        unit: &UnitContext<'_>,
        counters: &mut Counters,
        input: Option<Stdin<'_>>,
        output: Consume<'_>,
    ) -> Result<()> {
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
        let ending =
            supervise(&mut self.command, input, output, &mut log, (self.limits, &is_success), unit.control);
        let status_of = |report: &shell::PipelineFailure| ExitStatus::from_raw(report.status << 8);
        let report = log.reports.iter().find(|report| !is_success(status_of(report)));
        let failure = match ending? {
            RunEnding::Unstarted(error) => {
                return Err(lookup::explain_failure_to_start(&self.command, &error, &stage.node));
            }
            RunEnding::Exited(status) => match report.zip(self.script) {
                Some((report, script)) => {
                    let (what, hint) = self.explain(status_of(report), &log);
                    Some((
                        format!(
                            "failed, as `{:.200}` in its pipeline {what}",
                            script.text_of(report).replace('\n', " ")
                        ),
                        hint,
                    ))
                }
                None => (!is_success(status)).then(|| self.explain(status, &log)),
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
            return Ok(());
        };
        let cause = format!("the {} `{:.300}` {what}", self.role, self.shown.replace('\n', " "));
        let message = format!("{cause}{}", log.ending());
        log.close(Some(&cause));
        Err(Error { hint, ..Error::failed(message) })
    }

    /// Puts a failed exit status into words, with a hint if there is a likely cause.
    fn explain(&self, status: ExitStatus, log: &StderrLog) -> (String, Option<String>) {
        // A shell reports a death by signal as the status 128 plus the signal's number.
        let signal =
            status.signal().or(status.code().filter(|code| (129..160).contains(code)).map(|code| code - 128));
        let named =
            signal.map(|signal| ExitStatus::from_raw(signal).to_string().replace("signal:", "signal"));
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
            (_, Some(9)) => Some("if it ran out of memory, --memory-per-run makes a node run fewer at once"),
            _ => None,
        };
        (what, hint.map(str::to_owned))
    }
}
