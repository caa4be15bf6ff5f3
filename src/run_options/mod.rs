//! The options that every job takes, and their defaults.

mod output;
mod pool;
mod resolve;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PathBufValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use marla_common::Result;
use marla_common::fault::{Fault, parse_faults};
use marla_common::gpus::GpusPerRun;
use marla_common::options::{Leftovers, MOST_CORES, MOST_LOCAL_WORKERS, Rules, StrikeRule};
use marla_common::text::{parse_size, parse_time};
use marla_launch::{LAUNCHER_GROUP, LaunchArgs};
use marla_scheduler::policy::{self, Policy};

pub use output::{OutputArg, named_output, output_at};
pub use resolve::{EVERY_INTERFACE, Tolerance};

/// Those of one flag. Under this name clap takes them for one value.
type Faults = Vec<Fault>;

#[derive(Args)]
pub struct RunArgs {
    /// Local worker processes, which share the cores; with 0, wait for `marla worker` [default: a worker on each
    /// node of the Slurm, PBS, LSF or SGE allocation that marla is in, else 1]
    #[arg(group = LAUNCHER_GROUP)]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MOST_LOCAL_WORKERS)), help_heading = "Workers")]
    pub workers: Option<u32>,
    #[command(flatten)]
    pub launch: LaunchArgs,
    /// Start the nodes that this TOML file describes: emulated ones, or hosts with their racks
    #[arg(long, value_name = "FILE", group = LAUNCHER_GROUP, help_heading = "Workers")]
    pub cluster: Option<PathBuf>,
    /// Take slots from the pool in this folder, beside its other jobs [default: MARLA_POOL]
    #[arg(long, value_name = "DIR", group = LAUNCHER_GROUP, help_heading = "Workers")]
    pub pool: Option<PathBuf>,
    /// The job's claim on the pool, beside the other jobs' weights [default: 1]
    #[arg(long, value_name = "W", value_parser = pool::parse_weight, help_heading = "Workers")]
    pub weight: Option<f64>,
    /// Wait for N workers before the first task
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Workers")]
    pub min_nodes: Option<u32>,
    /// Threads, and subtasks per task, on every node [default: what each has]
    #[arg(long, value_name = "C", value_parser = value_parser!(u32).range(1..=i64::from(MOST_CORES)), help_heading = "Workers")]
    pub cores: Option<u32>,
    /// Where the master listens; off loopback it uses TLS [default: loopback if all workers are local, else every interface]
    #[arg(long, value_name = "ADDR", value_parser = parse_address, help_heading = "Workers")]
    pub listen: Option<SocketAddr>,

    /// How tasks are sized [default: adaptive; marla with --tasks or --tasks-per-node]
    #[arg(long, value_name = "P", ignore_case = true, help_heading = "Scheduling")]
    #[arg(value_parser = PossibleValuesParser::new(policy::ALL.iter().map(|policy| policy.name)).try_map(|name| Policy::named(&name).ok_or("there is no such policy")))]
    pub policy: Option<&'static Policy>,
    /// Cut each stage into N tasks
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Scheduling")]
    pub tasks: Option<u64>,
    /// Cut each stage into K tasks for every node
    #[arg(long, value_name = "K", value_parser = value_parser!(u64).range(1..), conflicts_with = "tasks", help_heading = "Scheduling")]
    pub tasks_per_node: Option<u64>,
    /// Duplicate stragglers [default: on for built-in jobs under adaptive]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = "Scheduling")]
    pub speculate: Option<bool>,
    /// Start from the node ranks in this file, and save them there; a pool's folder gives that pool's ranks
    #[arg(long, value_name = "FILE", help_heading = "Scheduling")]
    pub ranks: Option<PathBuf>,
    /// Let ActCap tune its coefficients a, b and c
    #[arg(long, help_heading = "Scheduling")]
    pub tune_ranks: bool,
    /// Read the blocks that `marla place` copied from the nodes' own disks
    #[arg(long, value_name = "FILE", help_heading = "Scheduling")]
    pub placement: Option<PathBuf>,

