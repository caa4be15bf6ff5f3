//! A declared job as the command line and the workers use it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use marla_common::text::OsText;
use marla_common::{Error, Result, defaults};
use marla_dependencies::Roots;
use marla_job_traits::{Execute, JobKind, Prepared, StageContext, Supports};
use marla_splitter::{Reading, Selection, find_inputs};
use marla_storage::input::InputFile;
use marla_storage::spec::{JobOptions, Output};
use marla_storage::system::own_program;
use serde::{Deserialize, Serialize};

use super::setup::Setup;
use super::step::guarded;
use crate::pipeline::{self, Course, Pipeline, PipelineStage, SortedRecords, Start, Steps};

pub(super) type MakeStep = Arc<dyn Fn(&Setup) -> super::Result<Box<dyn Steps>> + Send + Sync>;

#[derive(Clone)]
pub struct Parameter {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: ParameterKind,
}

#[derive(Clone, Copy)]
pub enum ParameterKind {
    Text { default: Option<&'static str> },
    SideFile,
}

#[derive(Clone)]
pub struct Definition {
    pub name: &'static str,
    pub about: &'static str,
    /// Only marla's own jobs have one.
    pub example: Option<&'static str>,
    pub parameters: Vec<Parameter>,
    pub(super) steps: Vec<MakeStep>,
    pub(super) sorts: Option<SortedRecords>,
    /// Whether its output names the input files.
    pub(super) names_documents: bool,
}

/// If two files have one base name, the deepest folder that holds all of them.
fn root_of_namesakes(inputs: &[InputFile]) -> Option<OsText> {
    let paths: BTreeSet<_> = inputs.iter().map(|input| &*input.path).collect();
    let names: BTreeSet<_> = paths.iter().map(|path| path.file_name()).collect();
    let root = paths.first()?.ancestors().find(|root| paths.iter().all(|path| path.starts_with(root)));
    root.filter(|_| names.len() < paths.len()).map(OsText::new)
}

pub struct Request {
    pub inputs: Vec<PathBuf>,
    pub reducers: Option<u32>,
    pub chunk_size: Option<u64>,
    pub options: BTreeMap<String, String>,
    pub side_files: BTreeMap<String, PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    chunk_size: u64,
    reducers: u32,
    /// No option of the job's own can have this name, since it has an underscore.
    #[serde(skip_serializing_if = "Option::is_none")]
    document_root: Option<OsText>,
    #[serde(flatten)]
    parameters: BTreeMap<String, Argument>,
}

/// What was given for a `Parameter`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Argument {
    Text(String),
    /// The file's place among the job's inputs.
    SideFile(usize),
}

impl Definition {
    pub fn prepare(&self, request: Request, output: Output) -> Result<Prepared> {
        let mut found = find_inputs(&request.inputs, Selection::Data)?;
        let mut inputs = std::mem::take(&mut found.files);
        let total = inputs.iter().map(InputFile::size).sum();
        let mut settings = Settings {
            chunk_size: request.chunk_size.unwrap_or(defaults::rust_chunk_size(total)),
            reducers: request.reducers.unwrap_or(defaults::reducers(total)),
            document_root: self.names_documents.then(|| root_of_namesakes(&inputs)).flatten(),
            parameters: request
                .options
                .into_iter()
                .map(|(name, text)| (name, Argument::Text(text)))
                .collect(),
        };
        for (name, path) in &request.side_files {
            settings.parameters.insert(name.clone(), Argument::SideFile(inputs.len()));
            inputs.push(InputFile::find(path).map_err(|error| error.at(format!("--{name}")))?);
        }
        let spec = self.spec(&JobOptions::of_settings(settings.clone()), inputs, output);
        // The user's code is in this program, so another build of it is another job.
        let programs = self.example.is_none().then(own_program).transpose()?.into_iter().collect();
        // Every step is made once now, so that bad options and side files are refused before the start.
        let course = Configured { job: self.clone(), settings };
        let first = course.steps(&spec.inputs, Start::default())?;
        for step in 1..course.step_count() {
            course.steps(&spec.inputs, Start { step, ..Start::default() })?;
        }
        let Settings { chunk_size, reducers, .. } = course.settings;
        let reading = Reading { format: Some(first.format()), chunk_size, ..Reading::default() };
        let (side_files, sorts) = (request.side_files.len(), self.sorts);
        let plain = Pipeline::new(reading, reducers, &found);
        let groups_small_files = sorts.is_none() && !first.has_combiner();
        Pipeline { side_files, sorts, groups_small_files, course: Some(Box::new(course)), ..plain }.prepare(
            self,
            spec,
            Roots { programs, ..Roots::default() },
        )
    }
}

impl JobKind for Definition {
    type Options = JobOptions<Settings>;
    type Stage = PipelineStage;

    fn name(&self) -> &'static str {
        self.name
    }

    fn supports(&self) -> Supports {
        Supports { verify: self.sorts.is_some(), ..Supports::default() }
    }

    fn executor(
        &self,
        options: Self::Options,
        stage: PipelineStage,
        context: StageContext,
    ) -> Result<Box<dyn Execute>> {
        let course = Configured { job: self.clone(), settings: options.settings };
        pipeline::executor(stage, context, |stage, start| course.steps(&stage.manifest.job.inputs, start))
    }
}

/// A job with the settings of one run.
struct Configured {
    job: Definition,
    settings: Settings,
}

impl Course for Configured {
    fn step_count(&self) -> u32 {
        self.job.steps.len() as u32
    }

    fn steps(&self, inputs: &[InputFile], start: Start) -> Result<Box<dyn Steps>> {
        let Self { job, settings } = self;
        let make = job.steps.get(start.step as usize);
        let make =
            make.ok_or_else(|| Error::failed(format!("this program's {} has fewer steps", job.name)))?;
        let (reducers, document_root) = (settings.reducers, settings.document_root.clone());
        let mut setup =
            Setup { options: BTreeMap::new(), side_files: BTreeMap::new(), start, reducers, document_root };
        let mut side_files = Vec::new();
        for &Parameter { name, kind, .. } in &job.parameters {
            match (kind, settings.parameters.get(name)) {
                (ParameterKind::Text { .. }, Some(Argument::Text(text))) => {
                    drop(setup.options.insert(name.into(), text.clone()))
                }
                (ParameterKind::Text { .. }, _) => {}
                (ParameterKind::SideFile, given) => {
                    let file =
                        if let Some(&Argument::SideFile(place)) = given { inputs.get(place) } else { None };
                    setup.side_files.insert(name.into(), file.map(|file| file.path.to_path_buf()));
                    side_files.extend(file);
                }
            }
        }
        let steps = guarded(|| make(&setup));
        side_files.iter().try_for_each(|file| file.ensure_unchanged()).and(steps)
    }
}
