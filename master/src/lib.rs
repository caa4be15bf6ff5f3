//! The master of one job: it serves the workers, carries out the scheduler's actions, keeps the journal
//! and commits the output.
//!
//! It knows no job and decides nothing about tasks. Its serving thread must never touch a file, so that a stalled
//! file server cannot make a worker's lease run out. Internal to marla: any release may change it.

mod abridging;
mod admission;
mod advice;
mod allocation_ends;
mod commit;
mod conditions;
mod dependencies;
mod driver;
mod ending;
mod faults;
mod fence;
mod gpus;
mod handle;
mod history;
mod injection;
mod item_results;
mod journal;
mod listener;
mod liveness;
mod locality;
mod made;
mod notices;
mod opening;
mod planner;
mod pooling;
mod preview;
mod recorder;
mod reuse;
mod roster;
mod runs;
mod server;
mod sessions;
mod stage_table;
mod stages;
mod state;
mod store;
mod strangers;
mod surroundings;
mod timesheet;
mod trace;
mod troubles;
mod version_1;
mod views;
mod watch;

use marla_common::Error;
use marla_common::options::RunOptions;
use marla_job_traits::Prepared;
use marla_report::Report;
use marla_storage::job_dir::JobDir;

pub use admission::check_paths;
pub use allocation_ends::AllocationEnds;
pub use driver::Master;
pub use handle::Handle;
pub use item_results::{ItemResult, ItemResults, ItemStatus};
pub use listener::Listener;
pub use opening::Opened;
pub use preview::kept_items;
pub use runs::StoredRuns;
pub use strangers::Visitor;

pub struct Job {
    pub prepared: Prepared,
    pub options: RunOptions,
    pub dir: JobDir,
    /// The line that starts it again, for the event log.
    pub command: String,
}

/// A job is mostly asked about what it has prepared, such as `job.spec`.
impl std::ops::Deref for Job {
    type Target = Prepared;

    fn deref(&self) -> &Prepared {
        &self.prepared
    }
}

/// Told whatever the user should know while the job runs.
pub type Notify = std::sync::Arc<dyn Fn(&str) + Send + Sync>;

pub struct Ending {
    pub result: Result<(), Error>,
    /// `None` when another master has taken the job over, and it is no longer ours to report.
    pub report: Option<Report>,
    /// For the summary: the report of all the job's runs without their attempts, and a remark.
    pub whole_job: Option<Report>,
    pub remark: Option<String>,
    /// Set if the options ask for them, and there is a report.
    pub items: Option<Result<ItemResults, Error>>,
}
