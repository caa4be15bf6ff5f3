//! The options that every job takes, and their defaults.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use marla_common::fault::{Fault, MASTER};
use marla_common::input::absolute;
use marla_common::options::{
    DEFAULT_WAIT, Granularity, MOST_CORES, MOST_LOCAL_WORKERS, Policy, Quorum, Rules, RunOptions,
};
use marla_common::spec::Output;
use marla_common::text::{OsText, parse_size, parse_time};
use marla_common::{Error, IoContext, Result};

use crate::cluster_file::{self, Described};
use crate::launch::{LaunchArgs, LocalWorker, Workers};

pub const EVERY_INTERFACE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

#[derive(Args)]
pub struct OutputArg {
    /// The output: one file, or with a final / a folder
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,
}

pub fn output_at(path: &Path, is_folder: bool) -> Result<Output> {
    let resolved = absolute(path)
        .doing("write the output", path)
        .map_err(|error| error.hint("its folder must exist"))?;
    Ok(Output { path: OsText::new(resolved), is_folder })
}

impl OutputArg {
    pub fn resolve(&self) -> Result<Output> {
        output_at(&self.output, self.output.as_os_str().as_bytes().ends_with(b"/"))
    }
}

#[derive(Args)]
pub struct RunArgs {
    /// Local worker processes, which share the cores; with 0, wait for `marla worker` [default: a worker on each
    /// node of the Slurm, PBS, LSF or SGE allocation that marla is in, else 1]
    #[arg(conflicts_with_all = ["hosts", "slurm"])]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MOST_LOCAL_WORKERS)), help_heading = "Workers")]
    pub workers: Option<u32>,
    #[command(flatten)]
    pub launch: LaunchArgs,
    /// Start the nodes that this TOML file describes: emulated ones, or hosts with their racks
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workers", "hosts", "slurm"], help_heading = "Workers")]
    pub cluster: Option<PathBuf>,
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
    #[arg(long, value_name = "P", help_heading = "Scheduling")]
    #[arg(value_parser = PossibleValuesParser::new(Policy::ALL.map(Policy::name)).try_map(|name| name.parse::<Policy>()))]
    pub policy: Option<Policy>,
    /// Cut each stage into N tasks
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Scheduling")]
    pub tasks: Option<u64>,
    /// Cut each stage into K tasks for every node
    #[arg(long, value_name = "K", value_parser = value_parser!(u64).range(1..), conflicts_with = "tasks", help_heading = "Scheduling")]
    pub tasks_per_node: Option<u64>,
    /// Duplicate stragglers [default: on for built-in jobs under adaptive]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = "Scheduling")]
    pub speculate: Option<bool>,
    /// Start from the node ranks in this file, and save them there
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
    /// How long one run of your program may take
    #[arg(long, value_name = "TIME", value_parser = parse_span, help_heading = "Resources")]
    pub timeout: Option<Duration>,
    /// Each worker's memory for sorting and merging [default: 128MiB for each core]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Resources")]
    pub buffer_size: Option<u64>,

    /// Tries for each unit
    #[arg(long, value_name = "N", default_value_t = Rules::default().attempts, value_parser = value_parser!(u32).range(1..), help_heading = "Faults")]
    pub attempts: u32,
    /// Strikes that blacklist a node
    #[arg(long, value_name = "N", default_value_t = Rules::default().strikes, value_parser = value_parser!(u32).range(1..), help_heading = "Faults")]
    pub strikes: u32,
    /// Silence after which a worker is lost
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_span, help_heading = "Faults")]
    pub lease: Duration,
    /// Patience with no workers [default: 60s; no limit with --workers 0]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Faults")]
    pub wait: Option<Duration>,
    /// Inject fail, crash, hang, slow=4, corrupt, drop=0.2 or mute=3s, at 2s, 40% or attempt=1-3; repeats
    #[arg(long, value_name = "NODE:KIND[=ARG][@WHEN]", help_heading = "Faults")]
    pub fault: Vec<Fault>,
    /// Check the result, on another node if there is one, before it is committed
    #[arg(long, help_heading = "Faults")]
    pub verify: bool,

    /// Take options from this TOML file; flags win
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub config: Option<PathBuf>,
    /// Write a JSON report here, however the job ends
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub report: Option<PathBuf>,
    /// Keep the job's state here [default: .marla/NAME beside the output NAME]
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    pub job_dir: Option<PathBuf>,
    /// Replace an existing output, once the new one is complete
    #[arg(long, help_heading = "Files")]
    pub overwrite: bool,
    /// Discard finished work and start over
    #[arg(long, help_heading = "Files")]
    pub fresh: bool,
    /// Keep finished work although a command or script has changed
    #[arg(long, conflicts_with = "fresh", help_heading = "Files")]
    pub resume: bool,
    /// Flush everything, so that the output survives a power loss
    #[arg(long, help_heading = "Files")]
    pub sync: bool,
    /// Print errors only
    #[arg(short, long, help_heading = "Files")]
    pub quiet: bool,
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

