//! `marla worker`.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use marla_common::gpus::NodeGpus;
use marla_common::options::MOST_CORES;
use marla_common::text::parse_time;
use marla_common::wire::{self, Build, Hello, Launched};
use marla_common::{Epoch, IoContext, log_line};
use marla_launch::{OwnAllocation, WORKER_ERROR_PREFIX, run_on_every_node, usable_time};
use marla_pool::follow_agent;
use marla_storage::system::{program_checksum, raise_open_files_limit, restore_open_files_limit, variable};
use marla_storage::{gpus, machine};
use marla_worker::{AllocationEnd, Worker};
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use tokio::signal::unix::SignalKind;

use super::block_on;
use super::restart::Restart;
use super::signals::{caught, warning};
use crate::exit::{self, Failure};
use crate::{console, jobs, logging};

#[derive(Args)]
pub struct WorkerArgs {
    /// The job's output, or its job directory
    pub(super) job: PathBuf,
    /// The node's name, which strikes and ranks belong to [default: the host's]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) name: Option<String>,
    /// Threads, and subtasks per task; wins over the job's --cores [default: what this machine has]
    #[arg(long, value_name = "C", value_parser = value_parser!(u32).range(1..=i64::from(MOST_CORES)))]
    cores: Option<u32>,
    /// How long to wait for a master [default: no limit for the first, then the job's --wait]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(super) wait: Option<Duration>,
    /// How long this worker may run; it leaves shortly before then [default: what the batch system says, if any]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    time_left: Option<Duration>,
    /// Print errors only
    #[arg(short, long)]
    pub(super) quiet: bool,
    /// From the local launcher: the master's epoch, which of how many workers on this machine this is, the master's
    /// process, and the limit on open files that the master was started with.
    #[arg(long, hide = true, value_parser = parse_local)]
    local: Option<[u32; 5]>,
    /// From a pool's agent: the same, with 0 for a master on another machine. Slots are granted on standard input.
    #[arg(long, hide = true, value_parser = parse_local)]
    pooled: Option<[u32; 5]>,
    /// From the other launchers: the master's epoch.
    #[arg(long, hide = true)]
    launched: Option<u32>,
    /// Which of the master's allocations this is.
    #[arg(long, hide = true)]
    allocation: Option<u32>,
    /// Leave when standard input closes.
    #[arg(long, hide = true)]
    tethered: bool,
    /// From Slurm's launchers, which pass on few variables: keep the others, since the site has set them for the job.
    #[arg(long, hide = true)]
    pub(super) keep_variables: bool,
    /// From the script of a submitted allocation: do not work, but start this worker on each of its nodes.
    #[arg(long, hide = true)]
    pub(super) on_every_node: bool,
    /// The master's MARLA_LOG, since ssh and batch systems may not pass the environment on.
    #[arg(long, hide = true)]
    log: Option<String>,
}

fn parse_local(text: &str) -> Result<[u32; 5], String> {
    let numbers: Option<Vec<u32>> = text.split(',').map(|number| number.parse().ok()).collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(|| "this is for marla's own use".into())
}

async fn input_closes() {
    let _ = tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink())).await;
}

/// Finds out when the worker's allocation ends. The future that this gives keeps `end` up to date, and resolves when the
/// worker should leave.
async fn time_limit(given: Option<Instant>, may_ask: bool, end: AllocationEnd) -> impl Future<Output = ()> {
    /// The first answer is waited for, since a worker that seems to have no limit is given any unit.
    const PATIENCE: Duration = Duration::from_secs(5);
    let mut allocation = OwnAllocation::find().filter(|_| may_ask && given.is_none());
    end.set(match &mut allocation {
        Some(allocation) => tokio::time::timeout(PATIENCE, allocation.ask()).await.ok().flatten(),
        None => given,
    });
    async move {
        match (allocation, given) {
            (Some(mut allocation), _) => allocation.run_out(|moment| end.set(moment)).await,
            (None, Some(moment)) => tokio::time::sleep_until(moment.into()).await,
            (None, None) => std::future::pending().await,
        }
    }
}

/// Identifies this build of marla. If the master started this process, `master` is its process id. The two then run
/// the same file, unless it was replaced in between, and the checksum need not be computed.
fn build(master: Option<u32>) -> Build {
    let program = |process: String| {
        std::fs::metadata(format!("/proc/{process}/exe")).map(|meta| (meta.dev(), meta.ino())).ok()
    };
    match master.and_then(|master| program(master.to_string())) {
        Some(masters) if Some(masters) == program("self".into()) => Build::Masters,
        _ => Build::Checksum(program_checksum()),
    }
}

/// What a worker, or a pool's agent, says of itself.
pub(super) struct Introduction {
    pub hello: Hello,
    /// Goes in front of each line that it prints.
    pub label: String,
    pub only_epoch: Option<Epoch>,
    pub is_local: bool,
}

pub(super) fn start_on_every_node() -> Result<(), Failure> {
    block_on(async { run_on_every_node(warning()).await.map_err(Failure::after_start) })
}

