//! What failures, losses and wrong results have cost, node by node, over all the runs of a job.
//!
//! A node's runs are taken together, since its failures may lie in one, and the strikes that they led to in the next.

use std::collections::BTreeMap;

use marla_common::NodeId;
use marla_common::occupancy::{BySetback, Setback};
use marla_common::text::{counted, first_few};

use super::diagnosis::{Cause, CauseReport};
use super::evidence::Evidence;
use super::suspects::{MOST_NAMED, OUTAGE_ADVICE};

const FAILED: usize = Setback::Failed as usize;
const LOST: usize = Setback::Lost as usize;
const LEFT: usize = Setback::Left as usize;
const WRONG: usize = Setback::Wrong as usize;

#[derive(Default)]
struct NodeRecord {
    /// What each kind of setback has cost the job.
    seconds: BySetback<f64>,
    times: BySetback<u64>,
    was_struck: bool,
    was_blacklisted: bool,
    is_local: bool,
}

/// The nodes that have had one kind of trouble.
#[derive(Default)]
struct Group<'a> {
    nodes: Vec<(&'a str, f64)>,
    seconds: f64,
    times: u64,
    blacklisted: usize,
    has_remote_node: bool,
}

impl<'a> Group<'a> {
    fn add(&mut self, name: &'a str, record: &NodeRecord, seconds: f64, times: u64) {
        self.nodes.push((name, seconds));
        self.seconds += seconds;
        self.times = self.times.saturating_add(times);
        self.blacklisted += usize::from(record.was_blacklisted);
        self.has_remote_node |= !record.is_local;
    }

    /// `words` is given the dearest nodes' names, and returns the finding and the advice.
    fn blame(mut self, cause: Cause, words: impl FnOnce(&Self, &str) -> [String; 2]) -> Option<CauseReport> {
        self.nodes.sort_by(|a, b| b.1.total_cmp(&a.1));
        let nodes: Vec<_> = self.nodes.iter().map(|(name, _)| (*name).to_owned()).collect();
        let [finding, advice] = words(&self, &first_few(&nodes, MOST_NAMED, ", "));
        (!nodes.is_empty()).then_some(CauseReport { cause, seconds: self.seconds, nodes, finding, advice })
    }

    /// For trouble that is not the fault of the nodes on which it happened.
    fn without_blame(self, finding: &str, advice: &str) -> Option<CauseReport> {
        let report = self.blame(Cause::Faults, |_, _| [finding.into(), advice.into()])?;
        Some(CauseReport { nodes: Vec::new(), ..report })
    }

    fn blacklisting(&self) -> String {
        match (self.blacklisted, self.nodes.len()) {
            (0, _) => String::new(),
            (1, 1) => " and was blacklisted".into(),
            (some, _) => format!(" ({some} blacklisted)"),
        }
    }
}

