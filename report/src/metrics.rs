//! The report in Prometheus's text format. The names are public, and listed in docs/watching.md.
//!
//! The `prometheus` crate would replace only `label` and `family`, and was measured to add 7 CPU seconds to a build.

use std::collections::BTreeMap;

use marla_common::events::Outcome;
use marla_common::text::printable;

use crate::{Fold, NodeReport, StageReport};

type Measure<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_STAGES: [Measure<StageReport>; 2] = [
    ("stage_units", "Units in the stage.", |stage| stage.units as f64),
    ("stage_finished_units", "Units of the stage that are finished.", |stage| stage.finished_units as f64),
];

const OF_NODES: [Measure<NodeReport>; 7] = [
    ("node_connected", "Whether the node's worker is connected.", |node| node.connected.into()),
    ("node_cores", "The node's cores.", |node| node.cores.into()),
    ("node_rank", "The node's rank, from 0 to 32.", |node| node.rank.into()),
    ("node_blacklisted", "Whether the node is blacklisted.", |node| node.blacklisted.into()),
    ("node_strikes_total", "The node's strikes.", |node| node.strikes.into()),
    ("node_bytes_total", "The size of the units that the node has finished.", |node| node.bytes as f64),
    ("node_busy_seconds_total", "Time in which the node held an attempt.", |node| node.busy_seconds),
];

fn label(name: &str, value: &str) -> String {
    let value = printable(value).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{{{name}=\"{value}\"}}")
}

/// The text of one metric. Samples with the same labels are added up, because Prometheus refuses a scrape that has
/// two.
fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let mut sums = BTreeMap::<String, f64>::new();
    samples.into_iter().for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let lines: String =
        sums.iter().map(|(labels, value)| format!("marla_{name}{labels} {value}\n")).collect();
    format!("# HELP marla_{name} {help}\n# TYPE marla_{name} {kind}\n{lines}")
}

pub fn of(fold: &Fold, now: f64) -> String {
    let (report, time) = (fold.report_from(usize::MAX, now), fold.core_time());
    let plain = |value: f64| (String::new(), value);
    let attempts = |outcome| fold.attempts_with(outcome) as f64;
    let ended = Outcome::ALL.into_iter().filter(|&outcome| outcome != Outcome::Running);
    let activities = [("reading", time.reading), ("computing", time.computing), ("writing", time.writing)];
    let mut families = vec![
        family("job_seconds", "Time since the job's first task.", [plain(report.seconds)]),
        family(
            "stage_left_seconds",
            "Time that the running stage still needs, at its pace so far.",
            report.stages.iter().filter_map(|stage| Some((label("stage", &stage.name), stage.seconds_left?))),
        ),
        family("running_attempts", "Attempts that are running.", [plain(attempts(Outcome::Running))]),
        family(
            "attempts_total",
            "Attempts that have ended.",
            ended.map(|outcome| (label("outcome", outcome.name()), attempts(outcome))),
        ),
        family(
            "core_seconds_total",
            "Time that all cores have spent on units.",
            activities.map(|(activity, seconds)| (label("activity", activity), seconds)),
        ),
    ];
    families.extend(OF_STAGES.map(|(name, help, value)| {
        family(name, help, report.stages.iter().map(|stage| (label("stage", &stage.name), value(stage))))
    }));
    families.extend(OF_NODES.map(|(name, help, value)| {
        family(name, help, report.nodes.iter().map(|node| (label("node", &node.name), value(node))))
    }));
    families.concat()
}
