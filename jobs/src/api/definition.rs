//! A declared job as the command line and the workers use it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use marla_common::stage::{from_value, to_value};
use marla_common::text::OsText;
use marla_common::{Error, Result, defaults};
use marla_dependencies::Roots;
use marla_job_traits::{Execute, StageContext};
use marla_splitter::{Reading, Selection, find_inputs};
use marla_storage::input::InputFile;
use marla_storage::spec::{JobSpec, Output};
use marla_storage::system::own_program;
use serde::{Deserialize, Serialize};

use super::job::MakeStep;
use super::step::guarded;
use super::{Job, Parameter, ParameterKind, Setup};
use crate::Prepared;
use crate::pipeline::{self, Course, Pipeline, SortedRecords, Start, Steps};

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

/// The name of a setting. No option can have it, since it has an underscore.
const DOCUMENT_ROOT: &str = "document_root";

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

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    chunk_size: u64,
    pub reducers: u32,
    /// The options' texts, and the side files' places among the inputs.
    #[serde(flatten)]
    parameters: BTreeMap<String, serde_json::Value>,
}

impl Definition {
    pub fn of(job: Job) -> Self {
        job.0
    }

    pub fn can_verify(&self) -> bool {
        self.sorts.is_some()
    }

    pub fn prepare(&self, request: Request, output: Output) -> Result<Prepared> {
        let mut found = find_inputs(&request.inputs, Selection::Data)?;
        let mut inputs = std::mem::take(&mut found.files);
        let total = inputs.iter().map(InputFile::size).sum();
        let mut settings = Settings {
            chunk_size: request.chunk_size.unwrap_or(defaults::rust_chunk_size(total)),
            reducers: request.reducers.unwrap_or(defaults::reducers(total)),
            parameters: request.options.into_iter().map(|(name, text)| (name, text.into())).collect(),
        };
        for (name, path) in &request.side_files {
            settings.parameters.insert(name.clone(), inputs.len().into());
            inputs.push(InputFile::find(path).map_err(|error| error.at(format!("--{name}")))?);
        }
        if let Some(root) = self
            .names_documents
            .then(|| root_of_namesakes(&inputs[..inputs.len() - request.side_files.len()]))
            .flatten()
        {
            settings.parameters.insert(DOCUMENT_ROOT.into(), to_value(&root));
        }
        let spec = JobSpec::new(self.name, inputs, &settings, output);
        // The user's code is in this program, so another build of it is another job.
        let programs = self.example.is_none().then(own_program).transpose()?.into_iter().collect();
        // So that bad options and side files are refused before the start.
        let first = self.steps(&spec, Start::default())?;
        for step in 1..self.step_count() {
            self.steps(&spec, Start { step, ..Start::default() })?;
        }
        let reading =
            Reading { format: Some(first.format()), chunk_size: settings.chunk_size, ..Reading::default() };
        let (side_files, sorts) = (request.side_files.len(), self.sorts);
        let plain = Pipeline::new(reading, settings.reducers, &found);
        let groups_small_files = sorts.is_none() && !first.has_combiner();
        Pipeline { side_files, sorts, groups_small_files, course: Some(Box::new(self.clone())), ..plain }
            .prepare(spec, Roots { programs, ..Roots::default() })
    }

    pub fn executor(&self, context: StageContext) -> Result<Box<dyn Execute>> {
        pipeline::executor(context, |stage, start| self.steps(&stage.manifest.job, start))
    }
}

impl Course for Definition {
    fn step_count(&self) -> u32 {
        self.steps.len() as u32
    }

    fn steps(&self, spec: &JobSpec, start: Start) -> Result<Box<dyn Steps>> {
        let make = self.steps.get(start.step as usize);
        let make =
            make.ok_or_else(|| Error::failed(format!("this program's {} has fewer steps", self.name)))?;
        let document_root = from_value(&spec.settings[DOCUMENT_ROOT])?;
        let mut setup = Setup { options: BTreeMap::new(), side_files: BTreeMap::new(), start, document_root };
        let mut side_files = Vec::new();
        for Parameter { name, kind, .. } in &self.parameters {
            let (name, value) = (name.to_string(), &spec.settings[name]);
            match (kind, value.as_str(), value.as_u64().and_then(|place| spec.inputs.get(place as usize))) {
                (ParameterKind::Text { .. }, Some(text), _) => drop(setup.options.insert(name, text.into())),
                (ParameterKind::SideFile, _, file) => {
                    setup.side_files.insert(name, file.map(|file| file.path.to_path_buf()));
                    side_files.extend(file);
                }
                _ => {}
            }
        }
        let steps = guarded(|| make(&setup));
        side_files.iter().try_for_each(|file| file.ensure_unchanged()).and(steps)
    }
}
