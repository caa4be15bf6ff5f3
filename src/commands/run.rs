//! `marla run`: one master, its workers, and the closing words.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use marla_common::causes::StopReason;
use marla_common::options::DEFAULT_WAIT;
use marla_common::text::{OsText, seconds, shown};
use marla_common::{Epoch, Error, ErrorKind, IoContext, Result};
use marla_job_traits::{AnyJobKind, Prepared};
use marla_launch::{Launch, Serving, Workers, stop_before_time_limit};
use marla_master::{Ending, Handle, Job, Master, Opened};
use marla_pool::Member;
use marla_storage::fs;
use marla_storage::input::absolute;
use marla_storage::job_dir::JobDir;
use marla_storage::spec::Output;
use marla_storage::system::{host_name, raise_open_files_limit};

use super::{block_on, dry_run, results_table, side_file, signals};
use crate::console::{self, Console, Unblocked};
use crate::exit::Failure;
use crate::launcher_link::LauncherLink;
use crate::run_options::{RunArgs, Tolerance};
use crate::{standard_output, summary, takeover};

/// `prepare` is told whether a worker runs on this machine.
pub fn run_job(
    kind: &dyn AnyJobKind,
    args: &RunArgs,
    tolerance: Tolerance,
    prepare: impl FnOnce(bool) -> Result<Prepared>,
) -> Result<(), Failure> {
    run_attended(kind, args, tolerance, prepare, |master, _| {
        if args.for_caller.is_some() {
            tokio::task::spawn_blocking(move || {
                let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                master.stop(caller_has_gone());
            });
        }
    })
}

pub fn caller_has_gone() -> Error {
    Error::resumable("stopped by its caller").because(StopReason::Cancelled)
}

/// Like `run_job`. `attend` is called once the master is open, and may spawn tasks on its thread.
pub fn run_attended(
    kind: &dyn AnyJobKind,
    args: &RunArgs,
    tolerance: Tolerance,
    prepare: impl FnOnce(bool) -> Result<Prepared>,
    attend: impl FnOnce(Handle, &JobDir),
) -> Result<(), Failure> {
    let result = run_to_the_end(kind, args, tolerance, prepare, attend);
    // The caller may have been killed, and so cannot be left to do this.
    args.for_caller.as_deref().inspect(|folder| fs::discard(folder));
    result
}

