//! `marla run each`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::TypedValueParser;
use marla_common::text::OsText;
use marla_jobs::each::{self, Each};

use super::entry::Entry;
use super::shared_args::{ToleranceArgs, os_text};
use crate::commands::run::run_job;
use crate::run_options::{OutputArg, RunArgs};

/// Run a program once for each line of a list, without a shell
#[derive(Args)]
#[command(
    after_help = "In arguments, {} is the line, {/} its base name, {//} its folder, {.} and {/.} those without the \
        extension, and {#} its number. With none of them, the line goes last.\n\n\
        Example:\n  marla run each list.txt -o sums.txt -- sha256sum {}"
)]
struct EachArgs {
    /// A text file with one item on each line, or - for standard input
    list: PathBuf,
    #[command(flatten)]
    output: OutputArg,
    #[command(flatten)]
    tolerance: ToleranceArgs,
    /// Put the line where MARK stands, and leave {} and the other braces as they are
    #[arg(short = 'I', long, value_name = "MARK", value_parser = os_text().try_map(parse_mark))]
    placeholder: Option<OsText>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    run: RunArgs,
}

fn parse_mark(mark: OsText) -> Result<OsText, &'static str> {
    if mark.bytes().is_empty() { Err("it cannot be empty") } else { Ok(mark) }
}

pub fn entry() -> Entry {
    Entry::under_run(Each, |EachArgs { list, output, tolerance, placeholder, command, run }| {
        let template = each::Template { command: command.into_iter().map(OsText).collect(), placeholder };
        run_job(&Each, &run, tolerance.resolve(), |runs_here| {
            let output = output.resolve(&(&list, &template.command))?;
            each::prepare(&list, template, output, runs_here)
        })
    })
}
