//! Mistakes that newcomers often make on the command line, for which clap's own error would be misleading.

use std::ffi::OsString;

use clap::CommandFactory;
use clap::error::{ContextKind, ErrorKind};
use marla_common::Error;

use crate::cli::Cli;

pub fn explain(arguments: &[OsString], error: &clap::Error) -> Option<Error> {
    let words: Vec<_> =
        arguments.iter().skip(1).take(2).map(|word| word.to_str().unwrap_or_default()).collect();
    let is_job =
        |name| Cli::command().find_subcommand("run").is_some_and(|run| run.find_subcommand(name).is_some());
    let unknown = |name| Error::invalid(format!("there is no command called {name}"));
    match (error.kind(), &words[..]) {
        (ErrorKind::InvalidSubcommand, &[name @ "resume", ..]) => Some(
            unknown(name)
                .hint("the command that started a job resumes it; marla logs JOB shows that command"),
        ),
        (ErrorKind::InvalidSubcommand, &[name, ..]) if is_job(name) => {
            Some(unknown(name).hint(format!("it is a job: write marla run {name}")))
        }
        (ErrorKind::UnknownArgument, ["run", "each"]) => {
            let extra = Some(error.get(ContextKind::InvalidArg)?.to_string())
                .filter(|word| !word.starts_with('-'))?;
            let hint = "put the items in a file and -- before the program: \
                ls *.dat > list; marla run each list -o OUT -- PROGRAM {}";
            Some(Error::invalid(format!("each takes one list, and `{extra}` is a second")).hint(hint))
        }
        _ => None,
    }
}
