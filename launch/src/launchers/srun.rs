//! Inside a Slurm allocation, starts one worker on each node with srun. Each gets all the cores that the job has
//! there.

use std::sync::Arc;

use clap::Args;
use marla_common::Result;
use marla_storage::machine;
use marla_storage::system::variable;
use tokio::process::Command;
use tokio::task::JoinSet;

use super::{Launcher, on_this_node_alone};
use crate::context::{LaunchContext, require};
use crate::host_list::{self, Host};
use crate::{WorkerSet, Workers};

/// With these flags, the failure of one node or worker ends no other, and the workers may use every core of the job.
pub const FLAGS: [&str; 9] = [
    "--job-name=marla",
    "--ntasks-per-node=1",
    "--no-kill",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--overlap",
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",
];

/// srun reads these as options. They describe the job's own tasks, and would shrink or misplace the workers'.
pub const TASK_VARIABLES: [&str; 16] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_GPUS_PER_TASK",
    "SLURM_CPUS_PER_GPU",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_DISTRIBUTION",
    "SLURM_CPU_BIND",
    "SLURM_HINT",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_LABELIO",
    "SLURM_STDINMODE",
];

// It has no flags: it is chosen because marla runs in an allocation.
#[derive(Args)]
pub struct Srun {}

impl Launcher for Srun {
    fn in_allocation(&self) -> Result<Option<Workers>> {
        let Some(allocation) = CurrentAllocation::find()? else { return Ok(None) };
        if let Some(host) = allocation.only_this_node() {
            return Ok(Some(on_this_node_alone(&host)));
        }
        require(
            "srun",
            "this is a Slurm allocation: put srun on PATH, or use just this node with --workers 1",
        )?;
        Ok(Some(Box::new(allocation)))
    }
}

struct CurrentAllocation {
    /// The nodes of each component of the job. Only a heterogeneous job has several components.
    groups: Vec<Vec<String>>,
}

impl CurrentAllocation {
    fn find() -> Result<Option<Self>> {
        const NODES: &str = "SLURM_JOB_NODELIST";
        let nodes_in =
            |name: &str| variable(name).map(|list| host_list::expand(&list).map_err(|error| error.at(name)));
        let mut groups: Vec<_> = (0..)
            .map_while(|group| nodes_in(&format!("{NODES}_HET_GROUP_{group}")))
            .collect::<Result<_>>()?;
        if groups.is_empty() {
            groups.extend(nodes_in(NODES).transpose()?);
        }
        if groups.is_empty() || variable("SLURM_JOB_ID").is_none() {
            return Ok(None);
        }
        Ok(Some(Self { groups }))
    }

    /// This node, if it is the whole allocation. An allocation of one node may be elsewhere: salloc leaves its shell
    /// on the login node.
    fn only_this_node(&self) -> Option<Host> {
        let here = variable("SLURMD_NODENAME").filter(|here| self.names() == [here.as_str()])?;
        Some(Host { destination: here, cores: None })
    }
}

impl WorkerSet for CurrentAllocation {
    fn names(&self) -> Vec<String> {
        self.groups.concat()
    }

    fn include_this_machine(&self) -> bool {
        self.names().contains(&machine::node_name())
    }

    fn start(self: Box<Self>, context: &Arc<LaunchContext>, tasks: &mut JoinSet<()>) {
        let is_heterogeneous = self.groups.len() > 1;
        for (group, nodes) in self.groups.into_iter().enumerate() {
            let context = context.clone();
            tasks.spawn(async move {
                let ended = run_step(&context, is_heterogeneous.then_some(group), &nodes).await;
                let why = ended.map_or_else(|error| error.message, |()| "srun has ended".into());
                context.give_up_on(&nodes, &why);
            });
        }
    }
}

async fn run_step(context: &Arc<LaunchContext>, group: Option<usize>, nodes: &[String]) -> Result<()> {
    let mut srun = Command::new("srun");
    srun.args(group.map(|group| format!("--het-group={group}"))).args(FLAGS).arg("--input=all");
    srun.args([format!("--nodes={}", nodes.len()), format!("--ntasks={}", nodes.len())]);
    srun.args(context.worker_command()?).arg("--tethered");
    for name in TASK_VARIABLES {
        srun.env_remove(name);
    }
    context.run_tethered(srun, b"", "", nodes).await.map(drop)
}
