//! Runs what is missing of an experiment, really or in simulation, and writes its results.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use marla_common::Result;
use marla_report::Report;
use marla_storage::fs;
use rand::seq::SliceRandom;

use crate::child::Children;
use crate::experiment::setting::Setting;
use crate::experiment::{Experiment, Purpose};
use crate::parallel::in_parallel;

use crate::results::measures::SECONDS;
use crate::results::statistics::Summary;
pub use crate::results::store::Machine;
use crate::results::store::{Mode, Run, Store};
use crate::results::{self, dependencies, measures};
use crate::simulator;

/// A long sweep's tables and plots are brought up to date this often.
const WRITE_EVERY: Duration = Duration::from_secs(30);

pub struct Request<'a> {
    pub folder: &'a Path,
    /// The `marla` that real runs start.
    pub program: &'a Path,
    pub machine: Machine,
    /// Discard the runs that are there; or keep them whatever has changed.
    pub fresh: bool,
    pub resume: bool,
}

pub enum News {
    /// `kept` runs were finished before.
    Began {
        kept: usize,
        total: usize,
    },
    Ran {
        done: usize,
        left: Duration,
    },
    Failed {
        run: String,
        error: String,
    },
}

pub struct Ending {
    pub ran: usize,
    pub failed: usize,
    pub plots: Vec<PathBuf>,
    /// Each setting that has a time, with its mode and its mean seconds.
    pub means: Vec<(String, &'static str, f64)>,
}

/// Round after round, each in its own order, so that a drift of the machine falls on all settings alike.
fn order(experiment: &Experiment) -> Vec<(&Setting, u32)> {
    let round = |repeat: u32| {
        let mut runs: Vec<_> = experiment.settings.iter().map(|setting| (setting, repeat)).collect();
        runs.shuffle(&mut crate::random(experiment.seed_of(repeat), "order"));
        runs
    };
    // Two labels may stand for one setting.
    let mut seen = HashSet::new();
    (1..=experiment.repeats)
        .flat_map(round)
        .filter(|(setting, repeat)| seen.insert((&setting.id, *repeat)))
        .collect()
}

fn run_one(children: &Children, reports: &Path, setting: &Setting, repeat: u32) -> Run {
    let experiment = children.experiment;
    let (seed, started) = (experiment.seed_of(repeat), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let cluster = setting.cluster(seed);
    let mut run =
        Run { setting: setting.id.clone(), repeat, seed, started: started.as_secs_f64(), ..Run::default() };
    let report: Result<Report> = match &cluster {
        Some(cluster) if experiment.purpose != Purpose::Sweep => simulator::run(setting, cluster, seed),
        _ => {
            let is_emulated = cluster.is_some() || !setting.options.faults.is_empty();
            run.mode = if is_emulated { Mode::Emulated } else { Mode::Measured };
            children.run(setting, cluster.as_ref(), &reports.join(run.report_name()))
        }
    };
    match report {
        Ok(report) => {
            run.measures = measures::of(&report, cluster.as_ref());
            let watched = setting.watch.as_ref().zip(cluster.as_ref());
            run.speeds = watched
                .map(|(classes, cluster)| measures::speeds(&report, cluster, classes))
                .unwrap_or_default();
        }
        Err(error) => run.error = Some(error.message),
    }
    run
}

pub struct Sweep<'a> {
    experiment: &'a Experiment,
    program: &'a Path,
    threads: usize,
    store: Store,
}

impl<'a> Sweep<'a> {
    pub fn open(experiment: &'a Experiment, request: Request<'a>) -> Result<Self> {
        let threads = request.machine.at_once as usize;
        let mut store = Store::open(request.folder, experiment, request.machine)?;
        if request.fresh {
            store.discard_runs()?;
        }
        if experiment.purpose == Purpose::Sweep {
            dependencies::check(&mut store, experiment, request.resume)?;
        }
        Ok(Self { experiment, program: request.program, threads, store })
    }

    /// A run that failed is recorded, the others go on, and the next sweep tries it again.
    pub fn run(self, mut tell: impl FnMut(News)) -> Result<Ending> {
        let Self { experiment, program, threads, mut store } = self;
        let mut missing = order(experiment);
        let total = missing.len();
        missing.retain(|(setting, repeat)| {
            store.run(experiment, setting, *repeat).is_none_or(|run| run.error.is_some())
        });
        let kept = total - missing.len();
        tell(News::Began { kept, total });

        let (scratch, reports) = (store.scratch()?, store.reports()?);
        let children = Children { program, experiment, scratch, generated: Mutex::default() };
        if experiment.purpose == Purpose::Sweep {
            // Beforehand, so that generating disturbs no run. A failure shows again in the runs that it concerns.
            missing.iter().for_each(|(setting, _)| drop(children.inputs(&setting.workload)));
        }
        let (began, mut written, mut ran, mut failed) = (Instant::now(), Instant::now(), 0, 0);
        let work = |&(setting, repeat): &(&Setting, u32)| run_one(&children, &reports, setting, repeat);
        let result = in_parallel(&missing, threads, work, |&(setting, repeat), run| {
            if let Some(error) = run.error.clone() {
                failed += 1;
                tell(News::Failed {
                    run: format!("{}, repeat {repeat}", experiment.describe(setting)),
                    error,
                });
            }
            dependencies::look(&mut store, setting)?;
            store.add(run)?;
            ran += 1;
            let left = began.elapsed().mul_f64((missing.len() - ran) as f64 / ran as f64);
            tell(News::Ran { done: kept + ran, left });
            if written.elapsed() > WRITE_EVERY {
                results::write(experiment, &store)?;
                written = Instant::now();
            }
            Ok(())
        });
        fs::discard(&children.scratch);
        result.and_then(|()| store.flush())?;
        let mean = |setting| {
            let runs = store.runs_of(experiment, setting);
            let seconds = Summary::of(runs.iter().filter_map(|run| run.measures.get(SECONDS).copied()))?;
            Some((experiment.describe(setting), runs[0].mode.name(), seconds.mean))
        };
        let means = experiment.settings.iter().filter_map(mean).collect();
        Ok(Ending { ran, failed, plots: results::write(experiment, &store)?, means })
    }
}
