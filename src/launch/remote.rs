//! What the launchers share.
//!
//! A worker on another node is tethered: it leaves when its standard input closes. ssh and srun both pass that on, so the
//! worker ends with its master however that ends, and without a signal that would have to find its way there.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use marla_common::text::{first_few, time};
use marla_common::{Error, IoContext, Result, log_line};
use marla_storage::system::{in_path, is_executable, own_program, variable};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{GRACE, Launch};

/// A thousand nodes with one fault would say it a thousand times.
const LINES_SHOWN: usize = 60;
const NAMES_SHOWN: usize = 5;
/// Beyond a worker's own patience, so that it can give its reason first.
const LATE: Duration = Duration::from_secs(8);

pub struct Remote {
    pub launch: Launch,
    closing: watch::Receiver<bool>,
    lines: AtomicUsize,
}

/// Looked for before the job starts, so that its absence is bad usage.
pub fn require(program: &str, hint: &str) -> Result<()> {
    let is_found = if program.contains('/') {
        is_executable(program.as_ref())
    } else {
        in_path(program.as_ref()).is_some()
    };
    if is_found {
        Ok(())
    } else {
        Err(Error::invalid(format!("there is no program called {program}")).hint(hint))
    }
}

/// For `sh`. By bytes, since a path need not be UTF-8.
pub fn quoted(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let quote = |word: &OsStr| {
        let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
        [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(&b' ')
}

impl Remote {
    pub fn new(launch: Launch, closing: watch::Receiver<bool>) -> Self {
        Self { launch, closing, lines: AtomicUsize::new(0) }
    }

    /// The program and its arguments. The token is not among them: workers read it in the job directory.
    pub fn worker_command(&self) -> Result<Vec<OsString>> {
        let Launch { dir, epoch, patience, .. } = &self.launch;
        let flags = [format!("--launched={}", epoch.0), format!("--wait={}ms", patience.as_millis())];
        let start = [own_program()?.into(), "worker".into(), dir.path().into()];
        let log = variable(log_line::VARIABLE).map(|filter| format!("--log={filter}"));
        Ok(start.into_iter().chain(flags.into_iter().chain(log).map(OsString::from)).collect())
    }

    pub async fn closing(&self) {
        let _ = self.closing.clone().wait_for(|is_closing| *is_closing).await;
    }

    pub fn is_closing(&self) -> bool {
        *self.closing.borrow()
    }

    pub fn say(&self, text: &str) {
        match self.lines.fetch_add(1, Ordering::Relaxed) {
            ..LINES_SHOWN => (self.launch.say)(text),
            LINES_SHOWN => (self.launch.say)("more messages about starting workers are left out"),
            _ => {}
        }
    }

    /// Stops waiting for those of these workers that have not joined, and says so.
    pub fn give_up_on(&self, names: &[String], why: &str) {
        let missing: Vec<_> = names.iter().filter(|name| self.launch.master.give_up_on(name)).collect();
        if !missing.is_empty() {
            self.say(&format!("going on without {}: {why}", first_few(missing, NAMES_SHOWN, ", ")));
        }
    }

    /// Runs a command that starts the workers `names`, with `input` as the start of their tether, and shows what
    /// it says after `label`. `None` when it was ended because the job has.
    pub async fn run_tethered(
        &self,
        mut command: Command,
        input: &[u8],
        label: &str,
        names: &[String],
    ) -> Result<Option<ExitStatus>> {
        // In a group of its own, so that Ctrl-C reaches the master alone, which stops the job in good order.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().doing("start", command.as_std().get_program())?;
        let (mut tether, stderr) = (child.stdin.take(), child.stderr.take());
        let relay = async {
            if let Some(tether) = &mut tether {
                let _ = tether.write_all(input).await;
            }
            let Some(mut lines) = stderr.map(|stderr| BufReader::new(stderr).split(b'\n')) else { return };
            while let Ok(Some(line)) = lines.next_segment().await {
                if line.starts_with(log_line::PREFIX.as_bytes()) {
                    crate::console::say(&String::from_utf8_lossy(line.trim_ascii()));
                } else if !line.trim_ascii().is_empty() && !self.launch.master.is_closing() {
                    self.say(&format!("{label}{}", String::from_utf8_lossy(line.trim_ascii())));
                }
            }
        };
        let watch = async {
            let mut relay = std::pin::pin!(relay);
            tokio::select! {
                () = &mut relay => child.wait().await,
                // A shared ssh connection may hold the pipe open for long after.
                status = child.wait() => {
                    let _ = timeout(Duration::from_millis(200), relay).await;
                    status
                }
            }
        };
        let overdue = async {
            let limit = self.launch.patience + LATE;
            sleep(limit).await;
            self.give_up_on(names, &format!("no worker came from there in {}", time(limit)));
            std::future::pending().await
        };
        tokio::select! {
            status = watch => return status.map(Some).doing("wait for", command.as_std().get_program()),
            () = overdue => {}
            () = self.closing() => {}
        }
        drop(tether);
        let absent: Vec<_> = names.iter().filter(|name| self.launch.master.is_expecting(name)).collect();
        if !absent.is_empty() {
            self.say(&format!("{} had not joined when the job ended", first_few(absent, NAMES_SHOWN, ", ")));
        }
        // A host that has never answered is not waited for.
        let has_workers = names.iter().any(|name| self.launch.master.has_joined(name));
        end(child, if has_workers { GRACE } else { Duration::ZERO }).await;
        Ok(None)
    }
}

async fn end(mut child: Child, grace: Duration) {
    let group = child.id().and_then(|id| Pid::from_raw(id as i32));
    for (pause, signal) in [(grace, Signal::TERM), (GRACE / 2, Signal::KILL)] {
        if timeout(pause, child.wait()).await.is_ok() {
            return;
        }
        group.map(|group| kill_process_group(group, signal));
    }
    let _ = timeout(GRACE, child.wait()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_survives_the_shell() {
        let word: Vec<u8> = (1..=255).chain(*b"'' $(x) \\").collect();
        let script = [&b"printf %s "[..], &quoted([OsStr::from_bytes(&word)])].concat();
        let output = std::process::Command::new("sh").arg("-c").arg(OsStr::from_bytes(&script)).output();
        assert_eq!(output.unwrap().stdout, word);
    }
}
