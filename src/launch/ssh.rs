//! The ssh launcher: one worker on each host, started again if its connection breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::{Error, Result};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::host_list::Host;
use super::remote::{Remote, quoted, require};

/// No prompt can be answered, and a site's banner need not be shown once for each host.
pub const COMMAND: &str = "ssh -T -o BatchMode=yes -o LogLevel=ERROR";

const SSH_FAILED: i32 = 255;
const WORKER_GAVE_UP: i32 = 75;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// By default sshd drops connections beyond ten that have yet to log in, and all may pass through one jump host.
const LOGINS_AT_ONCE: usize = 10;
const LOGIN_TURN: Duration = Duration::from_secs(1);

pub struct Hosts {
    command: Arc<[String]>,
    hosts: Vec<Host>,
}

impl Hosts {
    pub fn new(command: Vec<String>, hosts: Vec<Host>) -> Result<Self> {
        let hint = "install OpenSSH's client, or name what reaches the hosts with --ssh";
        require(command.first().ok_or_else(|| Error::invalid("--ssh is empty").hint(hint))?, hint)?;
        Ok(Self { command: command.into(), hosts })
    }

    pub fn names(&self) -> Vec<String> {
        self.hosts.iter().map(|host| host.name().to_owned()).collect()
    }

    pub fn include_this_one(&self) -> bool {
        self.hosts.iter().any(Host::is_this_one)
    }

    pub fn start(self, remote: &Arc<Remote>, tasks: &mut JoinSet<()>) {
        let logins = Arc::new(Semaphore::new(LOGINS_AT_ONCE));
        for host in self.hosts {
            let (remote, command, logins) = (remote.clone(), self.command.clone(), logins.clone());
            tasks.spawn(async move {
                if let Err(error) = keep_worker(&remote, &command, &host, &logins).await {
                    remote.give_up_on(&[host.name().to_owned()], &error.message);
                }
            });
        }
    }
}

/// Sent to `sh` as its input, so that the user's login shell, whichever it is, never reads a path.
fn script(remote: &Remote, host: &Host) -> Result<Vec<u8>> {
    let mut worker = remote.worker_command()?;
    worker.extend(["--tethered".into(), format!("--name={}", host.name()).into()]);
    worker.extend(host.cores.map(|cores| format!("--cores={cores}").into()));
    let missing = [
        format!("error: {} is not on this host", worker[0].display()),
        "hint: install marla on a shared filesystem, or at the same path on every host".into(),
    ];
    Ok([
        &b"cd "[..],
        &quoted(std::env::current_dir().ok()),
        b" 2>/dev/null; test -x ",
        &quoted(&worker[..1]),
        br" || { printf '%s\n' ",
        &quoted(missing),
        b" >&2; exit 127; }; ",
        &quoted(&worker),
        // Not `exec`: ssh gives the status of its own failure for a command that a signal ended.
        b"; exit $?\n",
    ]
    .concat())
}

async fn keep_worker(remote: &Remote, ssh: &[String], host: &Host, logins: &Semaphore) -> Result<()> {
    let (script, names) = (script(remote, host)?, [host.name().to_owned()]);
    let (master, label) = (&remote.launch.master, format!("{}: ", host.name()));
    let mut pause = Duration::from_secs(1);
    loop {
        let turn = logins.acquire().await;
        if remote.is_closing() {
            return Ok(());
        }
        let hold_turn = async {
            let since = Instant::now();
            while since.elapsed() < LOGIN_TURN && master.is_expecting(host.name()) {
                sleep(LOGIN_TURN / 50).await;
            }
            drop(turn);
            std::future::pending().await
        };
        let mut command = Command::new(if host.is_this_one() { "sh" } else { &ssh[0] });
        if !host.is_this_one() {
            command.args(&ssh[1..]).args([&host.destination, "sh"]);
        }
        let started = Instant::now();
        let status = tokio::select! {
            status = remote.run_tethered(command, &script, &label, &names) => status?,
            never = hold_turn => never,
        };
        let Some(status) = status else { return Ok(()) };
        let why = match status.code() {
            Some(SSH_FAILED) => {
                format!("`{} {} true` must work without a password", ssh[0], host.destination)
            }
            _ => "its worker ended before it joined the job".into(),
        };
        remote.give_up_on(&names, &why);
        // A host that never let us in is not tried again: failed logins can lock an account.
        if !matches!(status.code(), Some(SSH_FAILED | WORKER_GAVE_UP)) || !master.has_joined(host.name()) {
            return Ok(());
        }
        if started.elapsed() > LONGEST_PAUSE * 5 {
            pause = Duration::from_secs(1);
        }
        tokio::select! {
            () = sleep(pause) => pause = (pause * 2).min(LONGEST_PAUSE),
            () = remote.closing() => return Ok(()),
        }
    }
}
