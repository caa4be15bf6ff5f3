//! Where a job's time went, and the one change most likely to help.
//!
//! Each possible cause is charged the core-seconds that were measured as lost to it, and the dearest is named.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, StageAccount};
use super::{JobStatus, Report, StageReport};
use crate::NodeId;
use crate::events::UnitTimes;
use crate::options::Policy;
use crate::text::{counted, grouped, seconds, size};

/// A cause is named if it cost this share of the job, and this long.
const NOTABLE_SHARE: f64 = 0.1;
const NOTABLE_TIME: Duration = Duration::from_millis(500);
/// A node is slow if its units take this many times as long as the median node's.
const SLOW: f64 = 1.5;
/// Bytes a second that a core moves from a local disk. Only time beyond that is charged to storage.
const QUICK_STORAGE: f64 = 500e6;
/// Fewer tasks than this for each node, or units for each core, cannot even out their ends.
const ENOUGH_EACH: u64 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub seconds: Breakdown,
    pub cause: Cause,
    pub finding: String,
    pub advice: String,
}

/// The mean core's seconds, which add up to the time since the master started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Breakdown {
    /// For workers to come, or to come back.
    pub waiting: f64,
    pub reading: f64,
    pub computing: f64,
    pub writing: f64,
    /// With no unit to run, while other cores still had some.
    pub tail: f64,
    /// Planning, fetching tasks, committing, and workers' silence.
    pub other: f64,
}

