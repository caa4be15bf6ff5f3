//! The local launcher: worker processes on this machine, started again if they die, which end with the master.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use marla_common::cluster::Cluster;
use marla_common::{Error, IoContext, Result, defaults, log_line};
use marla_storage::input::InputFile;
use marla_storage::system::{open_files_limit_at_start, own_program};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::GRACE;
use super::remote::Remote;
use crate::{console, machine};

/// How often in a row a worker is started again while the job gets nowhere, beyond `--attempts`. It is enough to track
/// down a unit that kills it on any number of cores.
const SPARE_STARTS: u32 = 8;
/// Starts the lines of a local worker's own error, and tells them from what a job prints.
pub const OWN_WORDS: &str = "marla worker: ";
const PAUSE_STEP: Duration = Duration::from_millis(20);
const LONGEST_LINE: u64 = 64 << 10;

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

/// The last of what a worker wrote to its stderr.
#[derive(Default)]
struct LastWords {
    line: Option<String>,
    hint: Option<String>,
}

pub fn start(workers: Vec<LocalWorker>, launcher: &Arc<Remote>, tasks: &mut JoinSet<()>) {
    let (count, left) = (workers.len(), Arc::new(AtomicUsize::new(workers.len())));
    for worker in workers {
        let (launcher, left) = (launcher.clone(), left.clone());
        tasks.spawn(async move {
            let kept = keep_worker(&launcher, &worker, count).await;
            let (master, is_last) = (&launcher.launch.master, left.fetch_sub(1, Ordering::Relaxed) == 1);
            match kept {
                // Waiting for workers would only hide the reason.
                Err(error) if is_last && !master.has_workers_besides(&worker.name) => master.stop(error),
                Err(error) => launcher.say(&format!("going on without {}: {error}", worker.name)),
                Ok(()) => {}
            }
            master.give_up_on(&worker.name);
        });
    }
}

/// Returns when the worker has ended for good: with an error, unless that was asked for.
async fn keep_worker(launcher: &Remote, worker: &LocalWorker, count: usize) -> Result<()> {
    let (master, name) = (&launcher.launch.master, &worker.name);
    let (mut deaths, mut settled) = (0, 0);
    while !launcher.is_closing() {
        let Some((status, words)) = run(launcher, spawn(launcher, worker, count)?, name).await? else {
            break;
        };
        if status.signal() == Some(Signal::BUS.as_raw()) {
            // What a mapped input does to its reader when it is cut short.
            let inputs = launcher.launch.inputs.clone();
            if let Ok(Err(error)) =
                spawn_blocking(move || inputs.iter().try_for_each(InputFile::ensure_unchanged)).await
            {
                master.stop(error);
            }
        }
        let was_asked = status.success()
            || [Signal::TERM, Signal::INT].iter().any(|it| status.signal() == Some(it.as_raw()));
        // The last worker is needed even so, since the job would only wait for another.
        let may_leave = was_asked && (master.has_workers_besides(name) || master.has_banned(name));
        // An injected crash stands for the loss of a whole node.
        if may_leave || master.is_closing() || master.was_crashed_on_purpose(name) {
            break;
        }
        let how = match status.code() {
            Some(0) => "was asked to leave".into(),
            Some(code) => format!("exited with status {code}"),
            None => format!("was killed by {}", status.to_string().replace("signal:", "signal")),
        };
        let reason = words.line.map(|line| format!(": {line}")).unwrap_or_default();
        let now_settled = master.settled_units();
        deaths = if std::mem::replace(&mut settled, now_settled) == now_settled { deaths + 1 } else { 1 };
        // A worker that gave up by itself would only do so again.
        let has_given_up = words.hint.is_some();
        if has_given_up || deaths > master.attempts().saturating_add(SPARE_STARTS) {
            let times = if has_given_up { String::new() } else { format!(" {deaths} times in a row") };
            let hint = words.hint.unwrap_or_else(|| {
                "check that the program sends no signal to its parent; if the worker ran out of memory, lower --cores or \
                 --buffer-size; the same command resumes".into()
            });
            return Err(Error::stopped(format!("the worker {name} {how}{times}{reason}")).hint(hint));
        }
        master.expect([name.clone()]);
        launcher.say(&format!("the worker {name} {how}{reason}; starting it again"));
        sleep(PAUSE_STEP * (deaths - 1).min(50)).await;
    }
    Ok(())
}

/// Must be called on the main thread: a child is told of its parent's death when the spawning thread ends.
fn spawn(launcher: &Remote, worker: &LocalWorker, count: usize) -> Result<Child> {
    let (program, launch) = (own_program()?, &launcher.launch);
    let open_files =
        open_files_limit_at_start().current.map_or(u32::MAX, |limit| limit.min(u32::MAX.into()) as u32);
    let mut command = Command::new(&program);
    command.arg("worker").arg(launch.dir.path()).args([
        format!("--name={}", worker.name),
        format!("--cores={}", worker.cores),
        format!("--local={},{count},{},{open_files}", launch.epoch.0, std::process::id()),
    ]);
    // In a group of its own, so that Ctrl-C reaches the master alone, which stops the job in good order.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
    command.spawn().doing("start", &program)
}

/// `None` when the worker was ended because the job has.
async fn run(launcher: &Remote, mut child: Child, name: &str) -> Result<Option<(ExitStatus, LastWords)>> {
    let mut relay = tokio::spawn(relay(child.stderr.take()));
    let status = tokio::select! {
        status = child.wait() => Some(status.doing("wait for", name)?),
        () = launcher.closing() => None,
    };
    for signals in [&[Signal::TERM, Signal::CONT][..], &[Signal::KILL]] {
        // The child has no id once it has been waited for.
        let Some(id) = child.id().and_then(|id| Pid::from_raw(id as i32)) else { break };
        signals.iter().for_each(|&signal| kill_process(id, signal).unwrap_or(()));
        let _ = timeout(GRACE, child.wait()).await;
    }
    // A process that a Rust job has started may hold the pipe open for long after.
    let words = timeout(Duration::from_millis(200), &mut relay).await.ok().and_then(Result::ok);
    Ok(status.map(|status| (status, words.unwrap_or_default())))
}

/// Passes on what a Rust job or a dying worker prints, so that no worker waits for a full log. The worker's own error is
/// kept for the master to tell.
async fn relay(stderr: Option<ChildStderr>) -> LastWords {
    let (mut words, mut line) = (LastWords::default(), Vec::new());
    let Some(mut stderr) = stderr.map(BufReader::new) else { return words };
    while (&mut stderr).take(LONGEST_LINE).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        let text = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
        match text.strip_prefix(OWN_WORDS).map(|own| own.split_once(": ").unwrap_or(("", own))) {
            Some(("hint", hint)) => words.hint = Some(hint.into()),
            Some((_, error)) => {
                words = LastWords { line: Some(error.into()), hint: Some(marla_common::RESUME.into()) }
            }
            None => {
                console::say(&text);
                // Rust ends a panic or an abort with a note on backtraces.
                if !text.is_empty() && !text.starts_with("note: ") && !text.starts_with(log_line::PREFIX) {
                    words.line = Some(text);
                }
            }
        }
        line.clear();
    }
    words
}
