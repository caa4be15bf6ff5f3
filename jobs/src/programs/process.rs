//! One child process from start to end: a single loop feeds it, drains it, and watches the clock.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use marla_common::job::Control;
use marla_common::{Error, IoContext, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open, test_kill_process_group,
    waitid,
};

use super::feeder::{BUFFER, Feeder, Stdin};
use super::guardian::{Guardian, Ward};
use super::stderr::StderrLog;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// How long what a program left running may hold its output open without writing to it.
const LINGER: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub type Consume<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

#[derive(Clone, Copy)]
pub struct Limits {
    pub total: Option<Duration>,
    pub idle: Option<Duration>,
}

pub enum Ending {
    Unstarted(io::Error),
    Exited(ExitStatus),
    TimedOut(Duration),
    Idle(Duration),
}

/// A child in a process group of its own. However this is dropped, nothing of the group is left.
struct Group {
    child: Child,
    id: Pid,
    status: Option<ExitStatus>,
    _ward: Ward,
}

impl Group {
    /// Leaves the child unreaped, so that no other group can get its id.
    fn has_exited(&self) -> bool {
        !matches!(
            waitid(
                WaitId::Pid(self.id),
                WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG
            ),
            Ok(None)
        )
    }

    fn end(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        let since = Instant::now();
        let was_running = !self.has_exited();
        let _ = kill_process_group(self.id, Signal::TERM);
        // From here on the id is held by the group's other members, if there are any.
        while (self.child.try_wait()?.is_none() || test_kill_process_group(self.id).is_ok())
            && since.elapsed() < if was_running { GRACE } else { LINGER / 10 }
        {
            std::thread::sleep((since.elapsed() / 4).max(Duration::from_millis(1)));
        }
        if test_kill_process_group(self.id).is_ok() {
            let _ = kill_process_group(self.id, Signal::KILL);
        }
        let _ = self.child.kill();
        self.child.wait().inspect(|status| self.status = Some(*status))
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

pub fn supervise(
    command: &mut Command,
    input: Option<Stdin<'_>>,
    output: Consume<'_>,
    log: &mut StderrLog,
    limits: Limits,
    control: &dyn Control,
) -> Result<Ending> {
    let guardian = Guardian::get()?;
    let stdin = if input.is_some() { Stdio::piped() } else { Stdio::null() };
    let spawned = command
        .env(guardian.marker(), "1")
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn();
    let mut group = match spawned {
        Ok(child) => {
            Group { id: Pid::from_child(&child), _ward: guardian.watch(child.id()), child, status: None }
        }
        Err(error) => return Ok(Ending::Unstarted(error)),
    };
    let (mut stdout, mut stderr) =
        (group.child.stdout.take().map(OwnedFd::from), group.child.stderr.take().map(OwnedFd::from));
    let mut feeder = input.zip(group.child.stdin.take()).map(|(input, pipe)| Feeder::new(pipe.into(), input));
    if let Some(Feeder { pipe, .. }) = &feeder {
        rustix::io::ioctl_fionbio(pipe, true).doing("set up", "the program's input")?;
        // Larger pipes mean fewer switches between us and the program; a refusal only means more.
        stdout.iter().chain([pipe]).for_each(|pipe| _ = rustix::pipe::fcntl_setpipe_size(pipe, BUFFER));
    }
    let mut exit_signal = pidfd_open(group.id, PidfdFlags::empty()).ok();
    let (started, mut buffer, mut has_exited) = (Instant::now(), Vec::with_capacity(BUFFER), false);
    let (mut active, mut output_active) = (started, started);
    while !(has_exited
        && (stdout.is_none() && stderr.is_none()
            || output_active.elapsed() > if stdout.is_some() { LINGER } else { LINGER / 10 }))
    {
        // Kernels before 5.3 cannot signal an exit, so once the pipes have closed it is looked for often.
        let is_blind = exit_signal.is_none() && stdout.is_none() && stderr.is_none();
        let patience = if is_blind {
            (active.elapsed() / 4).clamp(Duration::from_micros(50), LOOK_EVERY)
        } else {
            LOOK_EVERY
        };
        let stdin = (feeder.as_ref().map(|feeder| &feeder.pipe), PollFlags::OUT);
        let [out, err, exit] = [&stdout, &stderr, &exit_signal].map(|fd| (fd.as_ref(), PollFlags::IN));
        let [can_send, has_output, has_stderr, is_exiting] = ready([stdin, out, err, exit], patience)?;
        if can_send && !feeder.as_mut().map_or(Ok(false), Feeder::send)? {
            feeder = None;
        }
        if has_output {
            drain(&mut stdout, &mut buffer, output)?;
        }
        if has_stderr {
            drain(&mut stderr, &mut buffer, &mut |bytes| log.add(bytes))?;
        }
        let now = Instant::now();
        active = if can_send || has_output || has_stderr { now } else { active };
        output_active = if can_send || has_output || !has_exited { now } else { output_active };
        if !has_exited && (is_exiting || exit_signal.is_none() && group.has_exited()) {
            (has_exited, exit_signal) = (true, None);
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
    }
    let status = group.end().doing("wait for", "the program")?;
    if std::os::unix::process::ExitStatusExt::signal(&status) == Some(Signal::TERM.as_raw())
        || status.code() == Some(128 + Signal::TERM.as_raw())
    {
        // A time limit signals every process of a job at once. If ours is next, this is no failure.
        std::thread::sleep(LOOK_EVERY * 4);
    }
    Ok(Ending::Exited(status))
}
