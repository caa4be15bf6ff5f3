//! The experimenter's commands: `marla sweep`, `marla simulate` and `marla plan`.

mod grammar;
mod plan;
mod sweep;

use std::path::{Path, PathBuf};

use clap::Subcommand;
use marla_common::Result;
use marla_lab::experiment::{Experiment, Purpose};

use crate::console;
use crate::exit::Failure;
use grammar::Grammar;
use sweep::SweepArgs;

#[derive(Subcommand)]
pub enum LabCommand {
    /// Run a grid of settings, with repeats, and write tables and plots; the same command resumes
    #[command(after_help = "Example:\n  \
        printf '[set]\\nsize = 2000\\n[grid]\\nworkers = [1, 2]\\ntasks-per-node = [1, 4]\\n' > grid.toml\n  \
        marla sweep grid.toml -o results")]
    Sweep(SweepArgs),
    /// Run a sweep in virtual time, with the real scheduler and modelled nodes
    #[command(after_help = "Example:\n  \
        printf '[set]\\nsize = 100000\\nmodel.rate = \"50MB\"\\n[grid]\\nworkers = [1, 2]\\n' > model.toml\n  \
        marla simulate model.toml -o simulated")]
    Simulate(SweepArgs),
    /// Predict a job's time under each policy, name the bottleneck, and weigh upgrades
    #[command(after_help = "Example:\n  \
        printf 'rate = \"5MB\"\\n[[nodes]]\\nname = \"n\"\\ncount = 8\\ncores = 4\\n' > nodes.toml\n  \
        printf '[set]\\nsize = 100000\\ncluster = \"nodes.toml\"\\n' > plan.toml\n  \
        printf '[[upgrade]]\\nlabel = \"twice the nodes\"\\nnodes.n = 16\\n' >> plan.toml\n  \
        marla plan plan.toml")]
    Plan {
        /// A sweep file, with an [[upgrade]] table for each upgrade
        file: PathBuf,
    },
}

pub fn run(command: LabCommand) -> Result<(), Failure> {
    match command {
        LabCommand::Sweep(args) => sweep::run(Purpose::Sweep, args),
        LabCommand::Simulate(args) => sweep::run(Purpose::Simulate, args),
        LabCommand::Plan { file } => plan::run(&file),
    }
}

fn read(file: &Path, purpose: Purpose, quiet: bool) -> Result<Experiment, Failure> {
    let experiment = Experiment::read(file, purpose, &Grammar::new()).map_err(Failure::before_start)?;
    experiment.notes.iter().filter(|_| !quiet).for_each(|note| console::say(note));
    Ok(experiment)
}
