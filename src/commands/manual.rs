//! `marla completions` and `marla man`, both made from the command line's grammar.

use std::io::{ErrorKind, Write};
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use marla_common::{IoContext, Result};

use crate::cli::Cli;

/// Writes to stdout. It is not a failure if the reader closes the pipe early.
fn print(bytes: &[u8]) -> Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.doing("write", "standard output"),
    }
}

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "marla", &mut script);
    print(&script)
}

pub fn man(folder: Option<&Path>) -> Result<()> {
    let Some(folder) = folder else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page).doing("write", "the man page")?;
        return print(&page);
    };
    std::fs::create_dir_all(folder).doing("create", folder)?;
    clap_mangen::generate_to(Cli::command(), folder).doing("write in", folder)
}
