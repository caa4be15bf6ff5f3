//! Inside a Slurm allocation, starts one worker on each node with srun.

mod step;

use std::sync::Arc;

use clap::Args;
use marla_common::causes::StopReason;
use marla_common::{Error, IoContext, Result};
use marla_storage::machine;
use marla_storage::system::{own_program, variable};
use rustix::process::{Pid, Signal, kill_process};
use tokio::task::JoinSet;

use super::ssh::Ssh;
use super::{Launcher, on_this_node_alone};
use crate::context::{LaunchContext, require};
use crate::host_list::{self, Host};
use crate::{WorkerSet, Workers, slurm};
use step::Step;

/// The flag of `marla worker` that leads to [`run_on_every_node`].
pub const ON_EVERY_NODE: &str = "--on-every-node";
/// A worker's own variables stay under Slurm. marla passes few, so the others come from the site's prologs.
const KEEP_VARIABLES: &str = "--keep-variables";

// It has no flags: it is chosen because marla runs in an allocation.
#[derive(Args)]
pub struct Srun {}

impl Launcher for Srun {
    fn in_allocation(&self, _: &Ssh) -> Result<Option<Workers>> {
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

    async fn steps(self) -> Vec<Step> {
        let (is_heterogeneous, mut steps) = (self.groups.len() > 1, Vec::new());
        for (group, nodes) in self.groups.into_iter().enumerate() {
            steps.extend(Step::covering(nodes, is_heterogeneous.then_some(group)).await);
        }
        steps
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
        let context = context.clone();
        tasks.spawn(async move {
            let steps = tokio::select! {
                steps = self.steps() => steps,
                () = context.closing() => return,
            };
            let runs: JoinSet<_> = steps.into_iter().map(|step| run_step(context.clone(), step)).collect();
            let have_left_on_request = runs.join_all().await.into_iter().all(|has_succeeded| has_succeeded);
            // `sbatch --signal` warns the steps and not the script. No other workers will come in their place.
            let job = context.launch.master.job();
            if have_left_on_request && !job.is_closing && !job.has_workers {
                let reason = Error::stopped(
                    "a signal has sent all the workers away, as Slurm's does before a time limit",
                )
                .because(StopReason::OutOfTime);
                context.launch.master.stop(reason.hint("submit or requeue the same script to resume"));
            }
        });
    }
}

/// Returns whether all its workers ended in good order.
async fn run_step(context: Arc<LaunchContext>, step: Step) -> bool {
    let run = async {
        let mut srun = step.srun(slurm::variables_to_pass());
        srun.arg("--input=all").args(context.worker_command()?).args(["--tethered", KEEP_VARIABLES]);
        context.run_tethered(srun, b"", "", &step.nodes, |_| true).await
    };
    let ended = run.await;
    context.give_up_on(
        &step.nodes,
        ended.as_ref().map_or_else(|error| &error.message[..], |_| "srun has ended"),
    );
    ended.is_ok_and(|status| status.is_some_and(|status| status.success()))
}

/// The script of an allocation that `--slurm` has submitted: runs this process's own command, a `marla worker`, on each
/// of the allocation's nodes, and waits for them all. A `warning` for the script is passed on to the workers.
pub async fn run_on_every_node(warning: impl Future) -> Result<()> {
    let allocation =
        CurrentAllocation::find()?.ok_or_else(|| Error::invalid("this is no Slurm allocation"))?;
    let words: Vec<_> = std::env::args_os().skip(1).filter(|word| word != ON_EVERY_NODE).collect();
    let mut runs = Vec::new();
    for step in allocation.steps().await {
        let mut srun = step.srun(std::env::vars_os());
        runs.push(srun.arg(own_program()?).args(&words).arg(KEEP_VARIABLES).spawn().doing("start", "srun")?);
    }
    let (mut result, mut warning, mut is_warned) = (Ok(()), std::pin::pin!(warning), false);
    while let Some(srun) = runs.last_mut() {
        tokio::select! {
            status = srun.wait() => {
                let status = status.doing("wait for", "srun")?;
                if !status.success() {
                    result = Err(Error::failed(format!("srun ended with {status}")));
                }
                runs.pop();
            }
            _ = &mut warning, if !is_warned => {
                is_warned = true;
                // srun hands this signal to its tasks. On SIGTERM it would kill them.
                for id in runs.iter().filter_map(|srun| Pid::from_raw(srun.id()? as i32)) {
                    let _ = kill_process(id, Signal::USR2);
                }
            }
        }
    }
    result
}
