//! The commands that look at a job from outside.

use std::path::PathBuf;

use clap::Subcommand;

use super::{logs, status};
use crate::exit::Failure;

#[derive(Subcommand)]
pub enum InspectCommand {
    /// Show how a job is doing, or how it ended
    #[command(after_help = "Example:\n  marla status C.npy")]
    Status {
        /// The job's output, or its job directory
        job: PathBuf,
        /// Print the whole report
        #[arg(long)]
        json: bool,
    },
    /// Show what went wrong in a job, and what its programs wrote to stderr
    #[command(after_help = "Example:\n  marla logs C.npy")]
    Logs {
        /// The job's output, or its job directory
        job: PathBuf,
    },
    /// Stop a running job; its finished work is kept
    #[command(after_help = "Example:\n  marla cancel C.npy")]
    Cancel {
        /// The job's output, or its job directory
        job: PathBuf,
    },
}

pub fn run(command: InspectCommand) -> Result<(), Failure> {
    match command {
        InspectCommand::Status { job, json } => status::show(&job, json),
        InspectCommand::Logs { job } => logs::show(&job),
        InspectCommand::Cancel { job } => status::cancel(&job),
    }
}
