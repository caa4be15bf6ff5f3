//! The jobs that are written on the public API, marla's own and the program's, as subcommands of `marla run`.

use std::path::PathBuf;
use std::sync::OnceLock;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, Subcommand, value_parser};
use marla_common::{Error, Result};
use marla_jobs::api::{Definition, Job, Parameter, ParameterKind, Request};
use marla_jobs::{MOST_REDUCERS, OTHER_KINDS, puma};

use crate::commands::run::run_job;
use crate::exit::Failure;
use crate::jobs::ChunkArg;
use crate::run_options::{OutputArg, RunArgs, Traits};

/// Static, because clap builds a grammar from types alone.
static REGISTERED: OnceLock<Vec<Definition>> = OnceLock::new();

pub fn all() -> &'static [Definition] {
    REGISTERED.get_or_init(|| puma::jobs().map(Definition::of).into())
}

/// A program's job replaces a PUMA job of its name, so that no later job of marla's can break the program.
pub fn register(extra: Vec<Job>) -> Result<()> {
    let mut jobs: Vec<Definition> = Vec::new();
    for job in extra.into_iter().map(Definition::of) {
        let is_taken = OTHER_KINDS.contains(&job.name)
            || job.name == "help"
            || jobs.iter().any(|other| other.name == job.name);
        check_name("job", job.name, is_taken)?;
        let mut grammar = CommonArgs::augment_args(Command::new(job.name));
        for parameter in &job.parameters {
            let is_same = |arg: &Arg| arg.get_long() == Some(parameter.name);
            let is_taken = parameter.name == "help" || grammar.get_arguments().any(is_same);
            check_name("option", parameter.name, is_taken).map_err(|error| error.at(job.name))?;
            grammar = grammar.arg(flag(parameter));
        }
        jobs.push(job);
    }
    let own = puma::jobs().map(Definition::of).into_iter();
    let own: Vec<_> = own.filter(|own| jobs.iter().all(|job| job.name != own.name)).collect();
    jobs.extend(own);
    REGISTERED.set(jobs).map_err(|_| Error::invalid("marla::main may be called only once"))
}

fn check_name(noun: &str, name: &str, is_taken: bool) -> Result<()> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    match (is_plain, is_taken) {
        (true, false) => Ok(()),
        (true, true) => {
            Err(Error::invalid(format!("the {noun} name {name} is taken"))
                .hint("choose another in the program"))
        }
        (false, _) => Err(Error::invalid(format!("`{name}` cannot name the {noun}"))
            .hint("use letters, digits and hyphens")),
    }
}

#[derive(Args)]
struct CommonArgs {
    /// Files, folders or quoted globs; plain, gzip, zstd or bzip2
    #[arg(required = true, value_name = "IN")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArg,
    /// How many reducers share the keys [default: by the input's size]
    #[arg(long, value_name = "R", value_parser = value_parser!(u32).range(1..=i64::from(MOST_REDUCERS)))]
    reducers: Option<u32>,
    #[command(flatten)]
    chunks: ChunkArg,
    #[command(flatten)]
    run: RunArgs,
}

pub struct RustJobCommand {
    job: &'static Definition,
    request: Request,
    output: OutputArg,
    run: RunArgs,
}

/// Unlike the id of any common argument.
fn id(parameter: &Parameter) -> String {
    format!("own {}", parameter.name)
}

fn flag(parameter: &Parameter) -> Arg {
    let flag = Arg::new(id(parameter)).long(parameter.name).help(parameter.help);
    match parameter.kind {
        ParameterKind::Text { default } => flag
            .value_name(parameter.name.to_uppercase())
            .allow_hyphen_values(true)
            .default_value(default)
            .required(default.is_none()),
        ParameterKind::SideFile => flag.value_name("FILE").value_parser(value_parser!(PathBuf)),
    }
}

fn grammar(job: &'static Definition) -> Command {
    let example = match job.example {
        Some(arguments) => format!("marla run {} {arguments} -o out", job.name),
        None => {
            let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
            let required =
                job.parameters.iter().filter(|own| matches!(own.kind, ParameterKind::Text { default: None }));
            let flags: String =
                required.map(|own| format!(" --{} {}", own.name, own.name.to_uppercase())).collect();
            format!("{} run {} IN{flags} -o out", program.file_name().unwrap_or_default().display(), job.name)
        }
    };
    let command = CommonArgs::augment_args(Command::new(job.name).args(job.parameters.iter().map(flag)));
    command.about(job.about).after_help(format!("Example:\n  {example}"))
}

impl Subcommand for RustJobCommand {
    fn augment_subcommands(command: Command) -> Command {
        command.subcommands(all().iter().map(grammar))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        all().iter().any(|job| job.name == name)
    }
}

impl FromArgMatches for RustJobCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let found = all().iter().find_map(|job| Some((job, matches.subcommand_matches(job.name)?)));
        let (job, matches) =
            found.ok_or_else(|| clap::Error::new(clap::error::ErrorKind::InvalidSubcommand))?;
        let CommonArgs { inputs, output, reducers, chunks, run } = CommonArgs::from_arg_matches(matches)?;
        let (options, side_files) = Default::default();
        let mut request = Request { inputs, reducers, chunk_size: chunks.chunk_size, options, side_files };
        for parameter in &job.parameters {
            let (name, id) = (parameter.name.to_owned(), id(parameter));
            match parameter.kind {
                ParameterKind::Text { .. } => {
                    request.options.extend(matches.get_one(&id).cloned().map(|text: String| (name, text)))
                }
                ParameterKind::SideFile => {
                    request.side_files.extend(matches.get_one(&id).cloned().map(|path: PathBuf| (name, path)))
                }
            }
        }
        Ok(Self { job, request, output, run })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

pub fn run(RustJobCommand { job, request, output, run }: RustJobCommand) -> Result<(), Failure> {
    run_job(&run, Traits { can_verify: job.can_verify(), ..Traits::default() }, || {
        job.prepare(request, output.resolve()?)
    })
}
