//! Checks sweep files against the grammar of `marla run`, so that a key means exactly what its flag does.

use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory, FromArgMatches};
use marla_common::options::RunOptions;
use marla_common::text::OsText;
use marla_common::{Error, IoContext, Result};
use marla_dependencies::Roots;
use marla_jobs::{Programs, each, matmul};
use marla_lab::experiment::CommandLine;
use marla_lab::experiment::setting::Setting;
use marla_splitter::{Selection, find_inputs};
use marla_storage::input::InputFile;
use marla_storage::machine;

use crate::cli::Cli;
use crate::config;
use crate::run_options::{RunArgs, Tolerance};

pub struct Grammar {
    marla: std::cell::RefCell<clap::Command>,
    jobs: clap::Command,
    run_options: clap::Command,
}

/// Turns the first paragraph of clap's error into an error of one line.
fn refusal(error: clap::Error) -> Error {
    let text = error.to_string();
    let words =
        text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().split_whitespace();
    Error::invalid(words.collect::<Vec<_>>().join(" "))
}

impl Grammar {
    pub fn new() -> Self {
        let marla = Cli::command();
        let jobs = marla.find_subcommand("run").cloned().unwrap_or_default();
        let run_options = RunArgs::augment_args(clap::Command::new("run").no_binary_name(true));
        Self { marla: marla.no_binary_name(true).into(), jobs, run_options }
    }

    fn job(&self, name: &str) -> Result<&clap::Command> {
        self.jobs.find_subcommand(name).ok_or_else(|| {
            let names: Vec<_> = self.jobs.get_subcommands().map(clap::Command::get_name).collect();
            Error::invalid(format!("there is no job called {name}"))
                .hint(format!("the jobs are {}", names.join(", ")))
        })
    }

    fn run_args(&self, flags: &[String]) -> Result<RunArgs> {
        let matches = self
            .run_options
            .clone()
            .try_get_matches_from(flags.iter().filter(|flag| self.is_run_option(flag)));
        matches.and_then(|matches| RunArgs::from_arg_matches(&matches)).map_err(refusal)
    }
}

impl CommandLine for Grammar {
    fn check_job(&self, job: &str) -> Result<()> {
        self.job(job).map(drop)
    }

    fn flags(&self, job: &str, key: &str, value: &toml::Value) -> Result<Vec<String>> {
        let key_or_table = key.split('.').next().unwrap_or(key);
        if ["title", "repeats", "seed", "baseline"].contains(&key_or_table) {
            return Err(Error::invalid(format!("{key_or_table} is the same for all runs"))
                .hint("move it to the top of the file"));
        }
        config::flags_for(self.job(job)?, key, value).map(|(_, flags)| flags)
    }

    fn is_run_option(&self, flag: &str) -> bool {
        let name = flag.trim_start_matches('-').split('=').next();
        self.run_options.get_arguments().any(|arg| arg.get_long() == name)
    }

    fn resolve(&self, job: &str, flags: &[String]) -> Result<RunOptions> {
        self.run_args(flags)?
            .resolve(crate::jobs::supports(job), Tolerance::default())
            .map(|(options, _)| options)
    }

    fn check(&self, arguments: &[String]) -> Result<()> {
        self.marla.borrow_mut().try_get_matches_from_mut(arguments).map(drop).map_err(refusal)
    }

    fn programs(&self, folder: &Path, setting: &Setting) -> Result<(Vec<InputFile>, Roots)> {
        let Setting { flags, workload, .. } = setting;
        let runs_here = self.run_args(flags)?.workers_and_pool()?.0.include_this_machine();
        let mut programs = Programs::in_folder(folder, runs_here);
        let (mut placeholder, mut makes, mut data) = (None, Vec::new(), Vec::new());
        for (flag, value) in flags.iter().filter_map(|flag| flag.split_once('=')) {
            match flag {
                "--mapper" | "--combiner" | "--reducer" => {
                    programs.add_shell_command(flag, &OsText::new(value))?
                }
                "--placeholder" => placeholder = Some(OsText::new(value)),
                "--makes" => makes.push(OsText::new(value)),
                // Any other option of the job may name a file that it reads.
                _ if !self.is_run_option(flag) => data.push(PathBuf::from(value)),
                _ => {}
            }
        }
        let template = each::Template {
            command: workload.command.iter().map(OsText::new).collect(),
            placeholder,
            makes,
            ..Default::default()
        };
        each::check_command(&mut programs, &template)?;
        let file_of = |given: &PathBuf| marla_arrays::split_name(given).0.to_owned();
        let given = &Vec::from_iter(workload.given_inputs().iter().map(file_of));
        let inputs = if given.is_empty() { Vec::new() } else { find_inputs(given, Selection::Data)?.files };
        let (files, mut roots) = (programs.files().to_vec(), programs.into_roots());
        (roots.folder, roots.data) = (Path::new(".").join(folder).canonicalize().doing("use", folder)?, data);
        if !template.command.is_empty() {
            each::add_all_named(&mut roots, &template, inputs.first())?;
        }
        roots.inputs = inputs.iter().map(|input| input.path.to_path_buf()).collect();
        Ok((files, roots))
    }

    fn matmul_unit_bytes(&self, bytes: u64) -> u64 {
        matmul::matmul_unit_bytes(bytes)
    }

    fn cores(&self) -> u32 {
        machine::cores()
    }
}
