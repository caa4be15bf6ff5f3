//! Launchers: they start this program as workers, and see to it that none outlives the job.

mod choice;
mod host_list;
mod local;
mod remote;
mod sbatch;
mod slurm;
mod srun;
mod ssh;

use std::sync::Arc;
use std::time::Duration;

use marla_common::Epoch;
use marla_master::{Handle, Notify};
use marla_storage::input::InputFile;
use marla_storage::job_dir::JobDir;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use choice::LaunchArgs;
pub use host_list::{Host, hosts_in};
pub use local::{LocalWorker, OWN_WORDS};
pub use slurm::stop_before_time_limit;

/// Longer than a worker gives its own programs to end.
const GRACE: Duration = Duration::from_secs(6);

pub enum Workers {
    Local(Vec<LocalWorker>),
    Ssh(ssh::Hosts),
    /// On the nodes of the Slurm allocation that marla is in.
    Srun(srun::Allocation),
    /// In allocations that marla submits.
    Sbatch(sbatch::Request),
}

impl Workers {
    /// Empty where they are not known beforehand.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Local(workers) => workers.iter().map(|worker| worker.name.clone()).collect(),
            Self::Ssh(hosts) => hosts.names(),
            Self::Srun(allocation) => allocation.names(),
            Self::Sbatch(_) => Vec::new(),
        }
    }

    pub fn are_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    /// If so, a program that is missing here is missing for a worker.
    pub fn include_this_machine(&self) -> bool {
        match self {
            Self::Local(workers) => !workers.is_empty(),
            Self::Ssh(hosts) => hosts.include_this_one(),
            Self::Srun(allocation) => allocation.names().contains(&crate::machine::node_name()),
            Self::Sbatch(_) => false,
        }
    }

    pub fn are_none(&self) -> bool {
        matches!(self, Self::Local(workers) if workers.is_empty())
    }
}

/// The master that workers are started for.
pub struct Launch {
    pub dir: JobDir,
    pub epoch: Epoch,
    pub master: Handle,
    pub say: Notify,
    pub inputs: Arc<[InputFile]>,
    /// How long a worker on another node may take to see the job directory and reach the master.
    pub patience: Duration,
    pub lease: Duration,
}

pub struct Launched {
    tasks: JoinSet<()>,
    closing: watch::Sender<bool>,
}

impl Launch {
    pub fn start(self, workers: Workers) -> Launched {
        self.master.expect(workers.names());
        let (closing, is_closing) = watch::channel(false);
        let (launcher, mut tasks) = (Arc::new(remote::Remote::new(self, is_closing)), JoinSet::new());
        match workers {
            Workers::Local(workers) => local::start(workers, &launcher, &mut tasks),
            Workers::Ssh(hosts) => hosts.start(&launcher, &mut tasks),
            Workers::Srun(allocation) => allocation.start(&launcher, &mut tasks),
            Workers::Sbatch(request) => request.start(&launcher, &mut tasks),
        }
        Launched { tasks, closing }
    }
}

impl Launched {
    pub async fn end(mut self) {
        self.closing.send_replace(true);
        while self.tasks.join_next().await.is_some() {}
    }
}
