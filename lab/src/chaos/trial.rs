//! One schedule, on real processes: a child `marla run`, and another whenever an injected fault has ended the last.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use marla_common::events::Origin;
use marla_common::fault::{Fault, FaultKind, INJECTED_FAILURE, MASTER, StorageFault};
use marla_common::{Epoch, Error, IoContext, Result};
use marla_report::{Fold, Report};
use marla_storage::fs;
use marla_storage::job_dir::{JobDir, numbered};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::{Chaos, Schedule, Tried, Verdict};
use crate::child::tethered;

const POLL: Duration = Duration::from_millis(5);
/// How long a master has to stop in good order. It needs that to end its workers and cancel its allocations.
const GRACE: Duration = Duration::from_secs(20);
const RESUMABLE: i32 = 75;
const PANICKED: i32 = 101;

/// The folder that holds all that one trial writes.
pub struct RunFolder(pub(super) PathBuf);

impl RunFolder {
    /// The name of the folders that lead down to the files that items make, so that a path with `..` stays in `results`.
    pub const STEP: &str = "_";

    /// All that is in here is compared.
    pub fn results(&self) -> PathBuf {
        self.0.join("results")
    }

    pub fn job_dir(&self) -> PathBuf {
        self.0.join("job")
    }

    /// The fold of a master's event log. Unlike a report, that is there after a crash too.
    fn fold(&self, epoch: Option<Epoch>) -> Option<Fold> {
        let dir = JobDir::at(self.job_dir());
        let last = || numbered(dir.path(), "events-").pop().map(|(_, path)| path);
        Fold::of_log(&fs::read_if_present(&epoch.map(|it| dir.events(it)).or_else(last)?).ok()??).ok()
    }
}

pub enum Ending {
    Finished,
    TooHarsh(Error),
    Failed(Error),
    Hung,
}

pub struct Trial {
    pub ending: Ending,
    pub time: Duration,
    /// The last master's, if it came so far as to log anything.
    pub report: Option<Report>,
    masters: u32,
}

/// A master that is dropped is stopped, and waited for.
struct Master {
    child: Child,
    stderr: PathBuf,
}

enum Event {
    Exited(ExitStatus),
    /// The `hang` fault has sent it SIGSTOP.
    Paused,
    OutOfTime,
}

impl Master {
    fn start(chaos: &Chaos<'_>, schedule: &Schedule, folder: &RunFolder, number: u32) -> Result<Self> {
        let stderr = folder.0.join(format!("stderr-{number}"));
        let mut command = tethered(chaos.program, chaos.subject.arguments(schedule, folder));
        command.stdout(Stdio::null()).stderr(File::create(&stderr).doing("write", &stderr)?);
        // In a group of its own it does not get the terminal's Ctrl-C, which would look like a failure of the job.
        command.process_group(0);
        Ok(Self { child: command.spawn().doing("start", chaos.program)?, stderr })
    }

