//! The possible causes of a slow job: how much time each has cost, and what to tell the user about it.

use marla_common::events::UnitTimes;
use marla_common::options::PolicyName;
use marla_common::stage::SizedBy;
use marla_common::text::{counted, grouped, seconds, size};

use super::diagnosis::{Cause, Evidence};
use super::ledger::{Ledger, StageAccount};
use super::slow_nodes::{SlowNode, slow_nodes};
use super::{JobStatus, NodeReport, StageReport};

/// The bytes a second that one core reads or writes on a local disk. Only time beyond that is blamed on storage.
const QUICK_STORAGE: f64 = 500e6;
/// With fewer tasks than this for each node, or fewer units for each core, they cannot all finish at about the same
/// time.
const ENOUGH_EACH: u64 = 4;
/// Only if tasks take fewer seconds than this can fetching them be what the cores wait for.
const SHORT_TASK: f64 = 0.1;

const OUTAGE_ADVICE: &str = "see with marla logs what the runs were missing";

pub struct Suspect {
    pub cause: Cause,
    pub core_seconds: f64,
    pub finding: String,
    pub advice: String,
}

fn suspect(cause: Cause, core_seconds: f64, finding: String, advice: &str) -> Suspect {
    Suspect { cause, core_seconds, finding, advice: advice.to_owned() }
}

fn advice_for_bad_node(node: &str) -> String {
    format!("mend or leave out {node}; marla logs shows what went wrong")
}

