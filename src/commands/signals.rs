//! The signals that stop a command in good order.

use marla_common::Error;
use marla_common::causes::StopReason;
use marla_master::Handle;
use marla_storage::system::is_in_grid_engine_job;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::{self, CTRL_C};

/// What `warning` says of SIGUSR1, SIGUSR2 and SIGXCPU.
const WARNINGS: [&str; 3] =
    ["stopped by SIGUSR1", "stopped by SIGUSR2", "stopped by SIGXCPU, at a limit on processor time"];

/// Catches the signal from now on, and resolves when it comes.
pub fn caught(kind: SignalKind) -> impl Future<Output = ()> {
    let signals = signal(kind);
    async {
        match signals {
            Ok(mut signals) => drop(signals.recv().await),
            Err(_) => std::future::pending().await,
        }
    }
}

/// Whether SIGHUP is ignored, as it is under nohup. Catching the signal would undo that.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_none_or(|signals| signals & 1 == 1)
}

/// Catches the signals by which batch systems warn of a limit, from now on. Resolves to the reason when one comes.
pub fn warning() -> impl Future<Output = &'static str> {
    let processor_limit = SignalKind::from_raw(rustix::process::Signal::XCPU.as_raw());
    let [first, second, processor_limit] =
        [SignalKind::user_defined1(), SignalKind::user_defined2(), processor_limit].map(caught);
    async {
        tokio::select! {
            // Grid Engine sends this one before it suspends a job, which goes on later.
            () = first, if !is_in_grid_engine_job() => WARNINGS[0],
            () = second => WARNINGS[1],
            () = processor_limit => WARNINGS[2],
        }
    }
}

/// Catches the signals that stop a command from now on. Resolves to the reason when the first one comes.
pub fn stop_request() -> impl Future<Output = &'static str> {
    let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()].map(caught);
    let warning = warning();
    let hangup = (!ignores_hangups()).then(|| caught(SignalKind::hangup()));
    let hangup = async {
        match hangup {
            Some(hangup) => hangup.await,
            None => std::future::pending().await,
        }
    };
    async {
        tokio::select! {
            () = interrupt => CTRL_C,
            () = terminate => "stopped by SIGTERM",
            reason = warning => reason,
            () = hangup => "stopped by SIGHUP",
        }
    }
}

/// Stops the master when `request` resolves. A Ctrl-C after that ends the process at once.
pub async fn stop_on(request: impl Future<Output = &'static str>, master: Handle) {
    let words = request.await;
    let reason = if WARNINGS.contains(&words) { StopReason::OutOfTime } else { StopReason::Cancelled };
    master.stop(Error::resumable(words).because(reason));
    caught(SignalKind::interrupt()).await;
    exit::by_interrupt();
}
