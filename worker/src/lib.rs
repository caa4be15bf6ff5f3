//! The worker: finds the master, pulls tasks over HTTP, and runs them on a pool of cores.
//!
//! It knows no job. The thread that talks to the master touches no file and runs no unit, so heartbeats
//! go on whatever the cores are stuck in. Internal to marla: any release may change it.

mod attempt;
mod client;
mod cores;
mod faults;
mod flusher;
mod lease;
mod life;
mod pool;
mod search;
mod session;

use std::path::PathBuf;
use std::time::Duration;

use marla_common::Epoch;
use marla_common::wire::Hello;
use marla_job_traits::Executors;

pub use client::{Client, Unreachable};
pub use life::work;

pub struct Worker {
    /// The job's output or its directory.
    pub job: PathBuf,
    pub hello: Hello,
    /// Whether the name may get a number if another worker has it.
    pub may_rename: bool,
    /// A worker that a master started serves that master alone.
    pub only_epoch: Option<Epoch>,
    /// Patience with a master that has gone; by default the job's own.
    pub wait: Option<Duration>,
    pub executors: Executors,
    /// Told whatever the user should know.
    pub notify: Box<dyn Fn(&str) + Send + Sync>,
}
