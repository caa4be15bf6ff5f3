//! Runs what is missing of an experiment, really or in simulation, and writes its results.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use marla_common::Result;
use marla_report::Report;
use marla_storage::fs;
use rand::seq::SliceRandom;

use crate::child::ChildRunner;
use crate::experiment::setting::Setting;
use crate::experiment::{Experiment, Purpose};
use crate::measures::{self, EFFICIENCY, SECONDS, SPEEDUP};
use crate::mixes::Mixes;
use crate::parallel::in_parallel;
use crate::results::findings::Findings;
pub use crate::results::store::Machine;
use crate::results::store::{Mode, Run, Store, read_report};
use crate::results::{self, Written, dependencies};
use crate::simulator;

/// A long sweep's tables and plots are brought up to date this often.
const WRITE_EVERY: Duration = Duration::from_secs(30);

pub struct SweepRequest<'a> {
    pub folder: &'a Path,
    /// The `marla` that real runs start.
    pub program: &'a Path,
    pub machine: Machine,
    /// Discard the runs that the folder holds.
    pub fresh: bool,
    /// Keep those runs even if something that they depend on has changed.
    pub resume: bool,
}

pub enum SweepEvent {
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

pub struct SweepOutcome {
    pub ran: usize,
    pub failed: usize,
    pub plots: usize,
    /// What the user should know before trusting the results, such as that outputs differ.
    pub warnings: Vec<String>,
    /// For each setting that has a time.
    pub means: Vec<Means>,
}

pub struct Means {
    pub setting: String,
    pub mode: &'static str,
    pub seconds: f64,
    pub speedup_and_efficiency: Option<(f64, f64)>,
}

/// The order of the runs. Each round has every setting once, shuffled anew, so that if the machine speeds up or slows
/// down over time, all settings are affected alike.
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

fn run_one(runner: &ChildRunner, mixes: &Mixes, reports: &Path, setting: &Setting, repeat: u32) -> Run {
    let experiment = runner.experiment;
    let (seed, started) = (experiment.seed_of(repeat), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let cluster = setting.cluster(seed);
    let mut run =
        Run { setting: setting.id.clone(), repeat, seed, started: started.as_secs_f64(), ..Run::default() };
    if let Some(measures) = mixes.measures(experiment, setting, seed) {
        return match measures {
            Ok(measures) => Run { measures, ..run },
            Err(error) => Run { error: Some(error.message), ..run },
        };
    }
    let report: Result<Report> = match &cluster {
        Some(cluster) if experiment.purpose != Purpose::Sweep => {
            simulator::run(setting, cluster, seed).map(|simulated| {
                run.measures = measures::of_allocations(simulated.core_use);
                run.measures.extend(measures::of_interval(setting.model.interval, simulated.report.seconds));
                simulated.report
            })
        }
        _ => {
            let is_emulated = cluster.is_some() || !setting.options.faults.is_empty();
            run.mode = if is_emulated { Mode::Emulated } else { Mode::Measured };
            let path = reports.join(run.report_name());
            let (made, report) = (runner.run(setting, cluster.as_ref(), &path), read_report(&path));
            run.measures = report.as_ref().map(measures::of_faults).unwrap_or_default();
            run.checksum = made.as_ref().ok().map(|checksum| format!("x{checksum:016x}"));
            made.and(report)
        }
    };
    match report {
        Ok(report) => {
            run.measures.extend(measures::of(&report, cluster.as_ref()));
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
    pub fn open(experiment: &'a Experiment, request: SweepRequest<'a>) -> Result<Self> {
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
    pub fn run(self, mut tell: impl FnMut(SweepEvent)) -> Result<SweepOutcome> {
        let Self { experiment, program, threads, mut store } = self;
        let mut missing = order(experiment);
        let total = missing.len();
        missing.retain(|(setting, repeat)| {
            store.run(experiment, setting, *repeat).is_none_or(|run| run.error.is_some())
        });
        let kept = total - missing.len();
        tell(SweepEvent::Began { kept, total });

        let (scratch, reports) = (store.scratch()?, store.reports()?);
        let runner = ChildRunner { program, experiment, scratch, generated: Mutex::default() };
        if experiment.purpose == Purpose::Sweep {
            // Inputs are generated first, so that this disturbs no run. If it fails, the runs that need the input
            // report that.
            missing.iter().for_each(|(setting, _)| drop(runner.inputs(&setting.workload)));
        }
        let (began, mut written, mut ran, mut failed) = (Instant::now(), Instant::now(), 0, 0);
        let mixes = Mixes::default();
        let work = |&(setting, repeat): &(&Setting, u32)| run_one(&runner, &mixes, &reports, setting, repeat);
        let result = in_parallel(&missing, threads, work, |&(setting, repeat), run| {
            if let Some(error) = run.error.clone() {
                failed += 1;
                tell(SweepEvent::Failed { run: experiment.describe_run(setting, repeat), error });
            }
            dependencies::check_after_run(&mut store, setting)?;
            store.add(run)?;
            ran += 1;
            let left = began.elapsed().mul_f64((missing.len() - ran) as f64 / ran as f64);
            tell(SweepEvent::Ran { done: kept + ran, left });
            if written.elapsed() > WRITE_EVERY {
                results::write(&Findings::of(experiment, &store))?;
                written = Instant::now();
            }
            Ok(())
        });
        fs::discard(&runner.scratch);
        result.and_then(|()| store.flush())?;
        let findings = Findings::of(experiment, &store);
        let means_of = |setting| {
            let mean = |measure| findings.summary(setting, measure).map(|summary| summary.mean);
            Some(Means {
                setting: experiment.describe(setting),
                seconds: mean(SECONDS)?,
                mode: findings.runs(setting)[0].mode.name(),
                speedup_and_efficiency: mean(SPEEDUP).zip(mean(EFFICIENCY)),
            })
        };
        let Written { plots, warnings } = results::write(&findings)?;
        Ok(SweepOutcome {
            ran,
            failed,
            plots,
            warnings,
            means: experiment.settings.iter().filter_map(means_of).collect(),
        })
    }
}
