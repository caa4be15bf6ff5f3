//! One file for each command.

pub mod arrays;
pub mod chaos;
pub mod demo;
pub mod doctor;
mod dry_run;
pub mod generate;
pub mod inspect;
pub mod lab;
pub mod manual;
pub mod pool;
mod restart;
mod results_table;
pub mod run;
mod side_file;
mod signals;
pub mod worker;

use marla_common::Error;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::Failure;

/// Runs `work` on this thread. A blocking task that is still stuck on a file afterwards is not waited for.
fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime =
        runtime.map_err(|error| Failure::before_start(Error::failed(format!("cannot start: {error}"))))?;
    let result = runtime.block_on(async {
        // SIGXFSZ is caught, so that passing `ulimit -f` gives an error, as a full disk does, and does not kill the
        // process.
        let _caught = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()));
        work.await
    });
    runtime.shutdown_background();
    result
}
