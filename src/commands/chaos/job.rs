//! The user's job, and the commands that run it without touching anything that it would write.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::FromArgMatches;
use marla_common::fault::FaultKind;
use marla_common::text::shown;
use marla_common::{Error, IoContext, Result};
use marla_jobs::each;
use marla_lab::chaos::{RunFolder, Schedule, Subject, files_in};
use marla_storage::job_dir::JobDir;

use super::arguments::Arguments;
use crate::run_options::{RunArgs, Tolerance};
use crate::{jobs, standard_output};

/// The options that name a file which the job writes, or that are about earlier runs.
const LEFT_OUT: [&str; 11] = [
    "output",
    "report",
    "results",
    "ranks",
    "job_dir",
    "config",
    "overwrite",
    "fresh",
    "resume",
    "update",
    "quiet",
];
/// A job that would have one local worker gets this many, so that some can be lost.
const LOCAL_WORKERS: &str = "3";
/// With the usual lease, each silence would cost half a minute.
const LOCAL_LEASE: Duration = Duration::from_secs(1);
const REMOTE_LEASE: Duration = Duration::from_secs(5);
/// It never fires. But a job with a fault waits for all its workers, so a clean run then shows which there are.
const IDLE_FAULT: &str = "master:drop=0";

pub struct Job {
    arguments: Arguments,
    /// The last name of `-o`, whose extension or final slash chooses the output's form.
    output_name: OsString,
    scratch: PathBuf,
    /// How many folders the current one lies below the root, and one more. No path from it can climb that many.
    depth: usize,
    lease: Duration,
    /// Whether `corrupt` would make the result wrong unless `--verify` is added.
    lacks_verify: bool,
    has_fixed_port: bool,
    /// The option that names a pipe, and all that came through it.
    piped: Option<(&'static str, Vec<u8>)>,
}

fn refuse_unfit(arguments: &Arguments, run: &RunArgs) -> Result<()> {
    let (message, hint) = if !run.fault.is_empty() {
        ("chaos chooses the faults itself", "leave out --fault; marla run injects the ones that you choose")
    } else if run.workers == Some(0) {
        (
            "chaos runs many jobs, so nobody could start their workers",
            "hold the nodes with marla pool, and add --pool",
        )
    } else if arguments.get("dry_run").is_some() || run.for_caller.is_some() {
        ("chaos needs real runs", "leave out --dry-run")
    } else {
        return Ok(());
    };
    Err(Error::invalid(message).hint(hint))
}

fn name_of_output(output: Option<&Path>) -> OsString {
    let mut name = output.and_then(Path::file_name).unwrap_or("output".as_ref()).to_owned();
    name.extend(output.filter(|path| path.as_os_str().as_bytes().ends_with(b"/")).map(|_| OsStr::new("/")));
    name
}

impl Job {
    pub fn parse(words: Vec<OsString>) -> Result<Self> {
        let (mut arguments, matches) = Arguments::parse(words)?;
        let run = RunArgs::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        refuse_unfit(&arguments, &run)?;
        let supports = jobs::supports(arguments.job());
        let (options, workers) = run.resolve(supports, Tolerance::default())?;
        let is_lone_by_default = workers.are_local() && workers.names().len() == 1 && run.workers.is_none();
        // More workers would run more at once than these allow.
        let limits = ["cores", "cores_per_run", "memory_per_run", "gpus_per_run"];
        if is_lone_by_default
            && run.cluster.is_none()
            && limits.iter().all(|id| arguments.get(id).is_none())
            && run.launch.requested()?.is_none()
        {
            arguments.add("workers", LOCAL_WORKERS);
        }

        let output =
            arguments.get("output").map(PathBuf::from).filter(|path| !standard_output::is_meant_by(path));
        // Wherever the real output would be, all the nodes can write.
        let folder = output.iter().flat_map(|path| path.ancestors().skip(1)).find(|folder| folder.is_dir());
        let name = format!(".marla-chaos-{}", &marla_common::secret()[..12]);
        let usual_lease = if workers.are_local() { LOCAL_LEASE } else { REMOTE_LEASE };
        let lease = if arguments.get("lease").is_some() { run.lease } else { usual_lease };
        LEFT_OUT.iter().for_each(|id| arguments.remove(id));
        let job = Self {
            arguments,
            output_name: name_of_output(output.as_deref()),
            scratch: folder.unwrap_or("".as_ref()).join(name),
            depth: std::env::current_dir().doing("use", "the current folder")?.iter().count(),
            lease,
            lacks_verify: supports.verify && !run.verify,
            has_fixed_port: options.listen.is_some_and(|address| address.port() != 0),
            piped: None,
        };
        job.check_placeholders().map(|()| job)
    }

