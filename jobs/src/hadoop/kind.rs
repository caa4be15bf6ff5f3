//! The job kind `streaming`.

use marla_common::Result;
use marla_job_traits::{Execute, JobKind, StageContext, Supports};

use super::options::Options;
use super::steps::StreamingSteps;
use crate::pipeline::{self, PipelineStage};

pub struct Streaming;

impl JobKind for Streaming {
    type Options = Options;
    type Stage = PipelineStage;

    fn name(&self) -> &'static str {
        "streaming"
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
        pipeline::executor(stage, context, |_, _| Ok(Box::new(StreamingSteps::new(options)?)))
    }
}
