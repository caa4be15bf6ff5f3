//! The launcher of `--slurm`: it submits allocations for workers, replaces those that end, and cancels the rest.

mod canceller;
mod keeper;
mod submission;

use std::sync::Arc;

use marla_common::{Error, Result};
use tokio::task::JoinSet;

use super::remote::{Remote, require};
use keeper::Keeper;

/// Stands for the workers of allocations that are yet to be submitted, so that the job waits for them.
const UNSUBMITTED: &str = "allocations to submit";

pub struct Request {
    arguments: Vec<String>,
    at_once: u32,
    replacements: u32,
}

impl Request {
    pub fn new(arguments: Vec<String>, at_once: u32, replacements: u32) -> Result<Self> {
        const UNFIT: [&str; 7] = [":", "-a", "--array", "--wrap", "-W", "--wait", "--test-only"];
        if let Some(word) =
            arguments.iter().find(|word| UNFIT.iter().any(|unfit| word.split('=').next() == Some(unfit)))
        {
            return Err(Error::invalid(format!("--slurm cannot take `{word}`")).hint(
                "describe one plain allocation, as in --slurm \"-N 4 -t 60\"; --allocations asks for several",
            ));
        }
        let hint = "--slurm needs Slurm's commands on PATH; run it on a login node";
        ["sbatch", "squeue", "scancel"].into_iter().try_for_each(|program| require(program, hint))?;
        Ok(Self { arguments, at_once, replacements })
    }

    pub fn start(self, remote: &Arc<Remote>, tasks: &mut JoinSet<()>) {
        let remote = remote.clone();
        remote.launch.master.expect([UNSUBMITTED.to_owned()]);
        tasks.spawn(async move {
            match Keeper::new(self, remote.clone()) {
                Ok(keeper) => keeper.run().await,
                Err(error) => remote.launch.master.stop(error),
            }
        });
    }
}
