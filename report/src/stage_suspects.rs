//! The causes of delay that lie in one stage: its slow nodes, and whatever explains its tail.

use marla_common::NodeId;
use marla_common::events::UnitTimes;
use marla_common::occupancy::{Setback, StageOccupancy};
use marla_common::stage::SizedBy;
use marla_common::text::{counted, first_few, grouped, seconds, size};

use super::diagnosis::{Cause, CauseReport};
use super::evidence::Evidence;
use super::ledger::StageAccount;
use super::slow_nodes::{SlowNode, slow_nodes};
use super::suspects::{MOST_NAMED, RESTART_ADVICE};
use super::{JobStatus, StageReport};

/// With fewer tasks than this for each node, or fewer units for each core, they cannot all finish at about the same
/// time.
const ENOUGH_EACH: u64 = 4;

struct StageEvidence<'a> {
    run: &'a Evidence<'a>,
    stage: &'a StageReport,
    account: &'a StageAccount,
    occupancy: &'a StageOccupancy,
    cores: u64,
    nodes: u64,
}

impl Evidence<'_> {
    fn stage(&self, index: usize) -> Option<StageEvidence<'_>> {
        let (ledger, stage) = (&self.ledger, self.report.stages.get(index)?);
        let (cores, nodes) = (ledger.seats.count.max(1), ledger.seats.most_nodes);
        let (account, occupancy) = ledger.stages.get(index).zip(ledger.occupancy.stages.get(index))?;
        Some(StageEvidence { run: self, stage, account, occupancy, cores, nodes })
    }

    pub fn of_stage(&self, index: usize) -> Vec<CauseReport> {
        self.stage(index).map_or(Vec::new(), |stage| stage.suspects())
    }

    /// The setback whose retry the stage's idle cores waited for.
    pub fn retry_behind_tail(&self, index: usize) -> Option<(NodeId, Setback)> {
        self.stage(index)?.retry_behind_tail()
    }
}