impl Breakdown {
    pub fn parts(&self) -> [(&'static str, f64); 6] {
        [
            ("waiting for workers", self.waiting),
            ("reading", self.reading),
            ("computing", self.computing),
            ("writing", self.writing),
            ("the tail", self.tail),
            ("other", self.other),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    LateWorkers,
    SlowStorage,
    SlowNode,
    FewTasks,
    LongUnit,
    Faults,
    SmallTasks,
    /// Nothing cost enough to be named.
    None,
}

struct Suspect {
    cause: Cause,
    core_seconds: f64,
    finding: String,
    advice: String,
}

fn suspect(cause: Cause, core_seconds: f64, finding: String, advice: &str) -> Suspect {
    Suspect { cause, core_seconds, finding, advice: advice.to_owned() }
}

struct Evidence<'a> {
    /// With its nodes in the order of their ids.
    report: &'a Report,
    ledger: &'a Ledger,
    reading: f64,
    computing: f64,
    writing: f64,
    /// Core-seconds with a unit to run that no clock accounts for.
    between: f64,
}

/// `None` until a worker's clocks have measured something.
pub(super) fn diagnose(report: &Report, ledger: &Ledger) -> Option<Diagnosis> {
    let evidence = Evidence::new(report, ledger)?;
    let cores = ledger.most_cores as f64;
    let stages = report.stages.iter().zip(&ledger.stages);
    let mut suspects: Vec<_> =
        stages.flat_map(|(stage, account)| evidence.of_stage(stage, account)).collect();
    suspects.extend([evidence.late_workers(), evidence.slow_storage(), evidence.faults()]);
    suspects.extend(evidence.small_tasks());
    let notable = NOTABLE_TIME.as_secs_f64().max(NOTABLE_SHARE * ledger.until) * cores;
    let dearest = suspects.into_iter().max_by(|a, b| a.core_seconds.total_cmp(&b.core_seconds));
    let Suspect { cause, finding, advice, .. } = match dearest.filter(|it| it.core_seconds >= notable) {
        Some(it) => {
            let finding = format!("{}, which cost about {}", it.finding, seconds(it.core_seconds / cores));
            Suspect { finding, ..it }
        }
        None => evidence.nothing_notable(),
    };
    Some(Diagnosis { seconds: evidence.breakdown(), cause, finding, advice })
}

impl<'a> Evidence<'a> {
    fn new(report: &'a Report, ledger: &'a Ledger) -> Option<Self> {
        let timed = ledger.timed;
        let busy = timed.reading + timed.computing + timed.writing;
        if busy <= 0.0 || ledger.most_cores == 0 || ledger.until <= 0.0 {
            return None;
        }
        // The last moments of a running job are taken to be like the rest.
        let untimed = if report.status == JobStatus::Running { ledger.untimed() } else { 0.0 };
        let accounted = (busy + untimed).min(ledger.assigned);
        let [reading, computing, writing] =
            [timed.reading, timed.computing, timed.writing].map(|time| time * accounted / busy);
        let flushing = timed.flushing.min(ledger.assigned - accounted);
        let between = ledger.assigned - accounted - flushing;
        Some(Self { report, ledger, reading, computing, writing: writing + flushing, between })
    }

    fn breakdown(&self) -> Breakdown {
        let (ledger, cores) = (self.ledger, self.ledger.most_cores as f64);
        Breakdown {
            waiting: (ledger.late + ledger.gone) / cores,
            reading: self.reading / cores,
            computing: self.computing / cores,
            writing: self.writing / cores,
            tail: ledger.stages.iter().map(|stage| stage.idle).sum::<f64>() / cores,
            other: (ledger.planning + self.between) / cores,
        }
    }

    fn percent(&self, core_seconds: f64) -> String {
        format!("{:.0}%", 100.0 * core_seconds / (self.ledger.most_cores as f64 * self.ledger.until))
    }

    fn nothing_notable(&self) -> Suspect {
        if self.ledger.until < 2.0 * NOTABLE_TIME.as_secs_f64() {
            return suspect(Cause::None, 0.0, "too short to have lost much time".into(), "nothing to change");
        }
        let busy = self.percent(self.reading + self.computing + self.writing);
        let finding = format!("the cores were at work {busy} of the time, and no one delay stands out");
        suspect(Cause::None, 0.0, finding, "add cores or nodes")
    }

    fn late_workers(&self) -> Suspect {
        let Ledger { late, complete_at, most_nodes, .. } = *self.ledger;
        let who =
            if most_nodes == 1 { "the worker".into() } else { format!("the last of {most_nodes} workers") };
        let finding = format!("{who} joined after {}", seconds(complete_at));
        let advice = "start the workers sooner: run inside an allocation, or ask for smaller or shorter ones";
        suspect(Cause::LateWorkers, late, finding, advice)
    }

    fn slow_storage(&self) -> Suspect {
        let (time, bytes) = (self.reading + self.writing, self.ledger.timed.bytes as f64);
        let (doing, longer, advice) = if self.reading >= self.writing {
            let advice = "put the inputs on faster storage, or copy them to the nodes with marla place";
            ("reading", self.reading, advice)
        } else {
            ("writing", self.writing, "put the output and the job directory on faster storage")
        };
        let (share, rate) = (self.percent(longer), size((bytes / time.max(1e-9)) as u64));
        let finding = format!("{doing} took {share} of the time, and storage gave a core {rate}/s");
        suspect(Cause::SlowStorage, time - bytes / QUICK_STORAGE, finding, advice)
    }

    fn faults(&self) -> Suspect {
        let ledger = self.ledger;
        let held_up: f64 = ledger.stages.iter().filter(|it| it.ends_with_retry).map(|it| it.idle).sum();
        let worst = self.report.nodes.iter().max_by_key(|node| node.strikes).filter(|node| node.strikes > 0);
        let (finding, advice) = match worst {
            Some(node) => (
                format!("{} got {}", node.name, counted(node.strikes.into(), "strike")),
                format!("mend or leave out {}; marla logs shows what went wrong", node.name),
            ),
            None => (
                "attempts failed or workers left".into(),
                "see why with marla logs; if allocations ended, ask for longer ones".into(),
            ),
        };
        suspect(Cause::Faults, ledger.failed + ledger.gone + held_up, finding, &advice)
    }

    /// Only where tasks are so short that fetching them can be what the cores waited for.
    fn small_tasks(&self) -> Option<Suspect> {
        let tasks: u64 = self.ledger.stages.iter().map(|stage| stage.tasks).sum();
        let each = self.ledger.assigned / self.ledger.most_cores as f64 * self.ledger.most_nodes as f64
            / tasks.max(1) as f64;
        let finding = format!(
            "the cores spent {} of the time between {} short tasks",
            self.percent(self.between),
            grouped(tasks)
        );
        let advice = "make fewer tasks: lower --tasks or --tasks-per-node, or leave them out";
        (each < 0.1 && self.report.policy != Policy::Adaptive.name())
            .then(|| suspect(Cause::SmallTasks, self.between - self.ledger.failed, finding, advice))
    }

    /// A stage's idle time goes to the first cause that explains it.
    fn of_stage(&self, stage: &StageReport, account: &StageAccount) -> Vec<Suspect> {
        let (cores, nodes) = (self.ledger.most_cores, self.ledger.most_nodes);
        let slow = slow_nodes(account);
        let are_all_out = stage.finished_units >= stage.units || self.report.status == JobStatus::Running;
        let starves = stage.units < cores
            || account.tasks < nodes.min(stage.units - stage.reused_units.min(stage.units));
        let waits_for_slow = !starves && slow.iter().any(|it| it.node == account.last_finisher);
        let tail = if waits_for_slow || account.ends_with_retry || !are_all_out {
            None
        } else if starves {
            Some(self.few_tasks(stage, account))
        } else {
            self.long_unit(stage, account).or_else(|| {
                (stage.units < ENOUGH_EACH * cores || account.tasks <= ENOUGH_EACH * nodes)
                    .then(|| self.few_tasks(stage, account))
            })
        };
        tail.into_iter().chain(self.slow_node(stage, &slow, waits_for_slow.then_some(account.idle))).collect()
    }

    fn few_tasks(&self, stage: &StageReport, account: &StageAccount) -> Suspect {
        let (cores, nodes) = (self.ledger.most_cores, self.ledger.most_nodes);
        let (amount, takers, advice) = if account.tasks < stage.units && stage.units >= cores {
            let advice =
                "make more tasks: raise --tasks or --tasks-per-node, or use --policy adaptive without them";
            (counted(account.tasks, "task"), counted(nodes, "node"), advice)
        } else {
            (counted(stage.units, "unit"), counted(cores, "core"), self.how_to_cut_finer(stage))
        };
        let finding = format!("{} had only {amount} for {takers}", stage.name);
        suspect(Cause::FewTasks, account.idle, finding, advice)
    }

    fn how_to_cut_finer(&self, stage: &StageReport) -> &'static str {
        match (self.report.job.as_str(), stage.name.as_str()) {
            (_, "reduce") => "raise --reducers; if one key has most of the records, add a combiner",
            (_, "unpack") => "give the input as several files, or unpacked",
            ("each", _) => "cut the work into more and shorter items, and list the longest first",
            ("matmul", _) | (_, "assemble" | "verify") => "use fewer cores: this job cannot be cut finer",
            _ => "lower --chunk-size",
        }
    }

    fn long_unit(&self, stage: &StageReport, account: &StageAccount) -> Option<Suspect> {
        let mut all = UnitTimes::default();
        account.units.values().for_each(|units| all.add(*units));
        let usual = all.usual()?;
        let finding = format!(
            "one unit of {} took {}, and the rest {} each",
            stage.name,
            seconds(all.longest),
            seconds(usual)
        );
        let explained = account.idle.min(all.longest * (self.ledger.most_cores - 1) as f64);
        (all.longest >= ENOUGH_EACH as f64 * usual && explained >= account.idle / 2.0)
            .then(|| suspect(Cause::LongUnit, explained, finding, self.how_to_cut_finer(stage)))
    }

    fn slow_node(&self, stage: &StageReport, slow: &[SlowNode], held_up: Option<f64>) -> Option<Suspect> {
        let slowest = slow.iter().max_by(|a, b| a.factor.total_cmp(&b.factor))?;
        let name = &self.report.nodes.get(slowest.node.index())?.name;
        let mut finding = format!(
            "{name} took {:.1} times as long as the median node for a unit of {}",
            slowest.factor, stage.name
        );
        if slow.len() > 1 {
            finding += &format!(", and {} of the others lagged too", slow.len() - 1);
        }
        let (lost, held_up) = (slow.iter().map(|it| it.lost).sum::<f64>(), held_up.unwrap_or(0.0));
        let advice = if held_up > lost / 2.0 && self.report.policy != Policy::Adaptive.name() {
            format!("use --policy adaptive, so that the others do not wait for {name}")
        } else {
            format!("find out what else runs on {name}, or use another node in its place")
        };
        Some(suspect(Cause::SlowNode, lost + held_up, finding, &advice))
    }
}

struct SlowNode {
    node: NodeId,
    factor: f64,
    /// The core-seconds that it would have saved at the median node's pace.
    lost: f64,
}

/// Units may differ in size, so a node must be slow both by the unit and by the byte.
fn slow_nodes(account: &StageAccount) -> Vec<SlowNode> {
    let pace = |units: &UnitTimes| {
        let usual = units.usual()?;
        Some([usual, usual * units.count as f64 / units.bytes.max(units.count) as f64])
    };
    let paces: Vec<_> =
        account.units.iter().filter_map(|(&node, units)| Some((node, units, pace(units)?))).collect();
    let medians = [0, 1].map(|measure| {
        let mut all: Vec<f64> = paces.iter().map(|(.., pace)| pace[measure]).collect();
        all.sort_by(f64::total_cmp);
        all.get(all.len().saturating_sub(1) / 2)
            .copied()
            .filter(|&median| median > 0.0)
            .unwrap_or(f64::INFINITY)
    });
    let compared = paces.iter().map(|&(node, units, pace)| {
        let factor = (pace[0] / medians[0]).min(pace[1] / medians[1]);
        SlowNode { node, factor, lost: units.seconds * (1.0 - 1.0 / factor) }
    });
    compared.filter(|it| it.factor >= SLOW).collect()
}
