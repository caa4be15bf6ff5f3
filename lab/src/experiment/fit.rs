//! Fits the model to the report of one real or emulated run.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use marla_common::events::{JobStatus, Origin, Outcome};
use marla_common::options::PolicyName;
use marla_common::stage::{MAP, REDUCE};
use marla_common::text::shown;
use marla_common::{Error, Result};
use marla_report::Report;
use marla_storage::fs;

use super::model::Model;
use crate::cluster_file::{ClusterFile, class_of};
use crate::statistics::Summary;

/// The standard deviation of a normal distribution is this many times the median of its absolute errors.
const DEVIATIONS_PER_MEDIAN: f64 = 1.4826;

/// How long one node took for an amount of work.
struct Sample {
    /// The units that its busiest core ran, divided by that core's speed.
    work: f64,
    seconds: f64,
}

fn duration_of(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(1e6)).unwrap_or_default()
}

pub fn read_report(path: &Path) -> Result<Report> {
    fs::parse_stored(path, &fs::Limit::STORED.read(path)?, Report::VERSION)
}

/// Fits a model to the report at `path`. Its nodes are looked up in `cluster`. Without one, they are taken to be
/// local workers that shared `cores`.
pub fn fit(path: &Path, cluster: Option<&ClusterFile>, cores: u32) -> Result<Model> {
    let report = read_report(path)?;
    let unfit = |why: &str| {
        Error::invalid(format!("nothing can be fitted to {}: {why}", shown(path)))
            .hint("use the --report of one whole run without faults, best under --policy actcap")
    };
    let stage = |name: &str| report.stages.iter().find(|stage| stage.name == name && stage.units > 0);
    let map = stage(MAP).ok_or_else(|| unfit("it has no map stage"))?;
    if report.status != JobStatus::Succeeded || report.reused_fraction > 0.0 || !report.faults.is_empty() {
        return Err(unfit("the run failed, was resumed, or had faults"));
    }
    let mut speeds = HashMap::new();
    for node in &report.nodes {
        let group = |file: &ClusterFile| {
            let group = file.groups.iter().find(|group| class_of(&group.node.name) == class_of(&node.name));
            let node = &group.ok_or_else(|| unfit(&format!("the cluster has no {}", node.name)))?.node;
            let clock = if map.bytes > 0 { node.clock } else { 1.0 };
            Ok((f64::from(node.cores), clock * node.pace.speed_at(Duration::ZERO)))
        };
        let shared = (f64::from(cores) / report.nodes.len() as f64, 1.0);
        let (has, speed) = cluster.map_or(Ok(shared), group)?;
        speeds.insert(node.name.as_str(), speed * (has / f64::from(node.cores.max(1))).min(1.0));
    }
    let samples = if report.policy == PolicyName::ADAPTIVE {
        by_node(&report, &speeds)
    } else {
        by_task(&report, &speeds)
    };
    let task_cost = intercept(&samples).map_or(Model::default().task_cost, duration_of);
    let net = |sample: &Sample| sample.seconds - task_cost.as_secs_f64();
    let work: f64 = samples.iter().map(|sample| sample.work).sum();
    let unit_time = samples.iter().map(net).sum::<f64>() / work;
    if !(1e-12..1e9).contains(&unit_time) {
        return Err(unfit("its tasks were too short to time"));
    }
    let errors = samples.iter().map(|sample| (net(sample) / (sample.work * unit_time) - 1.0).abs());
    Ok(Model {
        rate: (map.bytes > 0).then(|| map.bytes as f64 / map.units as f64 / unit_time),
        unit_cost: if map.bytes > 0 { Duration::ZERO } else { duration_of(unit_time) },
        task_cost,
        stage_cost: stage_cost(&report),
        spread: (DEVIATIONS_PER_MEDIAN * median(errors).unwrap_or(0.0)).min(1.0),
        shuffle: stage(REDUCE).map_or(0.0, |reduce| reduce.bytes as f64 / map.bytes.max(1) as f64),
        ..Model::default()
    })
}

fn by_task(report: &Report, speeds: &HashMap<&str, f64>) -> Vec<Sample> {
    let whole = report.attempts.iter().filter(|attempt| {
        attempt.stage == MAP && attempt.outcome == Outcome::Done && attempt.origin == Origin::First
    });
    let samples = whole.filter_map(|attempt| {
        let work =
            attempt.units.div_ceil(attempt.subtasks.max(1)) as f64 / speeds.get(attempt.node.as_str())?;
        Some(Sample { work, seconds: attempt.end? - attempt.start })
    });
    samples.filter(|sample| sample.work > 0.0 && sample.seconds > 0.0).collect()
}

/// Under `adaptive` a node's attempts overlap and are split, so only its totals tell its speed.
fn by_node(report: &Report, speeds: &HashMap<&str, f64>) -> Vec<Sample> {
    let Some(map) = report.stages.iter().find(|stage| stage.name == MAP) else { return Vec::new() };
    let samples = report.nodes.iter().map(|node| {
        let units = node.bytes as f64 * map.units as f64 / map.bytes as f64;
        let work = units / f64::from(node.cores) / speeds[node.name.as_str()];
        Sample { work, seconds: node.busy_seconds }
    });
    samples.filter(|sample| sample.work > 0.0 && sample.seconds > 0.0).collect()
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    Summary::of(values).map(|summary| summary.quartiles[2])
}

/// The fixed cost of a task: where a line through the shortest and the longest tasks meets zero work. Returns `None`
/// if the tasks are all about the same size.
///
/// It uses medians, because a stage's last unit is short, and one stall would outweigh all the small tasks in a mean.
fn intercept(samples: &[Sample]) -> Option<f64> {
    let least = samples.iter().map(|sample| sample.work).reduce(f64::min)?;
    let short = || samples.iter().filter(|sample| sample.work < 2.0 * least);
    let (work, seconds) = (median(short().map(|s| s.work))?, median(short().map(|s| s.seconds))?);
    let long = samples.iter().filter(|sample| sample.work >= 3.0 * least);
    let slope = median(long.map(|sample| (sample.seconds - seconds) / (sample.work - work)))?;
    Some(median(short().map(|sample| sample.seconds - slope * sample.work))?.max(0.0))
}

/// The time in which no stage ran, shared among the stages.
fn stage_cost(report: &Report) -> Duration {
    let length = |name: &str| {
        let attempts = || report.attempts.iter().filter(|attempt| attempt.stage == name);
        let start = attempts().map(|attempt| attempt.start).reduce(f64::min)?;
        Some(attempts().filter_map(|attempt| attempt.end).reduce(f64::max)? - start)
    };
    let running: f64 = report.stages.iter().filter_map(|stage| length(&stage.name)).sum();
    duration_of((report.seconds - running) / report.stages.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_intercept_despite_a_short_unit_and_tasks_of_one_size_give_none() {
        let on_line = |work: f64| Sample { work, seconds: 0.25 + 3.0 * work };
        let mut samples = [1.0, 1.0, 1.0, 1.5, 8.0, 40.0].map(on_line);
        samples[0].seconds = 0.01;
        assert!((intercept(&samples).unwrap() - 0.25).abs() < 1e-9);
        assert_eq!(intercept(&[5.0, 6.0].map(on_line)), None);
    }
}
