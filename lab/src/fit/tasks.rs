//! What the single tasks of a run tell: their fixed cost, and how much their speed varies.

use std::collections::BTreeMap;

use marla_common::events::{Origin, Outcome};
use marla_common::options::PolicyName;
use marla_common::stage::MAP;
use marla_report::Report;

use super::timing::{Machines, waves};
use crate::statistics::Summary;

/// The standard deviation of a normal distribution is this many times the median of its absolute errors.
const DEVIATIONS_PER_MEDIAN: f64 = 1.4826;

/// How long one node took for an amount of work.
struct Sample {
    /// The units that its busiest core ran, divided by that core's speed.
    work: f64,
    seconds: f64,
}

/// Each is `None` if the run cannot tell.
pub struct TaskTimes {
    pub cost: Option<f64>,
    pub spread: Option<f64>,
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    Summary::of(values).map(|summary| summary.quartiles[2])
}

impl TaskTimes {
    pub fn of(report: &Report, machines: &Machines) -> Self {
        let samples = samples(report, machines);
        let cost = intercept(&samples);
        let pace = |sample: &Sample| (sample.seconds - cost.unwrap_or(0.0)) / sample.work;
        let usual = median(samples.iter().map(pace)).filter(|&usual| usual > 0.0 && samples.len() > 1);
        let error = usual.and_then(|usual| median(samples.iter().map(|it| (pace(it) / usual - 1.0).abs())));
        Self { cost, spread: error.map(|error| (DEVIATIONS_PER_MEDIAN * error).min(1.0)) }
    }
}

/// There are none under `adaptive`, where a node's attempts overlap and are split.
fn samples(report: &Report, machines: &Machines) -> Vec<Sample> {
    let mut threads: BTreeMap<usize, f64> = BTreeMap::new();
    for node in &report.nodes {
        *threads.entry(machines[node.name.as_str()].number).or_default() += f64::from(node.cores);
    }
    let whole = report.attempts.iter().filter(|attempt| {
        attempt.stage == MAP && attempt.outcome == Outcome::Done && attempt.origin == Origin::First
    });
    let samples = whole.filter(|_| report.policy != PolicyName::ADAPTIVE).filter_map(|attempt| {
        let machine = machines.get(attempt.node.as_str())?;
        let speed = machine.speed * (machine.cores / threads[&machine.number]).min(1.0);
        Some(Sample { work: waves(attempt) / speed, seconds: attempt.end? - attempt.start })
    });
    samples.filter(|sample| sample.work > 0.0 && sample.seconds > 0.0).collect()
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
