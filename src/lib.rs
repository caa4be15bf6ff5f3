//! marla: MapReduce and bag-of-tasks for shared filesystems and unequal, unreliable nodes.
//!
//! To write a job, implement [`MapReduce`], name it in a [`Job`], and hand that to [`main`]. The program is then
//! marla's whole command line, master and worker, with your job beside the built-in ones.
//!
//! ```no_run
#![doc = include_str!("../examples/word_count.rs")]
//! ```

#![warn(missing_docs)]

mod cli;
mod cluster_file;
mod commands;
mod config;
mod console;
mod exit;
mod jobs;
mod launcher_link;
mod logging;
mod mistakes;
mod run_options;
mod standard_output;
mod summary;
mod takeover;

use std::process::ExitCode;

use cli::Command;
use exit::Failure;
pub use marla_jobs::api::{Combine, Emitter, Job, MapReduce, Output, Record, Result, Setup, Values};

/// Runs marla's command line with this process's arguments, and these jobs beside its own.
///
/// Workers are started from the same executable, so call it first thing, with the same jobs in every process.
pub fn main(extra_jobs: impl IntoIterator<Item = Job>) -> ExitCode {
    let registered = jobs::register(extra_jobs.into_iter().collect()).map_err(Failure::before_start);
    match registered.and_then(|()| parse(std::env::args_os().collect())).and_then(execute) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn parse(arguments: Vec<std::ffi::OsString>) -> std::result::Result<Command, Failure> {
    let arguments = config::expand(jobs::streaming::respell(arguments)).map_err(Failure::before_start)?;
    mistakes::separator_of_parallel(&arguments).map_or(Ok(()), Err).map_err(Failure::before_start)?;
    let parsed = <cli::Cli as clap::Parser>::try_parse_from(&arguments);
    parsed.map(|cli| cli.command).map_err(|error| {
        Failure::before_start(mistakes::explain(&arguments, &error).unwrap_or_else(|| error.exit()))
    })
}

fn execute(command: Command) -> std::result::Result<(), Failure> {
    // A worker starts its own log, once it knows its name.
    if !matches!(command, Command::Worker(_) | Command::Agent(_)) {
        let filter = marla_storage::system::variable(marla_common::log_line::VARIABLE);
        logging::start(filter, "master").map_err(Failure::before_start)?;
    }
    match command {
        Command::Demo => commands::demo::run(),
        Command::Gen(generator) => commands::generate::run(generator),
        Command::Arrays { file } => commands::arrays::inspect(&file).map_err(Failure::before_start),
        Command::Run(job) => job.run(),
        Command::Streaming(arguments) => jobs::streaming::run(*arguments),
        Command::Place(arguments) => jobs::place::run(*arguments),
        Command::Python(arguments) => jobs::python::run(*arguments),
        Command::MapArray(arguments) => jobs::map_array::run(*arguments),
        Command::Worker(arguments) => commands::worker::run(arguments),
        Command::Pool(arguments) => commands::pool::run(*arguments),
        Command::Agent(arguments) => commands::pool::agent::run(arguments),
        Command::Chaos(arguments) => commands::chaos::run(arguments),
        Command::Doctor(arguments) => commands::doctor::run(arguments),
        Command::Completions { shell } => commands::manual::completions(shell).map_err(Failure::after_start),
        Command::Man { dir } => commands::manual::man(dir.as_deref()).map_err(Failure::after_start),
        Command::Inspect(command) => commands::inspect::run(command),
        Command::Lab(command) => commands::lab::run(command),
    }
}
