//! What a cluster's owner wants to know: the time under each policy, the bottleneck, and what upgrades would buy.

use marla_common::Result;

pub use crate::experiment::model::Interval;
use crate::experiment::setting::Setting;
use crate::experiment::{Axis, Choice, Experiment};
use crate::parallel::in_parallel;
use crate::simulator::{self, Bounds};

/// The prediction for the cluster as it is, or with one upgrade.
pub struct Prediction {
    pub name: String,
    /// The mean simulated seconds for each of the plan's settings, or why the job fails.
    pub seconds: Vec<Result<f64, String>>,
    /// How far real runs of each setting may be from that, if a fit can tell.
    pub intervals: Vec<Option<Interval>>,
    /// The index of the fastest setting.
    pub best: Option<usize>,
    /// For that setting, the least time in seconds that each resource needs. The bottleneck comes first.
    pub needs: Vec<(&'static str, f64)>,
}

pub struct ClusterPlan {
    pub settings: Vec<String>,
    /// The cluster as it is comes first.
    pub predictions: Vec<Prediction>,
}

fn mean_seconds(experiment: &Experiment, setting: &Setting) -> Result<f64, String> {
    let seconds = (1..=experiment.repeats).map(|repeat| experiment.seed_of(repeat)).filter_map(|seed| {
        Some(simulator::run(setting, &setting.cluster(seed)?, seed).map(|simulated| simulated.report.seconds))
    });
    seconds.sum::<Result<f64>>().map(|sum| sum / f64::from(experiment.repeats)).map_err(|error| error.message)
}

fn needs(setting: &Setting, seed: u64) -> Vec<(&'static str, f64)> {
    let Some(cluster) = setting.cluster(seed) else { return Vec::new() };
    let Bounds { cores, file_server, rack_links } = simulator::bounds(setting, &cluster);
    let mut needs =
        vec![("the cores", cores), ("the file server", file_server), ("the racks' links", rack_links)];
    needs.retain(|&(_, seconds)| seconds > 0.0);
    needs.sort_by(|a, b| b.1.total_cmp(&a.1));
    needs
}

/// Simulates every setting. The experiment's last axis must be its upgrades, as it is when it was read for a plan.
pub fn plan(experiment: &Experiment, threads: usize) -> Result<ClusterPlan> {
    let last = experiment.axes.len() - 1;
    let mut rows: Vec<&Setting> = experiment.settings.iter().collect();
    rows.dedup_by_key(|setting| &setting.choices[..last]);
    // A bare number means nothing without its axis.
    let shown = |(axis, label): (&Axis, &str)| {
        if label.parse::<f64>().is_ok() { format!("{} {label}", axis.name) } else { label.to_owned() }
    };
    let name = |setting: &&Setting| match last {
        0 => "as set".to_owned(),
        _ => experiment
            .axes
            .iter()
            .zip(experiment.labels(setting))
            .take(last)
            .map(shown)
            .collect::<Vec<_>>()
            .join(", "),
    };
    let unplanned = vec![Err("it has more nodes than total-nodes".to_owned()); rows.len()];
    let prediction = |choice: &Choice| Prediction {
        name: choice.label.clone(),
        seconds: unplanned.clone(),
        intervals: vec![None; rows.len()],
        best: None,
        needs: Vec::new(),
    };
    let mut predictions: Vec<_> = experiment.axes[last].choices.iter().map(prediction).collect();
    let work = |setting: &Setting| mean_seconds(experiment, setting);
    in_parallel(&experiment.settings, threads, work, |setting, seconds| {
        let row = rows.partition_point(|row| row.choices[..last] < setting.choices[..last]);
        let prediction = &mut predictions[setting.choices[last]];
        let best = prediction.best.and_then(|best| Some((prediction.seconds[best].clone().ok()?, best)));
        if seconds.as_ref().is_ok_and(|&seconds| best.is_none_or(|best| (seconds, row) < best)) {
            (prediction.best, prediction.needs) = (Some(row), needs(setting, experiment.seed));
        }
        (prediction.seconds[row], prediction.intervals[row]) = (seconds, setting.model.interval);
        Ok(())
    })?;
    Ok(ClusterPlan { settings: rows.iter().map(name).collect(), predictions })
}
