//! `marla worker`.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, value_parser};
use marla_common::Epoch;
use marla_common::options::MOST_CORES;
use marla_common::text::parse_time;
use marla_common::wire::{self, Hello, Launched};
use marla_worker::Worker;
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use tokio::signal::unix::SignalKind;

use super::block_on;
use super::signals::caught;
use crate::exit::Failure;
use crate::{console, machine, rust_jobs};

#[derive(Args)]
pub struct WorkerArgs {
    /// The job's output, or its job directory
    job: PathBuf,
    /// The node's name, which strikes and ranks belong to [default: the host's]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Threads, and subtasks per task; wins over the job's --cores [default: what this machine has]
    #[arg(long, value_name = "C", value_parser = value_parser!(u32).range(1..=i64::from(MOST_CORES)))]
    cores: Option<u32>,
    /// How long to wait for a master [default: no limit for the first, then the job's --wait]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    wait: Option<Duration>,
    /// Print errors only
    #[arg(short, long)]
    quiet: bool,
    /// From the local launcher: the master's epoch, how many workers share this machine, and the master's process.
    #[arg(long, hide = true, value_parser = parse_local)]
    local: Option<[u32; 3]>,
    /// From the other launchers: the master's epoch.
    #[arg(long, hide = true)]
    launched: Option<u32>,
    /// Which of the master's allocations this is.
    #[arg(long, hide = true)]
    allocation: Option<u32>,
    /// Leave when standard input closes.
    #[arg(long, hide = true)]
    tethered: bool,
}

fn parse_local(text: &str) -> Result<[u32; 3], String> {
    let numbers: Option<Vec<u32>> = text.split(',').map(|number| number.parse().ok()).collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(|| "this is for marla's own use".into())
}

async fn input_closes() {
    let _ = tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink())).await;
}

pub fn run(args: WorkerArgs) -> Result<(), Failure> {
    let [epoch, sharing, master] = args.local.map_or([None; 3], |local| local.map(Some));
    if let Some(master) = master {
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        if getppid() != Pid::from_raw(master as i32) {
            return Ok(());
        }
    }
    let is_local = master.is_some();
    let launched =
        args.launched.map(|_| Launched { allocation: args.allocation, program: machine::program_checksum() });
    // Its launcher asked Slurm for all that the job has on this node.
    let given_cores = args.cores.or(args.launched.and(machine::slurm_cores()));
    let name = args.name.clone().unwrap_or_else(machine::node_name);
    // srun and Slurm's logs mix the words of all nodes.
    let label =
        if args.launched.is_some() && args.name.is_none() { format!("{name}: ") } else { String::new() };
    let hello = Hello {
        release: wire::RELEASE.into(),
        name,
        process: RandomState::new().hash_one(std::process::id()),
        cores: given_cores.unwrap_or_else(machine::cores),
        cores_given: args.cores.is_some() && !is_local && launched.is_none(),
        memory: machine::memory() / u64::from(sharing.unwrap_or(1).max(1)),
        clock: machine::clock(),
        kernel: marla_jobs::matmul::kernel().map_err(Failure::before_start)?.name().into(),
        launched,
    };
    let worker = Worker {
        job: args.job,
        hello,
        may_rename: args.name.is_none(),
        only_epoch: epoch.or(args.launched).map(Epoch),
        wait: args.wait,
        executors: Arc::new(|stage| marla_jobs::executor(stage, rust_jobs::all())),
        notify: Box::new({
            let (label, is_quiet) = (label.clone(), args.quiet || is_local);
            move |text| {
                if !is_quiet {
                    console::say(&format!("{label}{text}"))
                }
            }
        }),
    };
    let result = block_on(async {
        let (interrupt, terminate) = (caught(SignalKind::interrupt()), caught(SignalKind::terminate()));
        let asked_to_leave = async {
            tokio::select! {
                () = interrupt => {}
                () = terminate => {}
                () = input_closes(), if args.tethered => {}
            }
        };
        Ok(marla_worker::work(worker, asked_to_leave).await)
    })?;
    marla_jobs::end_programs();
    // The master has already told the user why it sent a local worker away.
    result.or_else(|error| {
        if is_local && error.kind != marla_common::ErrorKind::Invalid {
            Ok(())
        } else {
            Err(Failure::after_start(error).labelled(label))
        }
    })
}
