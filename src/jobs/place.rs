//! `marla place`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use marla_jobs::place::{self, Request, Rule};

use super::entry::Entry;
use super::shared_args::parse_positive_size;
use crate::commands::run::run_job;
use crate::exit::Failure;
use crate::run_options::{OutputArg, RunArgs, Tolerance};

#[derive(Args)]
pub struct PlaceArgs {
    /// Files, folders or quoted globs; those that the placement already has stay where they are
    #[arg(required = true, value_name = "IN")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArg,
    /// A folder on each node's own disk
    #[arg(long, value_name = "DIR")]
    cache_dir: PathBuf,
    /// Copies of each block, on distinct nodes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    replicas: u32,
    /// [default: by the input's size]
    #[arg(long, value_name = "SIZE", value_parser = parse_positive_size)]
    block_size: Option<u64>,
    /// The node that wrote the files, and so gets their first replica
    #[arg(long, value_name = "NODE")]
    writer: Option<String>,
    /// Give no incapable node a block, as the ActCap paper does [default: only the lowest, up to 5% of the capacity]
    #[arg(long)]
    spare_all_incapable: bool,
    #[command(flatten)]
    run: RunArgs,
}

pub fn entry() -> Entry {
    Entry::own_command(place::Place)
}

pub fn run(args: PlaceArgs) -> Result<(), Failure> {
    let PlaceArgs { inputs, output, cache_dir, replicas, block_size, writer, spare_all_incapable, mut run } =
        args;
    // A placement grows as files arrive, so replacing one is the usual case.
    run.overwrite |= place::is_placement(&output.output);
    let request = Request {
        inputs,
        cache_dir,
        block_size,
        rule: Rule { replicas, writer, spare_all_incapable },
        extends: !run.fresh,
    };
    run_job(&place::Place, &run, Tolerance::default(), |_| {
        let output = output.resolve(&(&request.inputs, &request.cache_dir))?;
        place::prepare(request, output)
    })
}