pub fn suspects(runs: &[Evidence<'_>]) -> impl Iterator<Item = CauseReport> {
    let [mut wrong, mut failing, mut unblamed, mut lost, mut left]: [Group<'_>; 5] = Default::default();
    for (name, record) in records(runs) {
        let NodeRecord { seconds, times, .. } = record;
        // A node that a later master finds blacklisted is missed there as one that fails, whatever it had done.
        let mut failed = seconds[FAILED];
        if times[WRONG] > 0 {
            wrong.add(name, &record, seconds[WRONG] + std::mem::take(&mut failed), times[WRONG]);
        } else if record.was_struck && times[FAILED] > 0 || record.was_blacklisted && times[LOST] == 0 {
            failing.add(name, &record, std::mem::take(&mut failed), times[FAILED]);
        } else if times[FAILED] > 0 {
            unblamed.add(name, &record, std::mem::take(&mut failed), times[FAILED]);
        }
        if times[LOST] > 0 {
            lost.add(name, &record, seconds[LOST] + failed, times[LOST]);
        }
        if times[LEFT] > 0 {
            left.add(name, &record, seconds[LEFT], times[LEFT]);
        }
    }
    let had_outage = runs.iter().any(|run| !run.report.alerts.outages.is_empty());
    let all = [
        wrong.blame(Cause::WrongResults, |group, names| {
            let (results, end) = (counted(group.times, "wrong result"), group.blacklisting());
            [
                format!("{names} gave {results}{end}"),
                format!("leave out {names}, and distrust what was computed there without --verify"),
            ]
        }),
        failing.blame(Cause::Faults, |group, names| {
            let what = match group.times {
                0 => "had strikes".into(),
                times => format!("failed {}", counted(times, "attempt")),
            };
            [
                format!("{names} {what}{}", group.blacklisting()),
                format!("mend or leave out {names}; marla logs shows what went wrong"),
            ]
        }),
        lost.blame(Cause::Faults, |group, names| {
            let often = if group.times > group.nodes.len() as u64 { group.times } else { 0 };
            let often = if often > 0 { format!(" {often} times") } else { String::new() };
            let advice = match group.has_remote_node {
                true => "see why with marla logs; if allocations ended, ask for longer ones",
                false => "see with marla logs why workers ended; if they ran out of memory, set --memory-per-run",
            };
            [format!("{names} crashed or fell silent{often}"), advice.into()]
        }),
        match had_outage {
            true => unblamed.without_blame("runs failed in an outage", OUTAGE_ADVICE),
            false => unblamed.without_blame(
                "runs failed, and no node was at fault",
                "see why with marla logs, and mend the program or its data",
            ),
        },
        left.without_blame(
            "workers left before others came in their place",
            "ask for longer allocations, or for ones that start sooner; marla logs shows why each worker left",
        ),
    ];
    all.into_iter().flatten()
}

fn records<'a>(runs: &[Evidence<'a>]) -> BTreeMap<&'a str, NodeRecord> {
    let mut records = BTreeMap::<_, NodeRecord>::new();
    for run in runs {
        let nodes = run.report.nodes.iter().zip(&run.ledger.nodes);
        for ((node, account), costs) in nodes.zip(core_seconds_by_node(run)) {
            let record = records.entry(node.name.as_str()).or_default();
            for (kind, cost) in costs.into_iter().enumerate() {
                record.seconds[kind] += run.seconds(cost);
                record.times[kind] = record.times[kind].saturating_add(account.setbacks[kind]);
            }
            record.was_struck |= !node.strike_causes.is_empty();
            record.was_blacklisted |= node.blacklisted;
            record.is_local |= account.is_local;
        }
    }
    records
}

/// A setback costs the work that it spoiled, the node's absence after it, and the tail behind its retry.
fn core_seconds_by_node(run: &Evidence<'_>) -> Vec<BySetback<f64>> {
    let ledger = &run.ledger;
    let mut costs: Vec<_> =
        (0..ledger.nodes.len()).map(|id| ledger.seats.missed(NodeId(id as u32))).collect();
    for (cost, spoiled) in costs.iter_mut().zip(&ledger.occupancy.spoiled) {
        cost.iter_mut().zip(spoiled).for_each(|(cost, spoiled)| *cost += spoiled);
    }
    let mut charge = |node: NodeId, setback: Setback, core_seconds: f64| {
        costs.get_mut(node.index()).map_or((), |cost| cost[setback as usize] += core_seconds)
    };
    for (index, (stage, occupancy)) in ledger.stages.iter().zip(&ledger.occupancy.stages).enumerate() {
        run.retry_behind_tail(index).inspect(|&(node, setback)| charge(node, setback, occupancy.idle));
        for (&node, &wrong) in &stage.wrong {
            let units = stage.units.get(&node).copied().unwrap_or_default();
            charge(node, Setback::Wrong, units.seconds * wrong as f64 / units.count.max(wrong).max(1) as f64);
        }
    }
    costs
}
