//! `marla chaos`: its own options, its scratch folder, and how it ends.

mod arguments;
mod job;
mod wording;

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{Args, value_parser};
use marla_common::text::parse_time;
use marla_common::{Error, ErrorKind, IoContext, Result};
use marla_lab::chaos::{Chaos, Tried};
use marla_storage::fs;
use marla_storage::system::own_program;
use tokio::sync::oneshot;

use super::{block_on, signals};
use crate::console;
use crate::exit::Failure;
use job::Job;

#[derive(Args)]
pub struct ChaosArgs {
    /// How many schedules of faults to try
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Chooses the schedules
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// A run hangs if it takes longer [default: ten times a clean run, plus two minutes and two leases]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    patience: Option<Duration>,
    /// The job and its arguments, as after `marla run` and without -o; or `streaming` and Hadoop's flags
    #[arg(required = true, trailing_var_arg = true, value_name = "JOB")]
    job: Vec<OsString>,
}

pub fn run(mut args: ChaosArgs) -> Result<(), Failure> {
    let mut job = Job::parse(std::mem::take(&mut args.job)).map_err(Failure::before_start)?;
    job.keep_piped_items().map_err(Failure::before_start)?;
    let stop = AtomicBool::new(false);
    let (outcome, reason) = std::thread::scope(|scope| {
        block_on(async {
            // From here on a signal must not end the process, which has a folder to remove.
            let (request, (done, is_done)) = (signals::stop_request(), oneshot::channel::<()>());
            let search = scope.spawn(|| {
                let _done = done;
                search_in_scratch(&args, &job, &stop)
            });
            let reason = tokio::select! {
                reason = request => Some(reason),
                _ = is_done => None,
            };
            stop.store(true, Ordering::Relaxed);
            Ok((search.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), reason))
        })
    })?;
    match (outcome, reason) {
        (Err(error), Some(reason)) if error.kind == ErrorKind::Cancelled => {
            Err(Failure::after_start(Error::stopped(reason)))
        }
        (Err(error), _) => Err(Failure::before_start(error)),
        (Ok(true), _) => Ok(()),
        (Ok(false), _) => Err(Failure::already_explained()),
    }
}

/// Returns whether the job has passed.
fn search_in_scratch(args: &ChaosArgs, job: &Job, stop: &AtomicBool) -> Result<bool> {
    let (program, scratch) = (own_program()?, job.scratch());
    let hint = "the runs write beside -o, or else in the current folder, which the workers must share";
    fs::make_private_folder(scratch).map_err(|error| error.hint(hint))?;
    let search = || {
        job.piped_items().map_or(Ok(()), |(path, text)| std::fs::write(&path, text).doing("write", &path))?;
        let ChaosArgs { runs, seed, patience, .. } = *args;
        let chaos = Chaos { program: &program, subject: job, scratch, runs, seed, patience, stop };
        let mut tally = wording::Tally::default();
        let finding = chaos.search(&mut |tried: &Tried| {
            tally.add(tried);
            wording::rows(tried).iter().for_each(|row| console::print(row));
        })?;
        match &finding {
            Some(finding) => console::print(&wording::finding(finding, job)?),
            None => console::print(&tally.pass()?),
        }
        Ok(finding.is_none())
    };
    let outcome = search();
    fs::discard(scratch);
    outcome
}
