//! One row of the table of jobs.

use clap::{ArgMatches, Args, Command};
use marla_job_traits::{AnyJobKind, JobKind};

use crate::exit::Failure;

/// Runs a job whose arguments have been parsed.
pub type Start = Box<dyn FnOnce() -> Result<(), Failure>>;
type Parse = Box<dyn Fn(&ArgMatches) -> Result<Start, clap::Error> + Send + Sync>;

pub struct Entry {
    pub kind: Box<dyn AnyJobKind>,
    /// `None` for a job that is a command of its own, as `marla place` is.
    pub under_run: Option<RunSubcommand>,
}

pub struct RunSubcommand {
    pub grammar: Box<dyn Fn() -> Command + Send + Sync>,
    pub parse: Parse,
}

impl Entry {
    /// A job for `marla run NAME`. Its help is the doc comment of its arguments.
    pub fn under_run<A: Args + 'static>(kind: impl JobKind, run: fn(A) -> Result<(), Failure>) -> Self {
        let name = kind.name();
        let grammar = Box::new(move || A::augment_args(Command::new(name)));
        let parse: Parse = Box::new(move |matches| {
            let arguments = A::from_arg_matches(matches)?;
            Ok(Box::new(move || run(arguments)))
        });
        Self { kind: Box::new(kind), under_run: Some(RunSubcommand { grammar, parse }) }
    }

    pub fn own_command(kind: impl JobKind) -> Self {
        Self { kind: Box::new(kind), under_run: None }
    }

    pub fn name(&self) -> &'static str {
        self.kind.kind_name()
    }
}
