//! The built-in jobs and the generators of their inputs.
//!
//! A job plans stages and runs units; it never talks to the master, and its bytes never depend on the
//! schedule. Internal to marla: any release may change it.

pub mod api;
pub mod each;
pub mod generate;
pub mod hadoop;
pub mod matmul;
mod pipeline;
pub mod place;
mod programs;
pub mod puma;
mod staged_files;
pub mod stream;

use marla_common::{Error, Result};
use marla_dependencies::Roots;
use marla_job_traits::{Execute, Plan, StageContext};
use marla_storage::spec::JobSpec;

use api::Definition;
pub use pipeline::MOST_REDUCERS;
pub use programs::{Programs, adopting_orphans, end_all as end_programs};

/// The jobs that are not written on the public API, and whose names are therefore taken.
pub const OTHER_KINDS: [&str; 5] = [matmul::KIND, stream::KIND, each::KIND, hadoop::KIND, place::KIND];

/// A job whose inputs have been found and checked.
pub struct Prepared {
    pub spec: JobSpec,
    pub plan: Box<dyn Plan>,
    /// What its commands name.
    pub roots: Roots,
}

/// Readies a stage of the job that its manifest names.
pub fn executor(context: StageContext, rust_jobs: &[Definition]) -> Result<Box<dyn Execute>> {
    match context.manifest.job.kind.as_str() {
        matmul::KIND => matmul::executor(context),
        stream::KIND => stream::executor(context),
        each::KIND => each::executor(context),
        hadoop::KIND => hadoop::executor(context),
        place::KIND => place::executor(context),
        other => match rust_jobs.iter().find(|job| job.name == other) {
            Some(job) => job.executor(context),
            None => Err(Error::failed(format!("this worker's program has no job called {other}"))
                .hint("start workers from the program that runs the job")),
        },
    }
}