    /// Only for a child that has not been waited for, whose id no other process can have.
    fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.child), signal);
    }

    fn is_paused(&self) -> bool {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), options), Ok(Some(_)))
    }

    fn watch(&mut self, chaos: &Chaos<'_>, mut is_late: impl FnMut(Duration) -> bool) -> Result<Event> {
        let started = Instant::now();
        loop {
            if chaos.stop.load(Ordering::Relaxed) {
                return Err(Error::cancelled());
            } else if let Some(status) = self.child.try_wait().doing("wait for", chaos.program)? {
                return Ok(Event::Exited(status));
            } else if self.is_paused() {
                return Ok(Event::Paused);
            } else if is_late(started.elapsed()) {
                return Ok(Event::OutOfTime);
            }
            std::thread::sleep(POLL);
        }
    }

    /// What it said as it ended.
    fn error(&self, status: ExitStatus) -> Error {
        let said = std::fs::read(&self.stderr).unwrap_or_default();
        let said = format!("\n{}", String::from_utf8_lossy(said.trim_ascii_end()));
        let Some((_, error)) = said.split_once("\nerror: ") else {
            return Error::failed(format!("marla ended with {status}{said:.2000}"));
        };
        match error.rsplit_once("\nhint: ") {
            // The job directory will be gone, so the logs that the usual hint names are of no use.
            Some((message, hint)) if hint.starts_with("marla logs") => Error::failed(message),
            Some((message, hint)) => Error::failed(message).hint(hint),
            None => Error::failed(error),
        }
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        let since = Instant::now();
        if matches!(self.child.try_wait(), Ok(None)) {
            [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| self.signal(signal));
        }
        while matches!(self.child.try_wait(), Ok(None)) && since.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// For how many of its `elapsed` seconds a master has waited for nodes. A batch system's queue may take any time.
fn time_in_queue(folder: &RunFolder, number: u32, elapsed: Duration) -> Duration {
    let Some(fold) = folder.fold(Some(Epoch(number))) else { return Duration::ZERO };
    match fold.first_task() {
        Some(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or_default(),
        None if fold.current().nodes.iter().all(|node| node.cores == 0) => elapsed,
        None => Duration::ZERO,
    }
}

/// Whether the error is the one that this fault injects.
fn is_from(fault: &Fault, error: &Error) -> bool {
    let says = |errno: Errno| {
        errno.to_string().split(" (os error").next().is_some_and(|it| error.message.contains(it))
    };
    match fault.kind {
        FaultKind::Fail | FaultKind::Flaky(_) => error.message.contains(INJECTED_FAILURE),
        FaultKind::Corrupt => {
            ["its checksum", "failed verification"].iter().any(|it| error.message.contains(it))
        }
        FaultKind::Crash | FaultKind::Hang | FaultKind::Mute(_) => {
            ["no usable worker", "it kills its worker", "that --min-nodes asks for"]
                .iter()
                .any(|it| error.message.contains(it))
        }
        FaultKind::Storage(StorageFault::IoError(_)) => says(Errno::IO),
        FaultKind::Storage(StorageFault::Stale(_)) => says(Errno::STALE),
        FaultKind::Storage(StorageFault::Full) => says(Errno::NOSPC),
        FaultKind::Storage(StorageFault::Stall(_)) | FaultKind::Slow(_) | FaultKind::Drop(_) => false,
    }
}

impl Trial {
    /// `patience` is for each master.
    pub fn run(
        chaos: &Chaos<'_>,
        schedule: &Schedule,
        folder: &RunFolder,
        patience: Duration,
    ) -> Result<Self> {
        std::fs::create_dir_all(folder.results()).doing("make", folder.results())?;
        let (started, mut paused, mut masters) = (Instant::now(), Vec::new(), 0);
        let mut ending = loop {
            masters += 1;
            let (mut master, mut limit) = (Master::start(chaos, schedule, folder, masters)?, patience);
            let mut is_late = |elapsed| {
                if elapsed > limit {
                    limit = patience.saturating_add(time_in_queue(folder, masters, elapsed));
                }
                elapsed > limit
            };
            let may_resume = masters <= schedule.most_resumes();
            let status = loop {
                match master.watch(chaos, &mut is_late)? {
                    Event::Exited(status) => break Ok(status),
                    // Otherwise somebody else has paused it.
                    Event::Paused if !may_resume || !schedule.has_of_master(FaultKind::Hang) => {}
                    other => break Err(other),
                }
            };
            let status = match status {
                Ok(status) if status.success() => break Ending::Finished,
                Ok(status) => status,
                Err(Event::Paused) => {
                    paused.push(master);
                    continue;
                }
                Err(_) => break Ending::Hung,
            };
            let error = master.error(status);
            let has_crashed =
                status.signal() == Some(Signal::KILL.as_raw()) && schedule.has_of_master(FaultKind::Crash);
            let cause = schedule.faults().iter().find(|fault| is_from(fault, &error));
            let of_master =
                schedule.faults().iter().any(|fault| fault.node == MASTER && is_from(fault, &error));
            match cause {
                _ if may_resume && (has_crashed || of_master || status.code() == Some(RESUMABLE)) => {}
                Some(_) => break Ending::TooHarsh(error),
                // A time limit, a full disk or a pool that has ended says nothing about the job.
                None if status.code() == Some(RESUMABLE) => return Err(Error::stopped(error.message)),
                None => break Ending::Failed(error),
            }
        };
        // A master that wakes after the job has ended must leave by itself, and must not touch the output.
        for mut master in paused {
            loop {
                master.signal(Signal::CONT);
                match master.watch(chaos, |elapsed| elapsed > patience)? {
                    // Another of the schedule's faults has stopped it again.
                    Event::Paused => continue,
                    Event::OutOfTime => ending = Ending::Hung,
                    Event::Exited(status) if status.code() == Some(PANICKED) => {
                        ending = Ending::Failed(master.error(status))
                    }
                    Event::Exited(_) => {}
                }
                break;
            }
        }
        let report = folder.fold(None).map(|fold| fold.report(fold.latest()));
        Ok(Self { ending, time: started.elapsed(), report, masters })
    }

    pub fn tried(&self, number: u32, schedule: &Schedule, verdict: Verdict) -> Tried {
        let nothing = BTreeMap::new();
        let fired = self.report.as_ref().map_or(&nothing, |report| &report.faults_fired);
        let mut attempts = self.report.iter().flat_map(|report| &report.attempts);
        Tried {
            number,
            schedule: schedule.clone(),
            fired: schedule
                .faults()
                .iter()
                .map(|fault| fired.get(&fault.written).copied().unwrap_or(0))
                .collect(),
            masters: self.masters,
            time: self.time,
            has_retried: self.masters > 1
                || attempts.any(|it| {
                    it.outcome.went_wrong() || matches!(it.origin, Origin::Retry | Origin::Duplicate)
                }),
            verdict,
        }
    }
}
