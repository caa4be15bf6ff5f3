//! A job's command line, taken apart by the job's own grammar, so that options can be changed however they were spelled.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, CommandFactory};
use marla_common::{Error, Result};

use crate::cli::Cli;
use crate::{config, jobs, mistakes};

/// Options are known by their ids, which are the names of their fields. A Rust job may have taken an option's flag.
#[derive(Clone)]
pub struct Arguments {
    /// `run` and the job's name, or `streaming`.
    command: Vec<OsString>,
    grammar: Command,
    /// In the order in which they were typed. The value of a flag that takes none is ignored.
    given: Vec<(Arg, OsString)>,
}

fn without_required_output(job: Command) -> Command {
    job.mut_args(|arg| if arg.get_id() == "output" { arg.required(false) } else { arg })
}

fn misplaced_option(error: &clap::Error) -> Option<Error> {
    let word = error.get(ContextKind::InvalidArg)?.to_string();
    (error.kind() == ErrorKind::UnknownArgument && ["--runs", "--seed", "--patience"].contains(&&*word)).then(
        || {
            Error::invalid(format!("{word} is an option of chaos, and not of the job"))
                .hint(format!("put it before the job's name: marla chaos {word} ..."))
        },
    )
}

impl Arguments {
    /// `words` start with the job's name. The options in a `--config` file count as typed.
    pub fn parse(words: Vec<OsString>) -> Result<(Self, ArgMatches)> {
        let is_whole = words.first().is_some_and(|word| word == "streaming" || word == "run");
        let start = ["marla", "run"].into_iter().take(if is_whole { 1 } else { 2 }).map(OsString::from);
        let words = config::expand(jobs::streaming::respell(start.chain(words).collect()))?;
        mistakes::separator_of_parallel(&words).map_or(Ok(()), Err)?;
        let mut grammar = Cli::command()
            .mut_subcommand("run", |run| run.mut_subcommands(without_required_output))
            .mut_subcommand("streaming", without_required_output);
        let mut matches = grammar.try_get_matches_from_mut(&words).map_err(|error| {
            misplaced_option(&error)
                .or_else(|| mistakes::explain(&words, &error))
                .unwrap_or_else(|| error.exit())
        })?;
        let mut command = Vec::new();
        while let Some((name, inner)) = matches.remove_subcommand() {
            grammar = grammar.find_subcommand(&name).cloned().unwrap_or(grammar);
            command.push(name.into());
            matches = inner;
        }
        let mut given = Vec::new();
        for arg in grammar.get_arguments() {
            let id = arg.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values = matches
                    .indices_of(id)
                    .into_iter()
                    .flatten()
                    .zip(matches.get_raw(id).into_iter().flatten());
                given.extend(values.map(|(place, value)| (place, arg.clone(), value.to_owned())));
            }
        }
        given.sort_by_key(|(place, ..)| *place);
        let given = given.into_iter().map(|(_, arg, value)| (arg, value)).collect();
        Ok((Self { command, grammar, given }, matches))
    }

    pub fn job(&self) -> &str {
        self.grammar.get_name()
    }

    pub fn get(&self, id: &str) -> Option<&OsStr> {
        self.given.iter().find(|(arg, _)| arg.get_id() == id).map(|(_, value)| &**value)
    }

    pub fn remove(&mut self, id: &str) {
        self.given.retain(|(arg, _)| arg.get_id() != id);
    }

    pub fn add(&mut self, id: &str, value: impl Into<OsString>) {
        let arg = self.grammar.get_arguments().find(|arg| arg.get_id() == id);
        self.given.push((arg.expect("every job has the run options and an output").clone(), value.into()));
    }

    pub fn change(&mut self, id: &str, changed: impl Fn(&OsStr) -> OsString) {
        self.given
            .iter_mut()
            .filter(|(arg, _)| arg.get_id() == id)
            .for_each(|(_, value)| *value = changed(value));
    }

    /// All that follows the program's name.
    pub fn words(&self) -> Vec<OsString> {
        let looks_like_flag = |value: &OsStr| value.len() > 1 && value.as_bytes().starts_with(b"-");
        let needs_separator = |(arg, value): &(Arg, OsString)| {
            arg.is_positional() && !arg.is_last_set() && looks_like_flag(value)
        };
        let all_go_last = self.given.iter().any(needs_separator);
        let (mut words, mut last) = (self.command.clone(), Vec::new());
        for (arg, value) in &self.given {
            let short = || arg.get_short().map(|short| format!("-{short}"));
            let long = || arg.get_long().map(|long| format!("--{long}"));
            match short().or_else(long) {
                None if arg.is_last_set() || all_go_last => last.push(value.clone()),
                None => words.push(value.clone()),
                Some(flag) if !arg.get_action().takes_values() => words.push(flag.into()),
                Some(flag) if arg.is_require_equals_set() || looks_like_flag(value) => {
                    words.push(OsString::from_iter([flag.as_ref(), "=".as_ref(), &**value]));
                }
                Some(flag) => words.extend([flag.into(), value.clone()]),
            }
        }
        words.extend((!last.is_empty()).then(|| "--".into()));
        [words, last].concat()
    }
}