/// What a job adds to the defaults.
#[derive(Default)]
pub struct Traits {
    /// Users' programs may have side effects, so they are not duplicated unless the user asks.
    pub runs_programs: bool,
    pub can_verify: bool,
    pub keep_going: bool,
    pub ok_exits: Vec<i32>,
    pub needs_all_nodes: bool,
}

impl RunArgs {
    /// Whether the workers are on this machine, so that a program missing here is missing for them.
    pub fn runs_here(&self) -> bool {
        let names_hosts = |path: &PathBuf| matches!(cluster_file::load(path), Ok(Described::Real { .. }));
        self.workers != Some(0)
            && !self.launch.names_other_nodes()
            && !self.cluster.as_ref().is_some_and(names_hosts)
    }

    pub fn resolve(&self, traits: Traits) -> Result<(RunOptions, Workers)> {
        let (mut cluster, mut racks) = (None, BTreeMap::new());
        let workers = match (self.cluster.as_deref().map(cluster_file::load).transpose()?, self.workers) {
            (Some(Described::Emulated(emulated)), _) => {
                Workers::Local(LocalWorker::emulating(cluster.insert(emulated)))
            }
            (Some(Described::Real { hosts, racks: known }), _) => {
                racks = known;
                self.launch.over_ssh(hosts)?
            }
            (None, Some(count)) => Workers::Local(LocalWorker::sharing_cores(count)),
            (None, None) => self.launch.choose()?,
        };
        let names = workers.names();
        self.check_faults(&names)?;
        if self.verify && !traits.can_verify {
            return Err(Error::invalid("this job has no check of its result for --verify to run")
                .hint("leave it out; every piece is checksummed all the same"));
        }
        let granularity =
            self.tasks.map(Granularity::Tasks).or(self.tasks_per_node.map(Granularity::TasksPerNode));
        let policy =
            self.policy.unwrap_or(if granularity.is_some() { Policy::Marla } else { Policy::Adaptive });
        let counts_nodes = granularity.is_some() || policy != Policy::Adaptive || traits.needs_all_nodes;
        let is_experiment = !self.fault.is_empty() || cluster.is_some() || self.placement.is_some();
        let usual = if counts_nodes || is_experiment { Quorum::AllStarted } else { Quorum::AtLeast(1) };
        let rules = Rules {
            policy,
            granularity,
            quorum: self.min_nodes.map_or(usual, Quorum::AtLeast),
            speculate: self.speculate.unwrap_or(policy == Policy::Adaptive && !traits.runs_programs),
            keep_going: traits.keep_going,
            tune_ranks: self.tune_ranks,
            attempts: self.attempts,
            strikes: self.strikes,
            lease: self.lease,
            wait: self.wait.or((!workers.are_none()).then_some(DEFAULT_WAIT)),
        };
        let stored = |path: &Option<PathBuf>| {
            path.as_deref().map(|path| absolute(path).doing("use", path).map(OsText::new)).transpose()
        };
        let expects_others = !workers.are_local()
            || names.is_empty()
            || self.min_nodes.is_some_and(|needed| needed as usize > names.len());
        let options = RunOptions {
            rules,
            cores: self.cores,
            cores_per_run: self.cores_per_run,
            memory_per_run: self.memory_per_run,
            timeout: self.timeout,
            ok_exits: traits.ok_exits,
            buffer_size: self.buffer_size,
            faults: self.fault.clone(),
            cluster,
            racks,
            ranks: stored(&self.ranks)?,
            placement: stored(&self.placement)?,
            listen: self.listen.or(expects_others.then_some(EVERY_INTERFACE)),
            verify: self.verify,
            sync: self.sync,
            overwrite: self.overwrite,
            fresh: self.fresh,
            resume: self.resume,
        };
        Ok((options, workers))
    }

    /// With `--workers 0` or `--slurm`, any name may still come.
    fn check_faults(&self, workers: &[String]) -> Result<()> {
        let is_known = |fault: &&Fault| fault.node == MASTER || workers.contains(&fault.node);
        match (self.fault.iter().find(|fault| !is_known(fault)), workers) {
            (Some(fault), [first, ..]) => {
                let last = workers.last().filter(|_| workers.len() > 1).map(|last| format!(" to {last}"));
                Err(Error::invalid(format!("--fault {}: there is no node called {}", fault.text, fault.node))
                    .hint(format!("this run has {first}{} and {MASTER}", last.unwrap_or_default())))
            }
            _ => Ok(()),
        }
    }
}