/// Readies this process, which the log calls `role`. `None` if its parent has already gone.
pub(super) fn introduce(args: &WorkerArgs, role: &str) -> Result<Option<Introduction>, Failure> {
    let [epoch, place, sharing, master, open_files] =
        args.local.or(args.pooled).map_or([None; 5], |local| local.map(Some));
    let is_local = args.local.is_some();
    if let Some(master) = master.filter(|_| is_local) {
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        if getppid() != Pid::from_raw(master as i32) {
            return Ok(None);
        }
    }
    open_files.inspect(|&limit| restore_open_files_limit(limit.into()));
    raise_open_files_limit();
    let launched = args.launched.map(|_| Launched { allocation: args.allocation });
    // A worker that a launcher started under Slurm uses all the cores that the job has on this node.
    let given_cores = args.cores.or(args.launched.and(machine::slurm_cores()));
    let name = args.name.clone().unwrap_or_else(machine::node_name);
    let log_filter = args.log.clone().or_else(|| variable(log_line::VARIABLE));
    logging::start(log_filter, format_args!("{role} {name}")).map_err(Failure::before_start)?;
    let label = match () {
        () if is_local => WORKER_ERROR_PREFIX.to_owned(),
        // srun and the logs of batch systems mix the lines of all nodes, so each line names its node.
        () if args.launched.is_some() && (args.name.is_none() || !args.tethered) => format!("{name}: "),
        () => String::new(),
    };
    let hello = Hello {
        release: wire::RELEASE.into(),
        name,
        process: RandomState::new().hash_one(std::process::id()),
        cores: given_cores.unwrap_or_else(machine::cores),
        cores_given: args.cores.is_some() && !is_local && launched.is_none(),
        processors: Some(machine::cores()),
        memory: machine::memory() / u64::from(sharing.unwrap_or(1).max(1)),
        gpus: NodeGpus { local_place: place.zip(sharing), ..gpus::find() },
        clock: machine::clock(),
        kernel: marla_jobs::matmul::kernel().map_err(Failure::before_start)?.name().into(),
        launched,
        build: Some(build(master)),
    };
    Ok(Some(Introduction { hello, label, only_epoch: epoch.or(args.launched).map(Epoch), is_local }))
}

/// Catches the signals, and keeps `end` up to date. The future that this gives resolves when the process should leave,
/// and says whether that is for Ctrl-C.
pub(super) async fn leave_request(
    args: &WorkerArgs,
    started: Instant,
    end: AllocationEnd,
) -> impl Future<Output = bool> + use<> {
    let (interrupt, terminate) = (caught(SignalKind::interrupt()), caught(SignalKind::terminate()));
    let (warning, is_quiet, is_tethered) = (warning(), args.quiet, args.tethered);
    let given_end = args.time_left.map(|left| started + usable_time(left, left));
    // A master finds out the limits of the workers that it starts.
    let time_is_up = time_limit(given_end, args.local.is_none() && args.launched.is_none(), end).await;
    async move {
        tokio::select! {
            () = interrupt => return true,
            () = terminate => {}
            _ = warning => {}
            () = time_is_up => {
                if !is_quiet {
                    console::say("leaving: this allocation is about to reach its time limit");
                }
            }
            () = input_closes(), if is_tethered => {}
        }
        false
    }
}

pub fn run(args: WorkerArgs) -> Result<(), Failure> {
    if args.on_every_node {
        return start_on_every_node();
    }
    let Some(Introduction { hello, label, only_epoch, is_local }) = introduce(&args, "worker")? else {
        return Ok(());
    };
    let restart = Restart::new(args.keep_variables);
    let started = restart.started;
    let worker = Worker {
        job: args.job.clone(),
        hello,
        may_rename: args.name.is_none(),
        only_epoch,
        wait: args.wait,
        environment: (!is_local).then(|| Box::new(restart) as _),
        executors: Arc::new(jobs::executor),
        slots: Default::default(),
        allocation_end: AllocationEnd::default(),
        notify: Box::new({
            let (label, is_quiet) = (label.clone(), args.quiet || is_local);
            move |text| {
                if !is_quiet {
                    console::say(&format!("{label}{text}"))
                }
            }
        }),
    };
    let was_interrupted = AtomicBool::new(false);
    let serve = async {
        let request = leave_request(&args, started, worker.allocation_end.clone()).await;
        let dismissal =
            args.pooled.map(|_| follow_agent(worker.slots.clone(), worker.allocation_end.clone()));
        let asked_to_leave = async {
            tokio::select! {
                is_interrupt = request => was_interrupted.store(is_interrupt, Ordering::Relaxed),
                Some(()) = async { dismissal?.await; Some(()) } => {}
            }
        };
        Ok(marla_worker::work(worker, asked_to_leave).await)
    };
    let served = marla_jobs::adopting_orphans(|| block_on(serve)).doing("start", "the worker");
    let result = served.map_err(Failure::before_start)??;
    marla_jobs::end_programs();
    if was_interrupted.into_inner() {
        exit::by_interrupt();
    }
    result.map_err(|error| Failure::after_start(error).labelled(label))
}
