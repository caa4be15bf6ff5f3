//! The jobs that are written on the public API, marla's own and the program's, as subcommands of `marla run`.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use marla_common::{Error, Result};
use marla_jobs::api::{Definition, Job, Parameter, ParameterKind, Request};
use marla_jobs::{MOST_REDUCERS, puma};

use super::entry::{Entry, RunSubcommand, Start};
use super::shared_args::ChunkArg;
use crate::commands::run::run_job;
use crate::run_options::{OutputArg, RunArgs, Tolerance};

/// The names that the manual tells programs to avoid. The list never grows.
const RESERVED: [&str; 6] = ["matmul", "stream", "each", "streaming", "place", "help"];

/// The whole table: `built_in`, the program's own jobs, and the PUMA jobs. A job of the program replaces one of marla's
/// with its name, so that no later job of marla's can break the program.
pub fn entries(extra: Vec<Job>, mut built_in: Vec<Entry>) -> Result<Vec<Entry>> {
    let mut jobs: Vec<Definition> = Vec::new();
    for job in extra.into_iter().map(Definition::of) {
        let is_taken = RESERVED.contains(&job.name) || jobs.iter().any(|other| other.name == job.name);
        check_name("job", job.name, is_taken)?;
        for (place, Parameter { name, .. }) in job.parameters.iter().enumerate() {
            let is_repeated = job.parameters[..place].iter().any(|other| other.name == *name);
            let is_taken = is_repeated || ["help", "output", "reducers", "config"].contains(name);
            check_name("option", name, is_taken).map_err(|error| error.at(job.name))?;
        }
        jobs.push(job);
    }
    let is_replaced = |name: &str| jobs.iter().any(|job| job.name == name);
    built_in.retain(|own| !is_replaced(own.name()));
    let puma: Vec<_> =
        puma::jobs().map(Definition::of).into_iter().filter(|own| !is_replaced(own.name)).collect();
    Ok(built_in.into_iter().chain(jobs.into_iter().chain(puma).map(entry)).collect())
}

fn entry(job: Definition) -> Entry {
    let [for_grammar, for_parsing] = [job.clone(), job.clone()];
    let grammar = Box::new(move || grammar(&for_grammar));
    let parse = Box::new(move |matches: &ArgMatches| parse(for_parsing.clone(), matches));
    Entry { kind: Box::new(job), under_run: Some(RunSubcommand { grammar, parse }) }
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

/// It has a space, so that it differs from the id of every common argument.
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

fn grammar(job: &Definition) -> Command {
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
    // A job's own flag wins, so that no later run option can break the job.
    let give_way = |arg: Arg| match job.parameters.iter().find(|own| Some(own.name) == arg.get_long()) {
        Some(own) => arg.long(format!("marla-{}", own.name)),
        None => arg,
    };
    let own = job.parameters.iter().map(|own| flag(own).help_heading(None::<&str>));
    let command = CommonArgs::augment_args(Command::new(job.name)).mut_args(give_way).args(own);
    command.about(job.about).after_help(format!("Example:\n  {example}"))
}

fn parse(job: Definition, matches: &ArgMatches) -> Result<Start, clap::Error> {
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
    Ok(Box::new(move || {
        run_job(&job, &run, Tolerance::default(), |_| {
            let output = output.resolve(&(job.name, &request.inputs, &request.options))?;
            job.prepare(request, output)
        })
    }))
}

#[cfg(test)]
mod tests {
    use marla_jobs::api::{Emitter, MapReduce, Output, Result, Values};

    use super::*;

    struct Idle;

    impl MapReduce for Idle {
        fn map(&self, _: &[u8], _: &mut Emitter<'_>) -> Result {
            Ok(())
        }

        fn reduce(&self, _: &[u8], _: &mut Values<'_>, _: &mut Output<'_>) -> Result {
            Ok(())
        }
    }

    fn job(name: &'static str) -> Job {
        Job::new(name, "", |_| Ok(Idle))
    }

    #[test]
    fn a_jobs_own_option_wins_over_a_run_option() {
        let own = &Definition::of(job("mine").option("strikes", "", None));
        let matches = grammar(own).get_matches_from([
            "mine",
            "in",
            "-o",
            "out",
            "--strikes",
            "x",
            "--marla-strikes",
            "7",
        ]);
        assert_eq!(matches.get_one::<String>("own strikes").unwrap(), "x");
        assert_eq!(CommonArgs::from_arg_matches(&matches).unwrap().run.strikes, 7);
    }

    #[test]
    fn a_programs_job_replaces_any_of_marlas_that_has_no_reserved_name() {
        let own = entries(Vec::new(), crate::jobs::built_in()).unwrap();
        for name in own.iter().map(Entry::name).filter(|name| !RESERVED.contains(name)) {
            let all = entries(vec![Job::new(name, "mine", |_| Ok(Idle))], crate::jobs::built_in()).unwrap();
            let about = |entry: &Entry| {
                (entry.under_run.as_ref().unwrap().grammar)().get_about().unwrap().to_string()
            };
            assert_eq!(Vec::from_iter(all.iter().filter(|entry| entry.name() == name).map(about)), ["mine"]);
        }
    }

    #[test]
    fn names_that_cannot_work_are_refused() {
        let twice = job("a").option("x", "", None).side_file("x", "");
        let output = job("a").option("output", "", None);
        for jobs in
            [vec![job("stream")], vec![job("-a")], vec![job("a"), job("a")], vec![twice], vec![output]]
        {
            assert!(entries(jobs, crate::jobs::built_in()).is_err_and(|error| error.hint.is_some()));
        }
    }
}
