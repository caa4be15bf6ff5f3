//! One child process from start to end: a single loop feeds it, drains it, and watches the clock.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use marla_common::{Error, IoContext, Result, options};
use marla_job_traits::Control;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, kill_process_group,
    pidfd_open, test_kill_process_group, waitid, waitpid,
};

use super::feeder::{BUFFER, Feeder, Stdin};
use super::guardian::{Guardian, WatchedGroup};
use super::leftovers::{Outcome, Waiting, may_be_orphans};
use super::spawn::{Child, spawn};
use super::stderr::StderrLog;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// With `--leftovers kill`, how long it may hold the run's output open without writing to it.
const LINGER: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub type Consume<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

#[derive(Clone, Copy)]
pub struct Limits {
    pub total: Option<Duration>,
    pub idle: Option<Duration>,
    pub leftovers: options::Leftovers,
}

pub enum Ending {
    Unstarted(io::Error),
    Exited(ExitStatus),
    TimedOut(Duration),
    Idle(Duration),
    /// The program succeeded, and these processes of its own did nothing more, and did not end.
    Lingered(Vec<String>),
}

/// A child in a process group of its own. However this is dropped, nothing of the group is left.
struct Group {
    id: Pid,
    status: Option<ExitStatus>,
    watched: WatchedGroup,
}

impl Group {
    /// Leaves the child unreaped, so that no other group can get its id.
    fn exit(&self) -> Option<ExitStatus> {
        match waitid(
            WaitId::Pid(self.id),
            WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG,
        ) {
            Ok(status) => status.map(|status| {
                ExitStatus::from_raw(
                    status.exit_status().map_or(status.terminating_signal().unwrap_or(0), |code| code << 8),
                )
            }),
            Err(_) => Some(ExitStatus::from_raw(Signal::KILL.as_raw())),
        }
    }

    /// Once the child has ended, or been killed.
    fn reap(&mut self) -> io::Result<ExitStatus> {
        if self.status.is_none() {
            let reaped = rustix::io::retry_on_intr(|| waitpid(Some(self.id), WaitOptions::empty()))?;
            self.status = reaped.map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
        }
        self.status.ok_or(Errno::CHILD.into())
    }

    fn has_members(&mut self) -> io::Result<bool> {
        if self.status.is_none() && self.exit().is_none() {
            return Ok(true);
        }
        // From here on the id is held by the group's other members, if there are any.
        // One that has ended still counts as a member until it is reaped.
        let is_left = |id| test_kill_process_group(id).is_ok();
        self.reap().map(|_| is_left(self.id) && may_be_orphans() && is_left(self.id))
    }

