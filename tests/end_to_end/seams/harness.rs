//! Runs a test's own kind of job.

use std::sync::Arc;
use std::thread::JoinHandle;

use marla_common::options::{Quorum, Rules, RunOptions};
use marla_common::text::OsText;
use marla_common::wire::{self, Build, Hello};
use marla_common::{Epoch, Result};
use marla_job_traits::{AnyJobKind, Prepared};
use marla_master::{Ending, Handle, Job, Master, Opened};
use marla_storage::job_dir::JobDir;
use marla_storage::spec::Output;
use marla_worker::Worker;

use crate::sandbox::{Sandbox, wait_until};

/// The output of every such job is `out`.
pub fn output(sandbox: &Sandbox, is_folder: bool) -> Output {
    Output { path: OsText::new(sandbox.path("out")), is_folder }
}

/// The defaults, except that the first task waits for this many workers.
pub fn options(workers: u32) -> RunOptions {
    RunOptions {
        rules: Rules { quorum: Quorum::AtLeast(workers), ..Rules::default() },
        ..RunOptions::default()
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub struct RunningJob {
    pub handle: Handle,
    dir: JobDir,
    epoch: Epoch,
    master: JoinHandle<Option<Ending>>,
    workers: Vec<JoinHandle<Result<()>>>,
}

impl RunningJob {
    /// Starts or resumes the job. `None` if it has already finished.
    pub fn start(prepared: Prepared, options: RunOptions) -> Result<Option<Self>> {
        let dir = JobDir::beside(&prepared.spec.output.path);
        let (last, roots) = (dir.last_epoch(), prepared.roots.of_job(&prepared.spec, &options, &dir));
        let job = Job {
            prepared: Prepared { roots, ..prepared },
            options,
            dir: dir.clone(),
            command: String::new(),
        };
        marla_master::check_paths(&job)?;
        let (tell, opened) = std::sync::mpsc::channel();
        let serve = async move {
            let opened = Master::open(job, last, Arc::new(|notice| eprintln!("{notice}")));
            let master =
                opened.map(|opened| if let Opened::Ready(master) = opened { Some(master) } else { None });
            tell.send(
                master.as_ref().map(|master| master.as_ref().map(Master::handle)).map_err(Clone::clone),
            )
            .unwrap();
            Some(master.ok()??.run().await)
        };
        let master = std::thread::spawn(|| block_on(serve));
        let handle = opened.recv().unwrap()?;
        Ok(handle.map(|handle| Self { handle, dir, epoch: Epoch(last.0 + 1), master, workers: Vec::new() }))
    }

    /// A worker for this job, which a test may adjust before it starts it.
    pub fn worker(&self, kind: impl AnyJobKind + 'static, name: &str, cores: u32) -> Worker {
        let hello = Hello {
            release: wire::RELEASE.into(),
            name: name.into(),
            process: 1,
            cores,
            cores_given: true,
            processors: None,
            memory: 1 << 30,
            gpus: Default::default(),
            clock: 1.0,
            kernel: String::new(),
            launched: None,
            build: Some(Build::Masters),
        };
        Worker {
            environment: None,
            job: self.dir.path().to_owned(),
            hello,
            may_rename: false,
            only_epoch: Some(self.epoch),
            wait: None,
            allocation_end: Default::default(),
            slots: Default::default(),
            executors: Arc::new(move |stage| kind.load_stage(stage)),
            notify: Box::new(|notice| eprintln!("{notice}")),
        }
    }

    pub fn start_worker(&mut self, worker: Worker) {
        self.workers
            .push(std::thread::spawn(|| block_on(marla_worker::work(worker, std::future::pending()))));
    }

    /// Starts the workers w0, w1… with two cores each.
    pub fn with_workers(mut self, kind: impl AnyJobKind + Clone + 'static, count: u32) -> Self {
        (0..count).for_each(|number| self.start_worker(self.worker(kind.clone(), &format!("w{number}"), 2)));
        self
    }

    pub fn wait_for_units(&self, count: u64) {
        wait_until("units to finish", || self.handle.settled_units() >= count);
    }

    /// Waits for the job to end, and gives how it ended and its report.
    pub fn end(self) -> (Result<()>, serde_json::Value) {
        wait_until("the job to end", || self.master.is_finished());
        let ending = self.master.join().unwrap().unwrap();
        self.workers.into_iter().for_each(|worker| drop(worker.join().unwrap()));
        (ending.result, serde_json::to_value(ending.report).unwrap())
    }
}
