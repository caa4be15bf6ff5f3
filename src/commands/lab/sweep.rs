//! `marla sweep` and `marla simulate`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use marla_common::text::{counted, grouped, seconds, shown, time};
use marla_common::wire::RELEASE;
use marla_common::{Error, Result};
use marla_lab::experiment::Purpose;
use marla_lab::sweep::{Machine, Means, Sweep, SweepEvent, SweepOutcome, SweepRequest};
use marla_storage::machine;
use marla_storage::system::{host_name, own_program, program_checksum};

use super::read;
use crate::commands::{block_on, signals};
use crate::console;
use crate::exit::Failure;

/// A batch log gets a plain line this often in place of a bar.
const LOG_EVERY: Duration = Duration::from_secs(10);
const MOST_MEANS_SHOWN: usize = 24;

#[derive(Args)]
pub struct SweepArgs {
    /// A TOML file: keys for every run under [set], and lists of values under [grid]
    file: PathBuf,
    /// The folder for index.html, runs.csv, summary.csv and plots/
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Runs side by side; real ones may then disturb each other [default: 1; one for each core in simulation]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    at_once: Option<u32>,
    /// Discard the runs that the folder holds, and start over
    #[arg(long)]
    fresh: bool,
    /// Keep finished runs although an input, or something that the command names, has changed
    #[arg(long, conflicts_with = "fresh")]
    resume: bool,
    /// Print errors only
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(purpose: Purpose, args: SweepArgs) -> Result<(), Failure> {
    block_on(async {
        let stop = signals::stop_request();
        tokio::select! {
            biased;
            reason = stop => Err(Failure::after_start(Error::resumable(reason))),
            ended = tokio::task::spawn_blocking(move || sweep(purpose, &args)) => {
                ended.map_err(|error| Failure::after_start(Error::failed(error.to_string())))?
            }
        }
    })
}

fn sweep(purpose: Purpose, args: &SweepArgs) -> Result<(), Failure> {
    let experiment = read(&args.file, purpose, args.quiet)?;
    let program = own_program().map_err(Failure::before_start)?;
    let at_once = args.at_once.unwrap_or(if purpose == Purpose::Sweep { 1 } else { machine::cores() });
    let request = SweepRequest {
        folder: &args.output,
        program: &program,
        machine: this_machine(at_once),
        fresh: args.fresh,
        resume: args.resume,
    };
    let sweep = Sweep::open(&experiment, request).map_err(Failure::before_start)?;
    let (began, mut progress) = (Instant::now(), SweepProgress::new(args.quiet));
    let ending = sweep.run(|event| progress.show(event));
    progress.bar.finish_and_clear();
    let SweepOutcome { ran, failed, plots, warnings, means } = ending.map_err(Failure::after_start)?;
    if !args.quiet {
        for Means { setting, mode, seconds: mean, speedup_and_efficiency } in
            means.iter().filter(|_| means.len() <= MOST_MEANS_SHOWN)
        {
            let scaling = speedup_and_efficiency.map_or_else(String::new, |(speedup, efficiency)| {
                format!(", speedup {speedup:5.2}, efficiency {efficiency:.2}")
            });
            console::say(&format!("{:>12}{scaling}, {mode}: {setting}", seconds(*mean)));
        }

        let verb = if purpose == Purpose::Sweep { "made" } else { "simulated" };
        let (runs, plots) = (counted(ran as u64, "run"), counted(plots as u64, "plot"));
        let (took, folder) = (time(began.elapsed()), shown(&args.output));
        console::say(&format!(
            "{verb} {runs} in {took}; wrote index.html, runs.csv, summary.csv and {plots} in {folder}"
        ));
    }
    warnings.iter().for_each(|warning| console::say(&format!("warning: {warning}")));
    if failed == 0 {
        return Ok(());
    }
    let error = Error::failed(format!("{} failed; runs.csv says why", counted(failed as u64, "run")));
    Err(Failure::after_start(error.hint("the same command tries those again, and no others")))
}

fn this_machine(at_once: u32) -> Machine {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let processor = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let system = rustix::system::uname();
    Machine {
        release: RELEASE.into(),
        program: format!("{:016x}", program_checksum()),
        host: host_name(),
        system: [system.sysname(), system.release(), system.machine()]
            .map(|part| part.to_string_lossy())
            .join(" "),
        processor: processor.unwrap_or_default().1.into(),
        cores: machine::cores(),
        memory: machine::memory(),
        at_once,
    }
}

struct SweepProgress {
    bar: ProgressBar,
    is_quiet: bool,
    total: u64,
    logged: Instant,
}

impl SweepProgress {
    fn new(is_quiet: bool) -> Self {
        let style = ProgressStyle::with_template("[{bar:24}] {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = if is_quiet || !std::io::stderr().is_terminal() {
            ProgressBar::hidden()
        } else {
            ProgressBar::new(1)
        };
        Self { bar: bar.with_style(style.progress_chars("=> ")), is_quiet, total: 0, logged: Instant::now() }
    }

    fn show(&mut self, event: SweepEvent) {
        let say = |text: &str| self.bar.suspend(|| console::say(text));
        match event {
            SweepEvent::Failed { run, error } => say(&format!("{run} failed: {error}")),
            _ if self.is_quiet => {}
            SweepEvent::Began { kept, total } => {
                self.total = total as u64;
                let before = if kept > 0 {
                    format!(", {} finished before", grouped(kept as u64))
                } else {
                    String::new()
                };
                say(&format!("{}{before}", counted(self.total, "run")));
                self.bar.set_length(self.total);
                self.bar.set_position(kept as u64);
            }
            SweepEvent::Ran { done, left } => {
                let line =
                    format!("{} of {} runs, {} left", grouped(done as u64), grouped(self.total), time(left));
                if self.bar.is_hidden() && self.logged.elapsed() >= LOG_EVERY {
                    say(&line);
                    self.logged = Instant::now();
                }
                self.bar.set_position(done as u64);
                self.bar.set_message(line);
            }
        }
    }
}
