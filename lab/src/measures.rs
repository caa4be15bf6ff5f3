//! The figures of one run, from its report. Real and simulated runs are read alike.

use std::collections::BTreeMap;
use std::time::Duration;

use marla_common::cluster::Cluster;
use marla_common::events::Outcome;
use marla_common::ranks::{MIDDLE_RANK, weight};
use marla_common::stage::MAP;
use marla_report::{NodeReport, Report};

use crate::cluster_file::class_of;
use crate::experiment::model::Interval;
use crate::simulator::CoreUse;

pub const SECONDS: &str = "seconds";
pub const MIX_SECONDS: &str = "mix_seconds";
pub const TOTAL_CORES: &str = "total_cores";
pub const SPEEDUP: &str = "speedup";
pub const IDEAL_SPEEDUP: &str = "ideal_speedup";
pub const EFFICIENCY: &str = "efficiency";
/// What the names of a job's counters begin with. The group and the name follow.
pub const COUNTER: &str = "counter.";
/// The same for how often a fault has fired. The fault follows as the user wrote it.
pub const FIRED: &str = "fired.";

/// The measures that any run may have, each with its title in a plot.
pub const OF_RUN: [(&str, &str); 12] = [
    (SECONDS, "job time (s)"),
    ("over_ideal", "job time / ideal time (ratio)"),
    ("wait_seconds", "time before the first task (s)"),
    ("map_units", "map units (count)"),
    ("started_attempts", "attempts (count)"),
    ("failed_attempts", "failed or lost attempts (count)"),
    ("given_strikes", "strikes (count)"),
    ("transferred_percent", "blocks run away from a copy (%)"),
    (TOTAL_CORES, "cores of all workers (count)"),
    ("read_bytes", "read by the workers (bytes)"),
    ("worker_peak_bytes", "peak memory of a worker (bytes)"),
    ("program_peak_bytes", "peak memory of a program (bytes)"),
];
/// These are not stored, but worked out from a run and the same repeat of its baseline.
pub const AGAINST_BASELINE: [(&str, &str); 3] =
    [(SPEEDUP, "speedup"), (IDEAL_SPEEDUP, "ideal speedup"), (EFFICIENCY, "efficiency (speedup / ideal)")];
/// The measures of a simulated run whose allocations end.
const OF_ALLOCATIONS: [(&str, &str); 3] = [
    ("core_hours", "core time in allocations (h)"),
    ("cut_off_percent", "core time in units that a limit cut off (%)"),
    ("idle_percent", "core time left idle (%)"),
];
/// The measures of a simulated run whose model was fitted.
const OF_INTERVAL: [(&str, &str); 2] = [
    ("seconds_low", "low end of a real run's time (s)"),
    ("seconds_high", "high end of a real run's time (s)"),
];
/// The measures of a job that was simulated in a mix.
const OF_MIX: [(&str, &str); 1] = [(MIX_SECONDS, "time of the whole mix (s)")];
/// The measures of each class of nodes, which are named by the class and one of these endings. They are its share of
/// the work, and the shares of its placed blocks that ran locally, came in and went out.
const OF_CLASS: [&str; 4] = ["_work_percent", "_local_percent", "_in_percent", "_out_percent"];
/// If there are more classes than this, the names are taken to be those of single hosts, and no class is measured.
const MOST_CLASSES: usize = 16;

/// The measures with fixed names, each with its title.
fn titled() -> impl Iterator<Item = (&'static str, &'static str)> {
    OF_RUN.into_iter().chain(AGAINST_BASELINE).chain(OF_INTERVAL).chain(OF_ALLOCATIONS).chain(OF_MIX)
}

pub fn check(measure: &str, has_class: impl Fn(&str) -> bool) -> Result<(), String> {
    if titled().any(|(name, _)| name == measure)
        || [COUNTER, FIRED].iter().any(|start| measure.starts_with(start))
        || OF_CLASS.iter().find_map(|ending| measure.strip_suffix(ending)).is_some_and(has_class)
    {
        return Ok(());
    }
    let (fixed, of_class) =
        (Vec::from_iter(titled().map(|(name, _)| name)).join(", "), OF_CLASS.join(", CLASS"));
    Err(format!(
        "there is no measure called {measure}; there are {fixed}, CLASS{of_class}, {COUNTER}GROUP.NAME and {FIRED}FAULT"
    ))
}

pub fn title(measure: &str) -> String {
    if let Some(counter) = measure.strip_prefix(COUNTER) {
        return format!("{counter} (count)");
    } else if let Some(fault) = measure.strip_prefix(FIRED) {
        return format!("{fault} (times fired)");
    }
    let known = titled().find(|&(name, _)| name == measure).map(|(_, title)| title.to_owned());
    known.unwrap_or_else(|| measure.replace("_percent", " (%)").replace('_', " "))
}

pub fn of_interval(interval: Option<Interval>, seconds: f64) -> impl Iterator<Item = (String, f64)> {
    let ends = interval.into_iter().flat_map(move |Interval { low, high }| [low * seconds, high * seconds]);
    OF_INTERVAL.iter().map(|&(name, _)| name.to_owned()).zip(ends)
}

