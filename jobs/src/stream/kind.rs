//! The job kind `stream`.

use marla_common::Result;
use marla_job_traits::{Execute, JobKind, StageContext, Supports};

use super::options::Options;
use super::steps::StreamSteps;
use crate::pipeline::{self, PipelineStage};

pub struct Stream;

impl JobKind for Stream {
    type Options = Options;
    type Stage = PipelineStage;

    fn name(&self) -> &'static str {
        "stream"
    }

    fn supports(&self) -> Supports {
        Supports { programs: true, ..Supports::default() }
    }

    fn executor(
        &self,
        options: Options,
        stage: PipelineStage,
        context: StageContext,
    ) -> Result<Box<dyn Execute>> {
        pipeline::executor(stage, context, |stage, _| {
            Ok(Box::new(StreamSteps::new(&options, &stage.manifest.job.output)))
        })
    }
}
