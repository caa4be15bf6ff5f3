//! The local launcher: worker processes on this machine, which end with the master.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use marla_common::cluster::Cluster;
use marla_common::input::InputFile;
use marla_common::system::own_program;
use marla_common::{IoContext, Result, defaults};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::sync::mpsc;

use super::{GRACE, Launch};
use crate::machine;

pub struct LocalWorker {
    pub name: String,
    pub cores: u32,
}

impl LocalWorker {
    pub fn sharing_cores(count: u32) -> Vec<Self> {
        defaults::local_workers(count, machine::cores()).map(|(name, cores)| Self { name, cores }).collect()
    }

    pub fn emulating(cluster: &Cluster) -> Vec<Self> {
        cluster.nodes.iter().map(|node| Self { name: node.name.clone(), cores: node.cores }).collect()
    }
}

pub struct LocalWorkers {
    children: Vec<Child>,
    /// Closes when every child has ended.
    alive: mpsc::Receiver<()>,
}

pub fn start(launch: &Launch, workers: &[LocalWorker]) -> LocalWorkers {
    let (token, alive) = mpsc::channel(1);
    let mut children = Vec::new();
    for worker in workers {
        match spawn(launch, worker, workers.len(), token.clone()) {
            Ok(child) => children.push(child),
            Err(error) => {
                launch.master.stop(error);
                break;
            }
        }
    }
    LocalWorkers { children, alive }
}

fn spawn(launch: &Launch, worker: &LocalWorker, count: usize, token: mpsc::Sender<()>) -> Result<Child> {
    let program = own_program()?;
    let mut command = Command::new(&program);
    command.arg("worker").arg(launch.dir.path()).arg(format!("--name={}", worker.name));
    command.args([
        format!("--cores={}", worker.cores),
        format!("--local={},{count},{}", launch.epoch.0, std::process::id()),
    ]);
    // In a group of its own, so that Ctrl-C reaches the master alone, which stops the job in good order.
    let child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()
        .doing("start", &program)?;
    let (pid, name) = (Pid::from_child(&child), worker.name.clone());
    let (master, say, inputs) = (launch.master.clone(), launch.say.clone(), launch.inputs.clone());
    let watch = move || {
        // Not reaped here, so that its id stays ours to signal.
        let status = rustix::io::retry_on_intr(|| {
            waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        });
        if status.is_ok_and(|status| {
            status.and_then(|status| status.terminating_signal()) == Some(Signal::BUS.as_raw())
        }) {
            // What a mapped input does to its reader when it is cut short.
            let _ =
                inputs.iter().try_for_each(InputFile::ensure_unchanged).map_err(|error| master.stop(error));
        }
        if master.give_up_on(&name) {
            say(&format!("{name} ended before it joined the job"));
        }
        drop(token);
    };
    std::thread::Builder::new().name("watcher".into()).spawn(watch).doing("watch", &program)?;
    Ok(child)
}

impl LocalWorkers {
    fn signal(&self, signal: Signal) {
        self.children.iter().for_each(|child| kill_process(Pid::from_child(child), signal).unwrap_or(()));
    }

    pub async fn end(mut self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        if tokio::time::timeout(GRACE, self.alive.recv()).await.is_err() {
            self.signal(Signal::KILL);
            let _ = tokio::time::timeout(GRACE, self.alive.recv()).await;
        }
        self.children.iter_mut().for_each(|child| drop(child.try_wait()));
    }
}
