//! A kind of job, such as `matmul` or `each`.

use marla_common::Result;
use marla_storage::input::InputFile;
use marla_storage::spec::{JobSpec, Output};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Execute, StageContext};

pub trait JobKind: Send + Sync + 'static {
    /// The job's own options, a `JobOptions`. They are stored in its spec.
    type Options: Serialize + DeserializeOwned;
    /// What the job's `Plan` tells the workers about one stage. For a job with several stages it is an enum.
    type Stage: Serialize + DeserializeOwned;

    /// As the user types it. Job directories store it.
    fn name(&self) -> &'static str;

    fn spec(&self, options: &Self::Options, inputs: Vec<InputFile>, output: Output) -> JobSpec {
        JobSpec::new(self.name(), inputs, options, output)
    }

    fn supports(&self) -> Supports {
        Supports::default()
    }

    /// Called on each worker, once for each stage that it takes part in.
    fn executor(
        &self,
        options: Self::Options,
        stage: Self::Stage,
        context: StageContext,
    ) -> Result<Box<dyn Execute>>;
}

/// What a kind of job can do or needs. The run options' defaults follow from it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Supports {
    /// It has a check of its result for `--verify` to run.
    pub verify: bool,
    /// It runs users' programs. Those may have side effects, so a unit is not duplicated unless the user asks.
    pub programs: bool,
    /// Its units are items that do not depend on each other, so `--keep-going` is good advice when one fails.
    pub independent_items: bool,
    /// It plans by the nodes that are there, so planning waits for them.
    pub planning_by_nodes: bool,
}