    fn end(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        let since = Instant::now();
        let was_running = self.exit().is_none();
        let _ = kill_process_group(self.id, Signal::TERM);
        while self.has_members()? && since.elapsed() < if was_running { GRACE } else { LINGER / 10 } {
            std::thread::sleep((since.elapsed() / 4).max(Duration::from_millis(1)));
        }
        if test_kill_process_group(self.id).is_ok() {
            let _ = kill_process_group(self.id, Signal::KILL);
        }
        if self.status.is_none() {
            // It may have moved to another group.
            let _ = kill_process(self.id, Signal::KILL);
        }
        self.reap()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// Reads what the pipe holds, and closes it at its end.
fn drain(pipe: &mut Option<OwnedFd>, buffer: &mut Vec<u8>, consume: Consume<'_>) -> Result<()> {
    buffer.clear();
    match pipe.as_ref().map(|pipe| rustix::io::read(pipe, rustix::buffer::spare_capacity(buffer))) {
        Some(Ok(0)) => *pipe = None,
        Some(Ok(_)) => consume(buffer)?,
        Some(Err(Errno::INTR)) | None => {}
        Some(Err(error)) => return Err(error).doing("read from", "the program"),
    }
    Ok(())
}

/// Which of the descriptors are ready within `patience`.
fn ready(watched: [(Option<&OwnedFd>, PollFlags); 4], patience: Duration) -> Result<[bool; 4]> {
    let mut polled: Vec<_> = watched
        .iter()
        .filter_map(|(fd, events)| Some(PollFd::from_borrowed_fd((*fd)?.as_fd(), *events)))
        .collect();
    match poll(&mut polled, Timespec::try_from(patience).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error).doing("wait for", "the program"),
    }
    let mut answers = polled.iter().map(|polled| !polled.revents().is_empty());
    Ok(watched.map(|(fd, _)| fd.is_some() && answers.next() == Some(true)))
}

/// `is_success` says of the program's status whether its leftovers are worth waiting for.
pub fn supervise(
    command: &mut Command,
    input: Option<Stdin<'_>>,
    output: Consume<'_>,
    log: &mut StderrLog,
    (limits, is_success): (Limits, &dyn Fn(ExitStatus) -> bool),
    control: &dyn Control,
) -> Result<Ending> {
    let guardian = Guardian::get()?;
    let run = guardian.next_run();
    let Child { id, stdin, stdout, stderr } =
        match spawn(command.env(guardian.marker(), run.to_string()), input.is_some()) {
            Ok(child) => child,
            Err(error) => return Ok(Ending::Unstarted(error)),
        };
    let mut group = Group { id, watched: guardian.watch(id.as_raw_pid() as u32, run), status: None };
    let (mut stdout, mut stderr) = (Some(stdout), Some(stderr));
    let mut feeder = input.zip(stdin).map(|(input, pipe)| Feeder::new(pipe, input));
    if let Some(Feeder { pipe, .. }) = &feeder {
        rustix::io::ioctl_fionbio(pipe, true).doing("set up", "the program's input")?;
        // Larger pipes mean fewer switches between us and the program; a refusal only means more.
        stdout.iter().chain([pipe]).for_each(|pipe| _ = rustix::pipe::fcntl_setpipe_size(pipe, BUFFER));
    }
    let mut exit_signal = pidfd_open(group.id, PidfdFlags::empty()).ok();
    let (started, mut buffer, mut exit) = (Instant::now(), Vec::with_capacity(BUFFER), None);
    let (mut active, mut output_active) = (started, started);
    let mut waiting: Option<Waiting> = None;
    let status = loop {
        // Kernels before 5.3 cannot signal an exit, so once the pipes have closed it is looked for often.
        let is_blind = exit_signal.is_none() && stdout.is_none() && stderr.is_none();
        let patience = match &waiting {
            Some(waiting) if is_blind => waiting.next_look.saturating_duration_since(Instant::now()),
            _ if is_blind => (active.elapsed() / 4).max(Duration::from_micros(50)),
            _ => LOOK_EVERY,
        };
        let stdin = (feeder.as_ref().map(|feeder| &feeder.pipe), PollFlags::OUT);
        let [out, err, exiting] = [&stdout, &stderr, &exit_signal].map(|fd| (fd.as_ref(), PollFlags::IN));
        let [can_send, has_output, has_stderr, is_exiting] =
            ready([stdin, out, err, exiting], patience.min(LOOK_EVERY))?;
        if can_send && !feeder.as_mut().map_or(Ok(false), Feeder::send)? {
            feeder = None;
        }
        if has_output {
            drain(&mut stdout, &mut buffer, output)?;
        }
        if has_stderr {
            drain(&mut stderr, &mut buffer, &mut |bytes| {
                log.add(bytes);
                Ok(())
            })?;
        }
        let now = Instant::now();
        active = if can_send || has_output || has_stderr { now } else { active };
        output_active = if can_send || has_output || exit.is_none() { now } else { output_active };
        if exit.is_none() && (is_exiting || exit_signal.is_none()) {
            exit = group.exit();
            exit_signal.take_if(|_| exit.is_some());
        }
        let are_pipes_closed = stdout.is_none() && stderr.is_none();
        match exit {
            Some(status) if limits.leftovers == options::Leftovers::Wait && is_success(status) => {
                let waiting = waiting.get_or_insert_with(Waiting::new);
                match waiting.look(&group.watched, are_pipes_closed, active, log) {
                    Some(Outcome::AllEnded) => break group.reap(),
                    Some(Outcome::Idle(names)) => return Ok(Ending::Lingered(names)),
                    None => {}
                }
            }
            Some(_)
                if are_pipes_closed
                    || now - output_active > if stdout.is_some() { LINGER } else { LINGER / 10 } =>
            {
                break group.end();
            }
            _ => {}
        }
        log.save_if_due();
        match (
            limits.total.filter(|limit| now - started > *limit),
            limits.idle.filter(|limit| now - active > *limit),
        ) {
            _ if control.is_cancelled() => return Err(Error::cancelled()),
            (Some(limit), _) => return Ok(Ending::TimedOut(limit)),
            (_, Some(limit)) => return Ok(Ending::Idle(limit)),
            (None, None) => {}
        }
    };
    let status = status.doing("wait for", "the program")?;
    if status.signal() == Some(Signal::TERM.as_raw()) || status.code() == Some(128 + Signal::TERM.as_raw()) {
        // A time limit signals every process of a job at once. If ours is next, this is no failure.
        std::thread::sleep(LOOK_EVERY * 4);
    }
    Ok(Ending::Exited(status))
}
