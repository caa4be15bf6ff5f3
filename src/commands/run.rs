//! `marla run`: one master, its workers, and the closing words.

use std::sync::Arc;
use std::time::Duration;

use marla_common::input::absolute;
use marla_common::job_dir::JobDir;
use marla_common::options::DEFAULT_WAIT;
use marla_common::system::host_name;
use marla_common::text::{OsText, seconds};
use marla_common::{Epoch, ErrorKind, IoContext, Result, fs};
use marla_jobs::{Prepared, each};
use marla_master::{Ending, Job, Master, Opened};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{block_on, side_file, signals};
use crate::console::Console;
use crate::exit::Failure;
use crate::launch::{self, Launch, Workers};
use crate::run_options::{RunArgs, Traits};
use crate::{summary, takeover};

/// `prepare` is told whether a worker runs on this machine.
pub fn run_job(
    args: &RunArgs,
    traits: Traits,
    prepare: impl FnOnce(bool) -> Result<Prepared>,
) -> Result<(), Failure> {
    let (job, workers) = describe(args, traits, prepare).map_err(Failure::before_start)?;
    let (console, output) = (Console::new(args.quiet), job.spec.output.path.clone());
    let may_keep_going = job.spec.kind == each::KIND && !job.options.rules.keep_going;
    let Ending { result, report } = block_on(supervise(job, workers, &console))?;
    let reported = args
        .report
        .as_deref()
        .zip(report.as_ref())
        .map_or(Ok(()), |(path, report)| side_file::write(path, &fs::to_json(report)));
    if let (Err(error), Err(_)) = (&reported, &result) {
        console.say(&error.message);
    }
    match result.and(reported) {
        Ok(()) => Ok(()),
        Err(error) if error.kind == ErrorKind::Stopped || error.hint.is_some() => {
            Err(Failure::after_start(error))
        }
        Err(error) => {
            let rest = if may_keep_going { ", and --keep-going runs the other items" } else { "" };
            let hint =
                format!("marla logs {output} shows more; finished work is kept for the next run{rest}");
            Err(Failure::after_start(error.hint(hint)))
        }
    }
}

fn describe(
    args: &RunArgs,
    traits: Traits,
    prepare: impl FnOnce(bool) -> Result<Prepared>,
) -> Result<(Job, Workers)> {
    let (options, workers) = args.resolve(traits)?;
    marla_jobs::matmul::kernel()?;
    let Prepared { spec, plan } = prepare(workers.include_this_machine())?;
    let dir = match &args.job_dir {
        Some(path) => JobDir::at(absolute(path).or_else(|_| std::path::absolute(path)).doing("use", path)?),
        None => JobDir::beside(&spec.output.path),
    };
    [&args.report, &args.ranks].into_iter().flatten().try_for_each(|path| side_file::check(path, &spec))?;
    let typed = shell_words::join(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let command = format!("cd {} && {typed}", shell_words::quote(&spec.directory.to_string_lossy()));
    let job = Job { spec, options, dir, plan, command };
    marla_master::check_paths(&job).map(|()| (job, workers))
}

async fn supervise(job: Job, workers: Workers, console: &Console) -> Result<Ending, Failure> {
    let (dir, output, inputs) =
        (job.dir.clone(), job.spec.output.path.clone(), Arc::from(job.spec.inputs.clone()));
    let (lease, wait) = (job.options.rules.lease, job.options.rules.wait.unwrap_or(DEFAULT_WAIT));
    // By default longer than the minute for which NFS may hide a new file.
    let patience = (wait * 5 / 4).max(Duration::from_secs(10));
    let last = takeover::await_vacancy(&dir, console).await.map_err(Failure::before_start)?;
    let stop = signals::stop_request();
    let say = Arc::new({
        let console = console.clone();
        move |text: &str| console.say(text)
    });
    let master = match Master::open(job, last, say.clone()).map_err(Failure::before_start)? {
        Opened::Ready(master) => master,
        Opened::Finished(report) => {
            let extent = if report.job == each::KIND {
                "for this list, whose files are not checked"
            } else {
                "and up to date"
            };
            console.say(&format!("{output} is already finished {extent}; --overwrite runs the job again"));
            return Ok(Ending { result: Ok(()), report: Some(*report) });
        }
    };
    let handle = master.handle();
    summary::page(handle.page(), &host_name()).iter().for_each(|line| console.say(line));
    tokio::spawn(signals::stop_on(stop, handle.clone()));
    tokio::spawn(launch::stop_before_time_limit(handle.clone()));
    let epoch = Epoch(last.0 + 1);
    let launched = Launch { dir: dir.clone(), epoch, master: handle.clone(), say, inputs, patience, lease }
        .start(workers);
    // Each worker holds two connections. Raised only now, so that users' programs keep the limit that was set.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) },
    );
    let bar = tokio::spawn(console.clone().follow(handle.clone()));
    let ending = master.run().await;
    bar.abort();
    console.clear();
    launched.end().await;
    closing_words(&ending, &output, &dir).iter().for_each(|line| console.say(line));
    handle.outlast_pages().await;
    Ok(ending)
}

fn closing_words(Ending { result, report }: &Ending, output: &OsText, dir: &JobDir) -> Vec<String> {
    let Some(report) = report else { return Vec::new() };
    let last = report.stages.last();
    match result {
        Ok(()) => {
            let wrote =
                format!("wrote {output} in {} ({})", seconds(report.seconds), summary::setting(report));
            // Such as when the first program of a pipeline fails.
            let has_stderr = || std::fs::read_dir(dir.logs()).is_ok_and(|mut logs| logs.next().is_some());
            let is_suspect = last.is_some_and(|stage| stage.bytes == 0) && has_stderr();
            let doubt = is_suspect
                .then(|| format!("it is empty, and programs wrote to stderr; see marla logs {output}"));
            [summary::details(report), summary::diagnosis(report), vec![wrote], Vec::from_iter(doubt)]
                .concat()
        }
        Err(_) if report.attempts.is_empty() => Vec::new(),
        Err(_) => [summary::details(report), Vec::from_iter(last.map(summary::stage))].concat(),
    }
}
