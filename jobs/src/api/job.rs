//! Declaring a job.

use std::sync::Arc;

use super::definition::{Definition, Parameter, ParameterKind};
use super::step::Step;
use super::{MapReduce, Result, Setup};
use crate::pipeline::SortedRecords;

/// A job for `marla run NAME IN... -o OUT`, with every run option, `--reducers` and `--chunk-size`.
pub struct Job(pub(super) Definition);

impl Definition {
    pub fn of(job: Job) -> Self {
        job.0
    }
}

impl Job {
    /// `about` is the job's help. `make` is called before the job starts, and again by each process for each stage.
    pub fn new<S: MapReduce>(
        name: &'static str,
        about: &'static str,
        make: impl Fn(&Setup) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        let (steps, parameters) = Default::default();
        Self(Definition {
            name,
            about,
            example: None,
            steps,
            parameters,
            sorts: None,
            names_documents: false,
        })
        .then(make)
    }

    /// Adds a step whose records are the output of the one before.
    #[must_use]
    pub fn then<S: MapReduce>(mut self, make: impl Fn(&Setup) -> Result<S> + Send + Sync + 'static) -> Self {
        self.0.steps.push(Arc::new(move |setup| Ok(Box::new(Step::new(make(setup)?, setup.reducers)?))));
        self
    }

    /// Adds the flag `--NAME VALUE`, for [`Setup::option`]. Without a default it is required. A run option of the
    /// same name becomes `--marla-NAME`, so no later option of marla's can break the job.
    #[must_use]
    pub fn option(mut self, name: &'static str, help: &'static str, default: Option<&'static str>) -> Self {
        self.0.parameters.push(Parameter { name, help, kind: ParameterKind::Text { default } });
        self
    }

    /// Adds the optional flag `--NAME FILE`, for [`Setup::side_file`]. The file counts as an input: it is never
    /// written, and finished work is not kept once it has changed.
    #[must_use]
    pub fn side_file(mut self, name: &'static str, help: &'static str) -> Self {
        self.0.parameters.push(Parameter { name, help, kind: ParameterKind::SideFile });
        self
    }

    /// Marks a job as marla's own, with the arguments of the example in its help.
    pub(crate) fn built_in(mut self, example: &'static str) -> Self {
        self.0.example = Some(example);
        self
    }

    /// Lets `--verify` check that the output is the input's records, sorted.
    pub(crate) fn sorting(mut self, records: SortedRecords) -> Self {
        self.0.sorts = Some(records);
        self
    }

    pub(crate) fn naming_documents(mut self) -> Self {
        self.0.names_documents = true;
        self
    }
}