impl Evidence<'_> {
    pub fn suspects(&self) -> Vec<Suspect> {
        let stages = self.report.stages.iter().zip(&self.ledger.stages);
        let mut all: Vec<_> = stages.flat_map(|(stage, account)| self.of_stage(stage, account)).collect();
        all.extend([
            self.late_workers(),
            self.slow_storage(),
            self.faults(),
            self.outages(),
            self.planning(),
        ]);
        all.extend(self.between_tasks());
        all
    }

    fn is_adaptive(&self) -> bool {
        self.report.policy == PolicyName::ADAPTIVE
    }

    fn percent(&self, core_seconds: f64) -> String {
        format!("{:.0}%", 100.0 * core_seconds / (self.ledger.most_cores as f64 * self.ledger.until))
    }

    pub fn nothing_notable(&self, is_short: bool) -> Suspect {
        let advice = self
            .report
            .nodes
            .iter()
            .find(|node| node.blacklisted)
            .map(|node| advice_for_bad_node(&node.name));
        let has_failed = self.report.status == JobStatus::Failed;
        let advice = has_failed.then(|| "mend what the error names; marla logs shows more".into()).or(advice);
        if is_short {
            return suspect(
                Cause::None,
                0.0,
                "too short to have lost much time".into(),
                advice.as_deref().unwrap_or("nothing to change"),
            );
        }
        let busy = self.percent(self.reading + self.computing + self.writing);
        let finding = format!("the cores were at work {busy} of the time, and no single delay stands out");
        suspect(Cause::None, 0.0, finding, advice.as_deref().unwrap_or("add cores or nodes"))
    }

    fn late_workers(&self) -> Suspect {
        let Ledger { late, complete_at, gathered_at, most_nodes, .. } = *self.ledger;
        let finding = match most_nodes {
            // The job waited long after its last worker had joined, for example for a host that never came.
            _ if gathered_at > 2.0 * complete_at => {
                format!("the first task waited {} for workers", seconds(gathered_at))
            }
            1 => format!("the worker joined after {}", seconds(complete_at)),
            _ => format!("the last of {most_nodes} workers joined after {}", seconds(complete_at)),
        };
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
        let mut finding = "attempts failed or workers left".to_owned();
        let advice = if let Some(NodeReport { name, strikes, .. }) = worst {
            finding += &format!(" ({name} has {})", counted((*strikes).into(), "strike"));
            advice_for_bad_node(name)
        } else if ledger.other_departures > 0 {
            "see why with marla logs; if allocations ended, ask for longer ones".into()
        } else if ledger.local_departures > 0 {
            "see with marla logs why workers ended; if they ran out of memory, set --memory-per-run".into()
        } else if ledger.held_back > 0.0 {
            finding = "runs failed in an outage".into();
            OUTAGE_ADVICE.into()
        } else {
            finding = "runs failed, and no node was at fault".into();
            "see why with marla logs, and mend the program or its data".into()
        };
        suspect(Cause::Faults, ledger.failed + ledger.gone + held_up, finding, &advice)
    }

    fn outages(&self) -> Suspect {
        let finding = "the cores were held back during an outage, in which all runs failed".into();
        suspect(Cause::Faults, self.ledger.held_back, finding, OUTAGE_ADVICE)
    }

    fn planning(&self) -> Suspect {
        let finding = "the cores waited while the master planned, checked earlier work or committed".into();
        let advice = "put the inputs and the job directory on faster storage, or use fewer and larger files";
        suspect(Cause::Planning, self.ledger.planning, finding, advice)
    }

    /// The time that cores lost between tasks. Under `adaptive` there is none: a worker fetches ahead, and its cores
    /// do not wait for each other.
    fn between_tasks(&self) -> Option<Suspect> {
        let Ledger { assigned, failed, most_cores, most_nodes, .. } = *self.ledger;
        let tasks: u64 = self.ledger.stages.iter().map(|stage| stage.tasks).sum();
        let (each, lost) =
            (assigned * most_nodes as f64 / (most_cores * tasks.max(1)) as f64, self.between - failed);
        let spent = format!("the cores spent {} of the time", self.percent(lost));
        (!self.is_adaptive()).then(|| {
            if each < SHORT_TASK {
                let advice = "make fewer tasks: lower --tasks or --tasks-per-node, or leave them out";
                suspect(
                    Cause::SmallTasks,
                    lost,
                    format!("{spent} between {} short tasks", grouped(tasks)),
                    advice,
                )
            } else {
                let finding = format!("{spent} waiting for the other subtasks of their task");
                suspect(Cause::Uneven, lost, finding, "use --policy adaptive")
            }
        })
    }

    /// The suspects of one stage. All its idle time is blamed on the first cause that explains it.
    fn of_stage(&self, stage: &StageReport, account: &StageAccount) -> Vec<Suspect> {
        let (cores, nodes) = (self.ledger.most_cores, self.ledger.most_nodes);
        let slow = slow_nodes(account);
        let is_complete_or_running =
            stage.finished_units >= stage.units || self.report.status == JobStatus::Running;
        let lacks_work = stage.units < cores
            || account.tasks < nodes.min(stage.units - stage.reused_units.min(stage.units));
        let waits_for_slow = !lacks_work && slow.iter().any(|it| it.node == account.last_finisher);
        let tail = if waits_for_slow || account.ends_with_retry || !is_complete_or_running {
            None
        } else if lacks_work {
            Some(self.few_tasks(stage, account))
        } else {
            let are_few = stage.units < ENOUGH_EACH * cores
                || !self.is_adaptive() && account.tasks <= ENOUGH_EACH * nodes;
            let explain = if are_few { Self::few_tasks } else { Self::uneven_end };
            self.long_unit(stage, account).or_else(|| Some(explain(self, stage, account)))
        };
        tail.into_iter().chain(self.slow_node(stage, &slow, waits_for_slow.then_some(account.idle))).collect()
    }

    fn few_tasks(&self, stage: &StageReport, account: &StageAccount) -> Suspect {
        let (cores, nodes) = (self.ledger.most_cores, self.ledger.most_nodes);
        let (amount, resources, advice) = if account.tasks < stage.units && stage.units >= cores {
            let advice =
                "make more tasks: raise --tasks or --tasks-per-node, or use --policy adaptive without them";
            (counted(account.tasks, "task"), counted(nodes, "node"), advice)
        } else {
            (counted(stage.units, "unit"), counted(cores, "core"), self.how_to_cut_finer(stage))
        };
        let finding = format!("{} had only {amount} for {resources}", stage.name);
        suspect(Cause::FewTasks, account.idle, finding, advice)
    }

    fn uneven_end(&self, stage: &StageReport, account: &StageAccount) -> Suspect {
        let finding = format!("cores ran out of work in {} while others still had some", stage.name);
        let advice = if self.is_adaptive() { self.how_to_cut_finer(stage) } else { "use --policy adaptive" };
        suspect(Cause::Uneven, account.idle, finding, advice)
    }

    fn how_to_cut_finer(&self, stage: &StageReport) -> &'static str {
        match stage.sized_by {
            SizedBy::Reducers => "raise --reducers; if one key has most of the records, add a combiner",
            SizedBy::Files => "give the input as several files, or unpacked",
            SizedBy::Items => "cut the work into more and shorter items, and list the longest first",
            SizedBy::Nothing => "use fewer cores: this job cannot be cut finer",
            SizedBy::ChunkSize => "lower --chunk-size",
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
        let advice = if held_up > lost / 2.0 && !self.is_adaptive() {
            format!("use --policy adaptive, so that the others do not wait for {name}")
        } else {
            format!("find out what else runs on {name}, or use another node in its place")
        };
        Some(suspect(Cause::SlowNode, lost + held_up, finding, &advice))
    }
}