impl StageEvidence<'_> {
    /// The units that this run had to do.
    fn due(&self) -> u64 {
        self.stage.units.saturating_sub(self.stage.reused_units)
    }

    fn lacks_work(&self) -> bool {
        self.due() < self.cores || self.occupancy.tasks < self.nodes.min(self.due())
    }

    /// Cores that never had a unit would have been idle without any retry.
    fn retry_behind_tail(&self) -> Option<(NodeId, Setback)> {
        self.occupancy.retries_for.filter(|_| !self.lacks_work())
    }

    /// All the stage's idle time is blamed on the first cause that explains it.
    fn suspects(&self) -> Vec<CauseReport> {
        let Self { run, stage, occupancy, cores, .. } = *self;
        let mut slow = slow_nodes(self.account);
        slow.sort_by(|a, b| b.factor.total_cmp(&a.factor));
        let is_complete_or_running = stage.is_settled() || run.report.status == JobStatus::Running;
        let (due, lacks_work, waits_for_retry) =
            (self.due(), self.lacks_work(), self.retry_behind_tail().is_some());
        let waits_for_slow = !lacks_work && slow.iter().any(|it| it.node == occupancy.last_finisher);
        let tail = if waits_for_slow || waits_for_retry || !is_complete_or_running {
            None
        } else if run.follows_stop && due < cores && stage.units >= cores {
            let finding =
                format!("the job resumed with only {} of {} left", counted(due, "unit"), stage.name);
            Some(run.suspect(Cause::Restarts, occupancy.idle, finding, RESTART_ADVICE))
        } else if lacks_work {
            Some(self.few_tasks())
        } else {
            let are_few = stage.units < ENOUGH_EACH * cores || self.would_gain_by_more_tasks();
            self.long_unit().or_else(|| Some(if are_few { self.few_tasks() } else { self.uneven_end() }))
        };
        // With a retry at the end, `setbacks` has the tail.
        let held_up = if waits_for_slow && !waits_for_retry { occupancy.idle } else { 0.0 };
        tail.into_iter().chain(self.slow_node(&slow, held_up)).collect()
    }

    /// Left to itself, `adaptive` makes as many tasks as are of use. And a task with fewer units than its node has
    /// cores leaves some of them idle, so only tasks that are at least twice that size are worth halving.
    fn would_gain_by_more_tasks(&self) -> bool {
        let Self { run, stage, occupancy: &StageOccupancy { tasks, .. }, cores, nodes, .. } = *self;
        (run.ledger.has_task_count || !run.is_adaptive())
            && tasks <= ENOUGH_EACH * nodes
            && stage.units.saturating_mul(nodes) >= 2 * tasks * cores
    }

    fn few_tasks(&self) -> CauseReport {
        let Self { run, stage, occupancy, cores, nodes, .. } = *self;
        let (amount, resources, advice) = if self.due() >= cores && self.would_gain_by_more_tasks() {
            let advice =
                "make more tasks: raise --tasks or --tasks-per-node, or use --policy adaptive without them";
            (counted(occupancy.tasks, "task"), counted(nodes, "node"), advice.into())
        } else {
            (counted(self.due(), "unit"), counted(cores, "core"), self.how_to_cut_finer())
        };
        let finding = format!("{} had only {amount} for {resources}", stage.name);
        run.suspect(Cause::FewTasks, occupancy.idle, finding, &advice)
    }

    fn uneven_end(&self) -> CauseReport {
        let finding = format!("cores ran out of work in {} while others still had some", self.stage.name);
        let advice =
            if self.run.is_adaptive() { self.how_to_cut_finer() } else { "use --policy adaptive".into() };
        self.run.suspect(Cause::Uneven, self.occupancy.idle, finding, &advice)
    }

    fn how_to_cut_finer(&self) -> String {
        let Self { run, stage, cores, .. } = *self;
        match stage.sized_by {
            SizedBy::Reducers if stage.units < cores => {
                format!("raise --reducers to {} or more", grouped(cores))
            }
            SizedBy::Reducers => {
                "raise --reducers; if one key has most of the records, add a combiner".into()
            }
            SizedBy::Files => "give the input as several files, or unpacked".into(),
            SizedBy::Items => "cut the work into more and shorter items, and list the longest first".into(),
            SizedBy::ChunkSize => {
                let units = (ENOUGH_EACH * cores).max(stage.units.saturating_mul(2));
                format!("lower --chunk-size to {}", size((stage.bytes / units).max(1)).replace(' ', ""))
            }
            SizedBy::Nothing => match run.report.stages.iter().map(|stage| stage.units).max() {
                Some(most) if most < cores => format!(
                    "nothing will shorten this job, since marla cannot cut it finer; it has no use for more than {}",
                    counted(most, "core")
                ),
                _ => format!("nothing to change, since marla cannot cut {} finer", stage.name),
            },
        }
    }

    fn long_unit(&self) -> Option<CauseReport> {
        let (mut all, idle) = (UnitTimes::default(), self.occupancy.idle);
        self.account.units.values().for_each(|units| all.add(*units));
        let usual = all.usual()?;
        let (name, longest) = (&self.stage.name, seconds(all.longest));
        let finding = format!("one unit of {name} took {longest}, and the rest {} each", seconds(usual));
        let explained = idle.min(all.longest * (self.cores - 1) as f64);
        (all.longest >= ENOUGH_EACH as f64 * usual && explained >= idle / 2.0)
            .then(|| self.run.suspect(Cause::LongUnit, explained, finding, &self.how_to_cut_finer()))
    }

    /// `slow` has the slowest node first.
    fn slow_node(&self, slow: &[SlowNode], held_up: f64) -> Option<CauseReport> {
        let name_of = |it: &SlowNode| Some(self.run.report.nodes.get(it.node.index())?.name.clone());
        let nodes: Vec<_> = slow.iter().map(name_of).collect::<Option<_>>()?;
        let (name, others) = nodes.split_first()?;
        let mut finding = format!(
            "{name} took {:.1} times as long as the median node for a unit of {}",
            slow[0].factor, self.stage.name
        );
        if !others.is_empty() {
            finding += &format!(", and {} lagged too", first_few(others, MOST_NAMED, ", "));
        }
        let lost: f64 = slow.iter().map(|it| it.lost).sum();
        let advice = if held_up > lost / 2.0 && !self.run.is_adaptive() {
            format!("use --policy adaptive, so that the others do not wait for {name}")
        } else {
            format!("find out what else runs on {name}, or use another node in its place")
        };
        Some(CauseReport { nodes, ..self.run.suspect(Cause::SlowNode, lost + held_up, finding, &advice) })
    }
}