fn run_to_the_end(
    kind: &dyn AnyJobKind,
    args: &RunArgs,
    tolerance: Tolerance,
    prepare: impl FnOnce(bool) -> Result<Prepared>,
    attend: impl FnOnce(Handle, &JobDir),
) -> Result<(), Failure> {
    let (job, workers) = describe(kind, args, tolerance, prepare).map_err(Failure::before_start)?;
    standard_output::make_folder(&job.spec.output.path)
        .and_then(|()| check_paths(&job, args))
        .map_err(Failure::before_start)?;
    let partial = standard_output::PartialOutput::of(&job.spec.output);
    let (console, output) =
        (Console::new(args.quiet).for_caller(args.for_caller.is_some()), job.spec.output.path.clone());
    job.remarks.iter().for_each(|remark| console.say(remark));
    let may_keep_going = job.supports.independent_items && !job.options.rules.keep_going;
    let items = job.items.clone();
    let Ending { result, report, items: outcomes, .. } = block_on(supervise(job, workers, &console, attend))?;
    let reported = args.report.as_deref().zip(report.as_ref()).map_or(Ok(()), |(path, report)| {
        ensure_may_report(args).and_then(|()| side_file::write(path, &fs::to_json(report)[..]))
    });
    let tabled =
        args.results.as_deref().zip(items.zip(outcomes)).map_or(Ok(()), |(path, (items, outcomes))| {
            ensure_may_write_results(args).and_then(|()| results_table::write(path, &*items, &outcomes?))
        });
    let reported = reported.and(tabled);
    if let (Err(error), Err(_)) = (&reported, &result) {
        console.say(&error.message);
    }
    if let Some(Err(error)) = partial.filter(|_| result.is_err()).map(standard_output::PartialOutput::deliver)
    {
        console.say(&error.message);
    }
    match result.and_then(|()| standard_output::deliver(&output)).and(reported) {
        Ok(()) => Ok(()),
        Err(error)
            if error.kind == ErrorKind::Stopped || error.hint.is_some() || args.for_caller.is_some() =>
        {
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

/// For `--dry-run`, in place of `run_job`.
pub fn preview_job(
    kind: &dyn AnyJobKind,
    args: &RunArgs,
    tolerance: Tolerance,
    prepare: impl FnOnce(bool) -> Result<Prepared>,
) -> Result<(), Failure> {
    let (job, _) = describe(kind, args, tolerance, prepare).map_err(Failure::before_start)?;
    let console = Console::new(args.quiet);
    job.remarks.iter().for_each(|remark| console.say(remark));
    // The private folder of a printed output is not made, so there is nothing to check in it.
    let is_printed = standard_output::folder_of(&job.spec.output.path).is_some();
    let checked = if is_printed { Ok(()) } else { check_paths(&job, args) };
    checked.and_then(|()| dry_run::show(&job, &console)).map_err(Failure::before_start)
}

pub fn job_dir(args: &RunArgs, output: &std::path::Path) -> Result<JobDir> {
    let Some(path) = &args.job_dir else { return Ok(JobDir::beside(output)) };
    absolute(path).or_else(|_| std::path::absolute(path)).doing("use", path).map(JobDir::at)
}

/// For the Python package, which keeps files of its own there.
pub fn print_job_dir(args: &RunArgs, output: Result<Output>) -> Result<(), Failure> {
    let print = |dir: JobDir| {
        std::io::stdout().write_all(dir.path().as_os_str().as_encoded_bytes()).doing("print", dir.path())
    };
    output.and_then(|output| job_dir(args, &output.path)).and_then(print).map_err(Failure::before_start)
}

fn ensure_may_report(args: &RunArgs) -> Result<()> {
    args.report.as_deref().filter(|_| !args.overwrite).map_or(Ok(()), side_file::ensure_is_report_or_free)
}

fn ensure_may_write_results(args: &RunArgs) -> Result<()> {
    args.results.as_deref().filter(|_| !args.overwrite).map_or(Ok(()), results_table::ensure_is_table_or_free)
}

fn describe(
    kind: &dyn AnyJobKind,
    args: &RunArgs,
    tolerance: Tolerance,
    prepare: impl FnOnce(bool) -> Result<Prepared>,
) -> Result<(Job, Workers)> {
    let (options, workers) = args.resolve(kind.kind_supports(), tolerance)?;
    marla_jobs::matmul::kernel()?;
    let prepared = prepare(workers.include_this_machine())?;
    let spec = &prepared.spec;
    if spec.output.is_folder && standard_output::folder_of(&spec.output.path).is_some() {
        return Err(
            Error::invalid("this job's output is a folder, which cannot be printed").hint("name one with -o")
        );
    }
    if args.results.is_some() && prepared.items.as_ref().is_none_or(|items| items.column_names().is_empty()) {
        return Err(Error::invalid("--results lists the items of marla run each, and this job has none")
            .hint("--report FILE tells how any job went"));
    }
    let dir = job_dir(args, &spec.output.path)?;

    let typed = shell_words::join(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let command = format!("cd {} && {typed}", shell_words::quote(&spec.directory.to_string_lossy()));
    let roots = prepared.roots.of_job(spec, &options, &dir);
    Ok((Job { prepared: Prepared { roots, ..prepared }, options, dir, command }, workers))
}

fn check_paths(job: &Job, args: &RunArgs) -> Result<()> {
    args.side_files().try_for_each(|path| side_file::check(path, job))?;
    ensure_may_report(args)?;
    ensure_may_write_results(args)?;
    marla_master::check_paths(job)
}

async fn supervise(
    job: Job,
    workers: Workers,
    console: &Console,
    attend: impl FnOnce(Handle, &JobDir),
) -> Result<Ending, Failure> {
    let (dir, output, inputs) =
        (job.dir.clone(), job.spec.output.path.clone(), Arc::from(job.spec.inputs.clone()));
    let (lease, wait) = (job.options.rules.lease, job.options.rules.wait.unwrap_or(DEFAULT_WAIT));
    let attempts = job.options.rules.attempts;
    // By default longer than the minute for which NFS may hide a new file.
    let patience = (wait * 5 / 4).max(Duration::from_secs(10));
    let last = takeover::await_vacancy(&dir, console).await.map_err(Failure::before_start)?;
    let epoch = Epoch(last.0 + 1);
    let member = Member::of(&job, epoch, patience).map_err(Failure::before_start)?;
    let (stop, _unblocked) = (signals::stop_request(), Unblocked::new());
    let say = Arc::new({
        let console = console.clone();
        move |text: &str| console.say(text)
    });
    let master = match Master::open(job, last, say.clone()).map_err(Failure::before_start)? {
        Opened::Ready(master) => master,
        Opened::Finished(ending, words) => {
            console.say_routinely(&words);
            return Ok(*ending);
        }
    };
    let handle = master.handle();
    let mut page = summary::page(handle.page(), &host_name());
    if !std::io::stderr().is_terminal() {
        // Others may read a log, and the address holds a token. The tunnel after it does not.
        let job = if dir.is_beside(&output) { output.to_string() } else { shown(dir.path()) };
        page[0] = format!("page: marla status {} shows its address", shell_words::quote(&job));
    }
    page.iter().for_each(|line| console.say_routinely(line));
    attend(handle.clone(), &dir);
    tokio::spawn(signals::stop_on(stop, handle.clone()));
    let link = Arc::new(LauncherLink(handle.clone()));
    tokio::spawn(stop_before_time_limit(link.clone()));
    let membership = member.map(|member| member.start(handle.clone(), say.clone(), console::say));
    let launched = Launch {
        serving: Serving::Job,
        dir: dir.clone(),
        epoch,
        master: link,
        say,
        always_say: console::say,
        inputs,
        patience,
        lease,
        attempts,
    }
    .start(workers);
    // Each worker holds two connections, and a local one a pipe too.
    raise_open_files_limit();
    let bar = tokio::spawn(console.clone().follow(handle.clone()));
    let ending = master.run().await;
    bar.abort();
    console.clear();
    launched.end().await;
    if let Some(membership) = membership {
        membership.await;
    }
    if let Some(refusal) = ending.result.as_ref().err().filter(|error| error.kind == ErrorKind::Invalid)
        && handle.has_only_checked()
    {
        return Err(Failure::before_start(refusal.clone()));
    }
    closing_words(&ending, &output).iter().for_each(|line| console.say_routinely(line));
    handle.outlast_pages().await;
    Ok(ending)
}

fn closing_words(Ending { result, report, whole_job, remark, .. }: &Ending, output: &OsText) -> Vec<String> {
    let Some((latest, report)) = report.as_ref().zip(whole_job.as_ref()) else { return Vec::new() };
    let details = [summary::runs(report), summary::details(report)].concat();
    let remark = Vec::from_iter(remark.clone());
    match result {
        Ok(()) => {
            let output =
                standard_output::folder_of(output).map_or(output.to_string(), |_| "the output".into());
            let runs = if report.runs.len() > 1 {
                format!(" over {} runs", report.runs.len())
            } else {
                String::new()
            };
            let wrote =
                format!("wrote {output} in {}{runs} ({})", seconds(report.seconds), summary::setting(report));
            [details, summary::diagnosis(report), remark, vec![wrote]].concat()
        }
        Err(_) if latest.attempts.is_empty() => Vec::new(),
        Err(_) => [details, remark, Vec::from_iter(latest.stages.last().map(summary::stage))].concat(),
    }
}
