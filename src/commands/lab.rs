//! The experimenter's commands.

use clap::Subcommand;

use crate::exit::Failure;

#[derive(Subcommand)]
pub enum LabCommand {}

pub fn run(command: LabCommand) -> Result<(), Failure> {
    match command {}
}
