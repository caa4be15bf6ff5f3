//! `--config FILE`: each key becomes the flag of the same name, unless the command line has it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory};
use marla_common::{Error, Result};
use marla_lab::toml_file::TomlFile;
use marla_launch::LAUNCHER_GROUP;
use toml::{Spanned, Value};

use crate::cli::Cli;

/// Returns the arguments with the keys of the `--config` file inserted as flags, if there is such a file.
pub fn expand(mut arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    if !arguments.iter().any(|argument| argument.as_bytes().starts_with(b"--config")) {
        return Ok(arguments);
    }
    // The file may hold required options, so this first reading ignores those that are missing.
    let mut grammar = Cli::command().ignore_errors(true);
    let Ok(matches) = grammar.try_get_matches_from_mut(&arguments) else { return Ok(arguments) };
    let (mut command, mut given, mut depth) = (&grammar, &matches, 1);
    while let Some((name, inner)) = given.subcommand() {
        (command, given, depth) = (command.find_subcommand(name).unwrap_or(command), inner, depth + 1);
    }
    if let Ok(Some(path)) = given.try_get_one::<PathBuf>("config") {
        arguments.splice(depth..depth, flags_from(&TomlFile::read(path)?, command, given)?);
    }
    Ok(arguments)
}

fn flags_from(file: &TomlFile, command: &Command, given: &ArgMatches) -> Result<Vec<OsString>> {
    let is_given = |arg: &Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let mut flags = Vec::new();
    for (key, value) in file.parse::<BTreeMap<Spanned<String>, Value>>()? {
        let (arg, written) =
            flags_for(command, key.get_ref(), &value).map_err(|error| file.blame(key.span().start, error))?;
        let mut rivals =
            command.get_arguments().filter(|other| *other == arg || are_rivals(command, arg, other));
        if !rivals.any(is_given) {
            flags.extend(written.into_iter().map(OsString::from));
        }
    }
    Ok(flags)
}

/// Whether the two options may not be given together.
fn are_rivals(command: &Command, one: &Arg, other: &Arg) -> bool {
    let excludes = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).contains(&b);
    let mut launchers = command.get_groups().filter(|group| group.get_id() == LAUNCHER_GROUP);
    let both_launch =
        launchers.any(|group| [one, other].iter().all(|arg| group.get_args().any(|id| id == arg.get_id())));
    both_launch || excludes(one, other) || excludes(other, one)
}

/// The option that a key names, and the flags that give it this value.
pub fn flags_for<'a>(command: &'a Command, name: &str, value: &Value) -> Result<(&'a Arg, Vec<String>)> {
    let is_meant = |arg: &&Arg| arg.get_long() == Some(name) && !matches!(name, "config" | "help");
    let arg = command.get_arguments().find(is_meant).ok_or_else(|| {
        let dashed = name.replace('_', "-");
        let is_alike = |long: &&str| long.starts_with(&dashed) || dashed.starts_with(long);
        let alike = command
            .get_arguments()
            .filter_map(Arg::get_long)
            .filter(|long| is_alike(long) && *long != name)
            .min_by_key(|long| long.len().abs_diff(name.len()));
        let listed = || format!("the keys are the long flags in the --help of {}", command.get_name());
        Error::invalid(format!("there is no option called {name}"))
            .hint(alike.map_or_else(listed, |long| format!("did you mean {long}?")))
    })?;
    let flags = written_as_flags(arg, name, value).map_err(|why| Error::invalid(format!("{name}: {why}")))?;
    Ok((arg, flags))
}

fn written_as_flags(arg: &Arg, name: &str, value: &Value) -> Result<Vec<String>, String> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err("it takes a single value".to_owned()),
    };
    let values = match (arg.get_action(), value) {
        // A flag whose value is optional, such as --sync, may be written as true or false, like a flag with no value.
        (action, Value::Boolean(is_set))
            if matches!(action, ArgAction::SetTrue) || arg.is_require_equals_set() =>
        {
            return Ok(is_set.then(|| format!("--{name}")).into_iter().collect());
        }
        (ArgAction::SetTrue, _) => return Err("it takes true or false".into()),
        (ArgAction::Append, Value::Array(values)) => values.iter().map(text).collect::<Result<_, _>>()?,
        (_, value) => vec![text(value)?],
    };
    let alone = Arg::new("value")
        .long("value")
        .value_parser(arg.get_value_parser().clone())
        .value_delimiter(arg.get_value_delimiter())
        .ignore_case(arg.is_ignore_case_set());
    let choices: Vec<_> =
        arg.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    let otherwise = if choices.is_empty() {
        "see --help for its values".into()
    } else {
        format!("its values are {}", choices.join(", "))
    };
    let check = |value: &String| {
        let error =
            Command::new("").arg(alone.clone()).try_get_matches_from(["", &format!("--value={value}")]).err();
        let why = |error: clap::Error| {
            std::error::Error::source(&error).map_or(otherwise.clone(), ToString::to_string)
        };
        error.map_or_else(
            || Ok(format!("--{name}={value}")),
            |error| Err(format!("`{value}` will not do: {}", why(error))),
        )
    };
    values.iter().map(check).collect()
}
