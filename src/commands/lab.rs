//! The experimenter's commands: `marla sweep`, `marla simulate` and `marla plan`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Args, CommandFactory, FromArgMatches, Subcommand, value_parser};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use marla_common::options::RunOptions;
use marla_common::system::{host_name, own_program};
use marla_common::text::{counted, grouped, printable, shown, time};
use marla_common::wire::RELEASE;
use marla_common::{Error, Result};
use marla_lab::experiment::{CommandLine, Experiment, Purpose};
use marla_lab::plan::{self, Outlook, Plan};
use marla_lab::sweep::{Ending, Machine, News, Request, Sweep};
use tokio::signal::unix::SignalKind;

use super::{block_on, caught};
use crate::cli::Cli;
use crate::exit::Failure;
use crate::run_options::{RunArgs, Traits};
use crate::{config, console, machine};

/// A batch log gets a plain line this often in place of a bar.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum LabCommand {
    /// Run a grid of settings, with repeats, and write tables and plots; the same command resumes
    #[command(after_help = "Example:\n  \
        printf '[set]\\nsize = 2000\\n[grid]\\nworkers = [1, 2]\\ntasks-per-node = [1, 4]\\n' > grid.toml\n  \
        marla sweep grid.toml -o results")]
    Sweep(SweepArgs),
    /// The same in virtual time, with the real scheduler and modelled nodes
    #[command(after_help = "Example:\n  marla simulate configs/marla-two-level.toml -o results")]
    Simulate(SweepArgs),
    /// Predict a job's time under each policy, name the bottleneck, and weigh upgrades
    #[command(after_help = "Example:\n  marla plan configs/upgrade-plan.toml")]
    Plan {
        /// A sweep file, with an [[upgrade]] table for each upgrade
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct SweepArgs {
    /// A TOML file: keys for every run under [set], and lists of values under [grid]
    file: PathBuf,
    /// The folder for runs.csv, summary.csv and plots/
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Runs side by side; real ones may then disturb each other [default: 1; one for each core in simulation]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    at_once: Option<u32>,
    /// Print errors only
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(command: LabCommand) -> Result<(), Failure> {
    let (purpose, args) = match command {
        LabCommand::Sweep(args) => (Purpose::Sweep, args),
        LabCommand::Simulate(args) => (Purpose::Simulate, args),
        LabCommand::Plan { file } => {
            let experiment = read(&file, Purpose::Plan, false)?;
            let plan = plan::plan(&experiment, machine::cores() as usize).map_err(Failure::after_start)?;
            console::print(&describe(&plan));
            return Ok(());
        }
    };
    block_on(async {
        let (interrupt, terminate) = (caught(SignalKind::interrupt()), caught(SignalKind::terminate()));
        tokio::select! {
            biased;
            () = interrupt => Err(Failure::interrupted(Error::resumable("interrupted"))),
            () = terminate => Err(Failure::after_start(Error::resumable("stopped by SIGTERM"))),
            ended = tokio::task::spawn_blocking(move || sweep(purpose, &args)) => {
                ended.map_err(|error| Failure::after_start(Error::failed(error.to_string())))?
            }
        }
    })
}

fn read(file: &Path, purpose: Purpose, quiet: bool) -> Result<Experiment, Failure> {
    let experiment = Experiment::read(file, purpose, &Grammar::new()).map_err(Failure::before_start)?;
    experiment.notes.iter().filter(|_| !quiet).for_each(|note| console::say(note));
    Ok(experiment)
}

fn sweep(purpose: Purpose, args: &SweepArgs) -> Result<(), Failure> {
    let experiment = read(&args.file, purpose, args.quiet)?;
    let program = own_program().map_err(Failure::before_start)?;
    let at_once = args.at_once.unwrap_or(if purpose == Purpose::Sweep { 1 } else { machine::cores() });
    let request = Request { folder: &args.output, program: &program, machine: this_machine(at_once) };
    let sweep = Sweep::open(&experiment, request).map_err(Failure::before_start)?;
    let (began, mut progress) = (Instant::now(), Progress::new(args.quiet));
    let ending = sweep.run(|news| progress.show(news));
    progress.bar.finish_and_clear();
    let Ending { ran, failed, plots } = ending.map_err(Failure::after_start)?;
    if !args.quiet {
        let verb = if purpose == Purpose::Sweep { "made" } else { "simulated" };
        let (runs, plots) = (counted(ran as u64, "run"), counted(plots.len() as u64, "plot"));
        let (took, folder) = (time(began.elapsed()), shown(&args.output));
        console::say(&format!(
            "{verb} {runs} in {took}; wrote runs.csv, summary.csv and {plots} in {folder}"
        ));
    }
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
        program: format!("{:016x}", machine::program_checksum()),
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

struct Progress {
    bar: ProgressBar,
    is_quiet: bool,
    total: u64,
    logged: Instant,
}

impl Progress {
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

    fn show(&mut self, news: News) {
        let say = |text: &str| self.bar.suspend(|| console::say(text));
        match news {
            News::Failed { run, error } => say(&format!("{run} failed: {error}")),
            _ if self.is_quiet => {}
            News::Began { kept, total } => {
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
            News::Ran { done, left } => {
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

fn seconds(value: f64) -> String {
    format!("{value:.*} s", if value < 100.0 { 2 } else { 0 })
}

/// `seconds`, and how that differs from the cluster as it is.
fn compared(value: f64, before: Option<f64>) -> String {
    let change = |before: f64| format!(" ({:+.0}%)", (100.0 * (value / before - 1.0)).round() + 0.0);
    seconds(value) + &before.map(change).unwrap_or_default()
}

fn describe(Plan { settings, outlooks }: &Plan) -> String {
    let mut table = Table::new();
    let names = outlooks.iter().map(|outlook| printable(&outlook.name));
    table.load_preset(presets::NOTHING).set_header(["simulated time".to_owned()].into_iter().chain(names));
    let time_at = |outlook: &Outlook, row: Option<usize>| outlook.seconds[row?].clone().ok();
    for (row, name) in settings.iter().enumerate() {
        let cells = outlooks.iter().enumerate().map(|(column, outlook)| {
            let before = time_at(&outlooks[0], Some(row)).filter(|_| column > 0);
            time_at(outlook, Some(row)).map_or("fails".into(), |value| compared(value, before))
        });
        table.add_row([printable(name)].into_iter().chain(cells));
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let mut text = table.trim_fmt();
    for (column, outlook) in outlooks.iter().enumerate() {
        text += &format!("\n\n{}:", outlook.name);
        if let Some((best, value)) = outlook.best.zip(time_at(outlook, outlook.best)) {
            let before = time_at(&outlooks[0], outlooks[0].best).filter(|_| column > 0);
            text += &format!(" at best {}, with {}", compared(value, before), settings[best]);
        }
        if let [(bottleneck, _), ..] = outlook.needs[..] {
            let needs: Vec<_> =
                outlook.needs.iter().map(|&(what, need)| format!("{what} {}", seconds(need))).collect();
            text += &format!("\n  bottleneck: {bottleneck} (least times: {})", needs.join(", "));
        }
        if let Some(why) = outlook.seconds.iter().find_map(|seconds| seconds.as_ref().err()) {
            text += &format!("\n  where it fails: {why}");
        }
    }
    text
}

/// `marla run`'s own grammar, as sweep files are checked against it.
struct Grammar {
    marla: std::cell::RefCell<clap::Command>,
    jobs: clap::Command,
    run_options: clap::Command,
}

/// clap's first paragraph, as one line.
fn refusal(error: clap::Error) -> Error {
    let text = error.to_string();
    let words =
        text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().split_whitespace();
    Error::invalid(words.collect::<Vec<_>>().join(" "))
}

impl Grammar {
    fn new() -> Self {
        let marla = Cli::command();
        let jobs = marla.find_subcommand("run").cloned().unwrap_or_default();
        let run_options = RunArgs::augment_args(clap::Command::new("run").no_binary_name(true));
        Self { marla: marla.no_binary_name(true).into(), jobs, run_options }
    }

    fn job(&self, name: &str) -> Result<&clap::Command> {
        self.jobs.find_subcommand(name).ok_or_else(|| {
            let names: Vec<_> = self.jobs.get_subcommands().map(clap::Command::get_name).collect();
            Error::invalid(format!("there is no job called {name}"))
                .hint(format!("the jobs are {}", names.join(", ")))
        })
    }
}

impl CommandLine for Grammar {
    fn check_job(&self, job: &str) -> Result<()> {
        self.job(job).map(drop)
    }

    fn flags(&self, job: &str, key: &str, value: &toml::Value) -> Result<Vec<String>> {
        config::flags_for(self.job(job)?, key, value).map(|(_, flags)| flags)
    }

    fn resolve(&self, job: &str, flags: &[String]) -> Result<RunOptions> {
        let is_run_option = |flag: &&String| {
            let name = flag.trim_start_matches('-').split('=').next();
            self.run_options.get_arguments().any(|arg| arg.get_long() == name)
        };
        let matches = self.run_options.clone().try_get_matches_from(flags.iter().filter(is_run_option));
        let args = matches.and_then(|matches| RunArgs::from_arg_matches(&matches)).map_err(refusal)?;
        let (runs_programs, can_verify) = (matches!(job, "stream" | "each"), job == "matmul");
        args.resolve(Traits { runs_programs, can_verify, ..Traits::default() }).map(|(options, _)| options)
    }

    fn check(&self, arguments: &[String]) -> Result<()> {
        self.marla.borrow_mut().try_get_matches_from_mut(arguments).map(drop).map_err(refusal)
    }

    fn cores(&self) -> u32 {
        machine::cores()
    }
}