    /// The templates of `--makes` get a folder put in front, in which nothing may be taken for a placeholder.
    fn check_placeholders(&self) -> Result<()> {
        let folder = format!("{}/1234567890/results/{}/chaos-files", shown(&self.scratch), RunFolder::STEP);
        let mark = self.arguments.get("placeholder").map_or("{".into(), OsStr::to_string_lossy);
        if self.arguments.get("makes").is_some() && (folder.contains(&*mark) || folder.contains('{')) {
            let message = format!("chaos cannot move the files of --makes to {}", shown(&self.scratch));
            return Err(
                Error::invalid(message).hint("a placeholder is in that path; leave out -o, or write -I %%")
            );
        }
        Ok(())
    }

    pub fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// A pipe can be read only once, and every run needs the items.
    pub fn keep_piped_items(&mut self) -> Result<()> {
        for id in ["list", "table"] {
            let path = self.arguments.get(id).map(Path::new);
            if let Some(path) = path.filter(|path| each::is_piped(path)) {
                self.piped = Some((id, each::read_piped_items(path)?));
            }
        }
        Ok(())
    }

    /// The file that must be written for the runs to find those items, and its text.
    pub fn piped_items(&self) -> Option<(PathBuf, &[u8])> {
        self.piped.as_ref().map(|(id, text)| (self.scratch.join(id), &text[..]))
    }

    /// The job with the schedule's faults and the options that those need. The files that its items make go into `made`,
    /// at least `steps` folders down.
    fn under(&self, schedule: &Schedule, output: &Path, (made, steps): (&Path, usize)) -> Arguments {
        let mut arguments = self.arguments.clone();
        let mut prefix = made.join(PathBuf::from_iter(vec![RunFolder::STEP; steps])).into_os_string();
        prefix.extend((!prefix.as_bytes().ends_with(b"/")).then_some(OsStr::new("/")));
        arguments.change("makes", |template| OsString::from_iter([&prefix, template]));
        arguments.add("output", output);
        if schedule.has(|kind| matches!(kind, FaultKind::Hang | FaultKind::Mute(_)))
            && arguments.get("lease").is_none()
        {
            arguments.add("lease", format!("{}s", self.lease.as_secs_f64()));
        }
        if self.lacks_verify && schedule.has(|kind| kind == FaultKind::Corrupt) {
            arguments.add("verify", "");
        }
        schedule.faults().iter().for_each(|fault| arguments.add("fault", &fault.written));
        arguments
    }

    /// The arguments for the user to run a schedule, with names that nothing has yet. `clean` is a finished run's.
    pub fn to_repeat(&self, schedule: &Schedule, clean: &RunFolder) -> Result<Vec<OsString>> {
        let beside = self.scratch.parent().unwrap_or("".as_ref());
        let names = |number: u32| {
            let start = if number == 1 { "chaos-".into() } else { format!("chaos-{number}-") };
            [&*self.output_name, "files".as_ref()]
                .map(|end| beside.join(OsString::from_iter([start.as_ref(), end])))
        };
        let is_free =
            |path: &PathBuf| path.symlink_metadata().is_err() && !JobDir::beside(path).path().exists();
        let [output, made] =
            (1..).map(names).find(|paths| paths.iter().all(is_free)).unwrap_or_else(|| names(1));
        // Few paths climb at all, so the command has only the steps that this job's do need.
        let steps_left = |file: &PathBuf| file.iter().take_while(|part| *part == RunFolder::STEP).count();
        let fewest_left = files_in(&clean.results())?.iter().map(steps_left).filter(|&left| left > 0).min();
        let steps = self.depth.saturating_sub(fewest_left.unwrap_or(self.depth));
        let mut arguments = self.under(schedule, &output, (&made, steps));
        if schedule.faults().is_empty() {
            // It takes two runs to see the difference, and the second must not find the job finished.
            arguments.add("fresh", "");
        }
        Ok(arguments.words())
    }
}

impl Subject for Job {
    fn arguments(&self, schedule: &Schedule, folder: &RunFolder) -> Vec<OsString> {
        let results = folder.results();
        let mut arguments = self.under(schedule, &results.join(&self.output_name), (&results, self.depth));
        arguments.add("job_dir", folder.job_dir());
        arguments.add("quiet", "");
        if schedule.faults().is_empty() {
            arguments.add("fault", IDLE_FAULT);
        }
        if let Some((id, _)) = self.piped {
            arguments.change(id, |_| self.scratch.join(id).into());
        }
        arguments.words()
    }

    fn lease(&self) -> Duration {
        self.lease
    }

    fn allows_two_masters(&self) -> bool {
        !self.has_fixed_port
    }
}
