//! The job kind `place`.

use marla_common::Result;
use marla_job_traits::{Execute, JobKind, StageContext, Supports};
use marla_storage::spec::JobOptions;

use super::copy::Copier;
use super::replicas::{Detail, Rule};

pub struct Place;

impl JobKind for Place {
    type Options = JobOptions<Rule>;
    type Stage = Detail;

    fn name(&self) -> &'static str {
        "place"
    }

    fn supports(&self) -> Supports {
        Supports { planning_by_nodes: true, ..Supports::default() }
    }

    fn executor(&self, _: Self::Options, detail: Detail, stage: StageContext) -> Result<Box<dyn Execute>> {
        Ok(Box::new(Copier { stage, detail }))
    }
}