    /// Cores that one run of your program needs [default: 1]
    #[arg(long, value_name = "T", value_parser = value_parser!(u32).range(1..), help_heading = "Resources")]
    pub cores_per_run: Option<u32>,
    /// Memory that one run of your program needs
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Resources")]
    pub memory_per_run: Option<u64>,
    /// GPUs that one run of your program gets for itself; with a fraction such as 0.5, runs share one
    #[arg(long, value_name = "N", help_heading = "Resources")]
    pub gpus_per_run: Option<GpusPerRun>,
    /// Where a batch job lists no GPUs for a node, use all that the node has
    #[arg(long, requires = "gpus_per_run", help_heading = "Resources")]
    pub all_gpus: bool,
    /// How long one run of your program may take
    #[arg(long, value_name = "TIME", value_parser = parse_span, help_heading = "Resources")]
    pub timeout: Option<Duration>,
    /// Wait for the processes that a run leaves behind, or kill them, for helpers that are meant to be left
    #[arg(
        long,
        value_name = "wait|kill",
        default_value = "wait",
        hide_possible_values = true,
        help_heading = "Resources"
    )]
    #[arg(value_parser = PossibleValuesParser::new(["wait", "kill"]).map(|name| if name == "kill" { Leftovers::Kill } else { Leftovers::Wait }))]
    pub leftovers: Leftovers,
    /// Each worker's memory for sorting, merging and multiplying [default: 128MiB for each core]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Resources")]
    pub buffer_size: Option<u64>,

    /// Tries for each unit
    #[arg(long, value_name = "N", default_value_t = Rules::default().attempts, value_parser = value_parser!(u32).range(1..), help_heading = "Faults")]
    pub attempts: u32,
    /// Strikes that blacklist a node
    #[arg(long, value_name = "N", default_value_t = Rules::default().strikes, value_parser = value_parser!(u32).range(1..), help_heading = "Faults")]
    pub strikes: u32,
    /// fair: a strike needs a node that fails clearly more than its peers, and outages are waited out; paper: every
    /// failure that another node makes good is one
    #[arg(
        long,
        value_name = "fair|paper",
        default_value = "fair",
        hide_possible_values = true,
        help_heading = "Faults"
    )]
    #[arg(value_parser = PossibleValuesParser::new(["fair", "paper"]).map(|name| if name == "paper" { StrikeRule::Paper } else { StrikeRule::Fair }))]
    pub strike_rule: StrikeRule,
    /// Silence after which a worker is lost
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_span, help_heading = "Faults")]
    pub lease: Duration,
    /// Patience with no workers, or with an outage [default: 60s; no limit for workers with --workers 0]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Faults")]
    pub wait: Option<Duration>,
    /// Inject fail, flaky=0.1, crash, hang, slow=4, corrupt, drop=0.2, mute=3s, io-error=0.1, stale=0.1, stall=3s or full,
    /// at 2s, 40% or attempt=1-3; repeats
    #[arg(long, value_name = "NODE:KIND[=ARG][@WHEN]", value_parser = parse_faults, help_heading = "Faults")]
    pub fault: Vec<Faults>,
    /// Check the result, on another node if there is one, before it is committed
    #[arg(long, help_heading = "Faults")]
    pub verify: bool,

    /// Take options from this TOML file; flags win
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub config: Option<PathBuf>,
    /// Write a JSON report here, however the job ends
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub report: Option<PathBuf>,
    /// For each: write a CSV or TSV table here, with every item's status and cost, however the job ends
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub results: Option<PathBuf>,
    /// Keep the job's state here [default: .marla/NAME beside the output NAME]
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    pub job_dir: Option<PathBuf>,
    /// Replace an existing output, once the new one is complete
    #[arg(long, help_heading = "Files")]
    pub overwrite: bool,
    /// Discard finished work and start over, even if the job has finished
    #[arg(long, help_heading = "Files")]
    pub fresh: bool,
    /// Keep finished work although the command, or something that it depends on, has changed
    #[arg(long, conflicts_with = "fresh", help_heading = "Files")]
    pub resume: bool,
    /// Redo what is out of date, and nothing else; `each` keeps the result of every item that has not changed
    #[arg(long, conflicts_with_all = ["fresh", "resume"], help_heading = "Files")]
    pub update: bool,
    /// Also flush each finished unit, so that no power loss costs any; with off, flush nothing, for scratch data
    /// [default: the output is flushed before it gets its name]
    #[arg(long, value_name = "off", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = "Files")]
    pub sync: Option<bool>,
    /// Print errors only
    #[arg(short, long, help_heading = "Files")]
    pub quiet: bool,
    /// From the Python package, with the folder that it has made for this job: stop when standard input closes, print
    /// only notices and lines of progress, and remove the folder at the end.
    #[arg(long, hide = true, value_parser = PathBufValueParser::new().try_map(parse_callers_folder))]
    pub for_caller: Option<PathBuf>,
}

/// The folder will be removed, so no other than the package's own is accepted.
fn parse_callers_folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    let is_own = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".marla-python-"));
    if is_own { Ok(path) } else { Err("this is for marla's own use") }
}

fn parse_span(text: &str) -> Result<Duration, String> {
    Some(parse_time(text)?)
        .filter(|time| *time >= Duration::from_millis(10))
        .ok_or("it must be at least 10ms".into())
}

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let resolve = |text: &str| std::net::ToSocketAddrs::to_socket_addrs(text).ok()?.min();
    let address = text.parse().ok().map(|ip| SocketAddr::new(ip, 0)).or_else(|| resolve(text));
    address.ok_or("write an address with or without a port, such as 0.0.0.0:7000 or 127.0.0.1".into())
}
