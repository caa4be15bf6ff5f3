//! marla: MapReduce and bag-of-tasks for shared filesystems and unequal, unreliable nodes.
//!
//! This package is the command line: it parses, prints, and wires a job to the master and its workers.
//! Only [`main`] is public.

mod cli;
mod cluster_file;
mod commands;
mod config;
mod console;
mod exit;
mod jobs;
mod launch;
mod machine;
mod run_options;
mod summary;
mod takeover;

use std::process::ExitCode;

use cli::Command;
use exit::Failure;

/// Runs marla's command line with this process's arguments.
pub fn main() -> ExitCode {
    match parse(std::env::args_os().collect()).and_then(execute) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn parse(arguments: Vec<std::ffi::OsString>) -> Result<Command, Failure> {
    let arguments = config::expand(commands::streaming::respell(arguments)).map_err(Failure::before_start)?;
    Ok(<cli::Cli as clap::Parser>::parse_from(arguments).command)
}

fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::Demo => commands::demo::run(),
        Command::Gen(generator) => commands::generate::run(generator),
        Command::Run(job) => jobs::run(*job),
        Command::Streaming(arguments) => commands::streaming::run(*arguments),
        Command::Place(arguments) => commands::place::run(*arguments),
        Command::Worker(arguments) => commands::worker::run(arguments),
        Command::Doctor(arguments) => commands::doctor::run(arguments),
        Command::Completions { shell } => commands::manual::completions(shell).map_err(Failure::after_start),
        Command::Man { dir } => commands::manual::man(dir.as_deref()).map_err(Failure::after_start),
        Command::Inspect(command) => commands::inspect::run(command),
        Command::Lab(command) => commands::lab::run(command),
    }
}