/// Empty if no allocation was simulated.
pub fn of_allocations(CoreUse { held, useful, cut_off }: CoreUse) -> BTreeMap<String, f64> {
    let values = [held / 3600.0, 100.0 * cut_off / held, 100.0 * (held - useful - cut_off) / held];
    let names = OF_ALLOCATIONS.iter().map(|&(name, _)| name.to_owned());
    names.zip(values).filter(|_| held > 0.0).collect()
}

/// The only measures that a failed run has.
pub fn of_faults(report: &Report) -> BTreeMap<String, f64> {
    report.faults_fired.iter().map(|(fault, &times)| (format!("{FIRED}{fault}"), times as f64)).collect()
}

/// Nodes that took the place of others, as when an allocation ended, add no cores.
fn cores_at_once(report: &Report) -> f64 {
    let joined = report.nodes.iter().filter(|node| node.cores > 0).count() as u64;
    let at_once = if report.most_nodes > 0 { report.most_nodes.min(joined) } else { joined };
    report.nodes.iter().map(|node| f64::from(node.cores)).sum::<f64>() * at_once as f64 / joined as f64
}

pub fn of(report: &Report, cluster: Option<&Cluster>) -> BTreeMap<String, f64> {
    let work: u64 = report.stages.iter().map(|stage| stage.bytes).sum();
    let failed =
        report.attempts.iter().filter(|attempt| matches!(attempt.outcome, Outcome::Failed | Outcome::Lost));
    let of_run: [Option<f64>; OF_RUN.len()] = [
        Some(report.seconds),
        cluster.map(|cluster| report.seconds / cluster.ideal_seconds(work as f64)),
        Some(report.wait_seconds),
        report.stages.iter().find(|stage| stage.name == MAP).map(|stage| stage.units as f64),
        Some(report.attempts.len() as f64),
        Some(failed.count() as f64),
        Some(report.nodes.iter().map(|node| f64::from(node.strikes)).sum()),
        report.transferred_fraction.map(|share| share * 100.0),
        Some(cores_at_once(report)),
        report.usage.map(|usage| usage.read_bytes as f64),
        report.usage.map(|usage| usage.worker_peak_bytes as f64),
        report.usage.and_then(|usage| usage.program_peak_bytes).map(|bytes| bytes as f64),
    ];
    let mut measures: BTreeMap<_, _> =
        OF_RUN.iter().zip(of_run).filter_map(|(&(name, _), value)| Some((name.to_owned(), value?))).collect();
    measures.extend(of_faults(report));
    for (group, names) in &report.counters {
        for (name, &amount) in names {
            *measures.entry(format!("{COUNTER}{group}.{name}")).or_default() += amount as f64;
        }
    }
    let mut classes: BTreeMap<&str, [u64; 4]> = BTreeMap::new();
    for node in &report.nodes {
        let placed = node.placement.clone().unwrap_or_default();
        let counts = [node.bytes, placed.local_units, placed.in_units, placed.out_units];
        classes
            .entry(class_of(&node.name))
            .or_default()
            .iter_mut()
            .zip(counts)
            .for_each(|(sum, count)| *sum += count);
    }
    let bytes: u64 = report.nodes.iter().map(|node| node.bytes).sum();
    for (class, counts) in classes.iter().filter(|_| classes.len() <= MOST_CLASSES) {
        let blocks: u64 = counts[1..].iter().sum();
        for ((ending, &count), whole) in OF_CLASS.iter().zip(counts).zip([bytes, blocks, blocks, blocks]) {
            measures.insert(format!("{class}{ending}"), 100.0 * count as f64 / whole as f64);
        }
    }
    measures.retain(|_, value| value.is_finite());
    measures
}

/// The titles of what `speeds` gives.
pub const SPEEDS: [&str; 3] = ["true", "ActCap's ranks", "one sample (Xie)"];

/// For each second of the map stage, how many times as fast a node of the first class is as one of the second.
pub fn speeds(report: &Report, cluster: &Cluster, classes: &[String; 2]) -> Vec<[f64; 3]> {
    const MOST_SECONDS: u64 = 3600;
    let mapping = report.attempts.iter().filter(|attempt| attempt.stage == MAP);
    let end = mapping.filter_map(|attempt| attempt.end).fold(0.0, f64::max) as u64;
    let weight_of = |change: Option<&(f64, u8)>| weight(change.map_or(MIDDLE_RANK, |&(_, rank)| rank).into());
    let ranked =
        |node: &NodeReport, second: f64| weight_of(node.rank_history.iter().rfind(|&&(at, _)| at <= second));
    let sampled = |node: &NodeReport, second: f64| {
        weight_of(node.rank_history.first().filter(|&&(at, _)| at <= second))
    };
    let ratios = |second: u64| {
        let [first, other] = classes.each_ref().map(|class| {
            let nodes = || report.nodes.iter().filter(|node| class_of(&node.name) == class);
            let mean =
                |value: &dyn Fn(&NodeReport) -> f64| nodes().map(value).sum::<f64>() / nodes().count() as f64;
            let truth = |node: &NodeReport| {
                cluster.node(&node.name).map_or(0.0, |node| {
                    f64::from(node.cores)
                        * node.pace.bytes_per_second
                        * node.pace.speed_at(Duration::from_secs(second))
                })
            };
            let now = second as f64;
            [mean(&truth), mean(&|node| ranked(node, now)), mean(&|node| sampled(node, now))]
        });
        std::array::from_fn(|kind| first[kind] / other[kind])
    };
    (0..=end.min(MOST_SECONDS)).map(ratios).collect()
}
