//! Starts one worker on each host over ssh, and again if its connection breaks. The hosts come from `--hosts`, from a
//! cluster file, or from a PBS, LSF or SGE allocation.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use marla_common::{Error, Result};
use marla_storage::system::variable;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{LAUNCHER_GROUP, Launcher, on_this_node_alone, words};
use crate::context::{LaunchContext, quoted, require};
use crate::host_list::{self, Host};
use crate::{WorkerSet, Workers};

/// The default of `--ssh`. Nobody could answer a prompt, and a site's banner need not be shown once for each host.
const COMMAND: &str = "ssh -T -o BatchMode=yes -o LogLevel=ERROR";

/// The exit statuses of ssh itself when it fails, and of a worker that has lost its master.
const SSH_FAILED: i32 = 255;
const WORKER_GAVE_UP: i32 = 75;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// By default sshd drops connections beyond ten that have yet to log in, and all may pass through one jump host.
const LOGINS_AT_ONCE: usize = 10;
/// A login holds its place among those ten until its worker joins, but no longer than this.
const LOGIN_TURN: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Ssh {
    /// Start a worker by ssh on each of these hosts: names, ranges such as node[01-16], or a file
    #[arg(long, value_name = "LIST", group = LAUNCHER_GROUP, help_heading = "Workers")]
    hosts: Option<OsString>,
    /// What reaches a host; it is run as `CMD HOST sh` [default: ssh -T -o BatchMode=yes -o LogLevel=ERROR]
    #[arg(long, value_name = "CMD", help_heading = "Workers")]
    ssh: Option<String>,
}

impl Launcher for Ssh {
    fn requested(&self) -> Result<Option<Workers>> {
        self.hosts.as_ref().map(|list| self.on(host_list::given(list)?)).transpose()
    }

    fn in_allocation(&self) -> Result<Option<Workers>> {
        match host_list::of_allocation(variable)?.as_deref() {
            Some([host]) if host.is_this_one() => Ok(Some(on_this_node_alone(host))),
            Some(hosts) => self.on(hosts.to_vec()).map(Some),
            None => Ok(None),
        }
    }
}

struct SshWorkers {
    command: Arc<[String]>,
    hosts: Vec<Host>,
}

impl Ssh {
    pub fn on(&self, hosts: Vec<Host>) -> Result<Workers> {
        let command = words("--ssh", self.ssh.as_deref().unwrap_or(COMMAND))?;
        let hint = "install OpenSSH's client, or name what reaches the hosts with --ssh";
        require(command.first().ok_or_else(|| Error::invalid("--ssh is empty").hint(hint))?, hint)?;
        Ok(Box::new(SshWorkers { command: command.into(), hosts }))
    }
}

impl WorkerSet for SshWorkers {
    fn names(&self) -> Vec<String> {
        self.hosts.iter().map(|host| host.name().to_owned()).collect()
    }

    fn include_this_machine(&self) -> bool {
        self.hosts.iter().any(Host::is_this_one)
    }

    fn start(self: Box<Self>, context: &Arc<LaunchContext>, tasks: &mut JoinSet<()>) {
        let logins = Arc::new(Semaphore::new(LOGINS_AT_ONCE));
        for host in self.hosts {
            let (context, command, logins) = (context.clone(), self.command.clone(), logins.clone());
            tasks.spawn(async move {
                if let Err(error) = keep_worker(&context, &command, &host, &logins).await {
                    context.give_up_on(&[host.name().to_owned()], &error.message);
                }
            });
        }
    }
}

/// The script that starts the worker. It is sent to `sh` as its input, so the user's login shell, which may quote
/// differently, never sees a path.
fn script(context: &LaunchContext, host: &Host) -> Result<Vec<u8>> {
    let mut worker = context.worker_command()?;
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
        // The worker is not run with `exec`. If a signal killed it, ssh would then exit with 255, as for a broken
        // connection.
        b"; exit $?\n",
    ]
    .concat())
}

async fn keep_worker(
    context: &Arc<LaunchContext>,
    ssh: &[String],
    host: &Host,
    logins: &Semaphore,
) -> Result<()> {
    let (script, names) = (script(context, host)?, [host.name().to_owned()]);
    let (master, label) = (&context.launch.master, format!("{}: ", host.name()));
    let mut pause = Duration::from_secs(1);
    loop {
        let turn = logins.acquire().await;
        if context.is_closing() {
            return Ok(());
        }
        let hold_turn = async {
            let since = Instant::now();
            while since.elapsed() < LOGIN_TURN && master.worker(host.name()).is_expected {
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
            status = context.run_tethered(command, &script, &label, &names) => status?,
            never = hold_turn => never,
        };
        let Some(status) = status else { return Ok(()) };
        let why = match status.code() {
            Some(SSH_FAILED) => {
                format!("`{} {} true` must work without a password", ssh[0], host.destination)
            }
            _ => "its worker ended before it joined the job".into(),
        };
        context.give_up_on(&names, &why);
        // A host that never let us in is not tried again: failed logins can lock an account.
        if !matches!(status.code(), Some(SSH_FAILED | WORKER_GAVE_UP))
            || !master.worker(host.name()).has_joined
        {
            return Ok(());
        }
        if started.elapsed() > LONGEST_PAUSE * 5 {
            pause = Duration::from_secs(1);
        }
        tokio::select! {
            () = sleep(pause) => pause = (pause * 2).min(LONGEST_PAUSE),
            () = context.closing() => return Ok(()),
        }
    }
}
