//! Gives one setting the parameters that a fit predicts for it, and its interval.
//!
//! The setting is first simulated with the fit's typical parameters. That trial is timed as a real run would be, and the
//! parameters are scaled by how far its efforts are from the predicted ones.

use std::sync::Arc;

use super::Fit;
use super::runs::Site;
use super::timing::{Part, Timing};
use crate::experiment::model::{Interval, Model};
use crate::experiment::setting::Setting;
use crate::simulator::{self, bounded_duration};

/// What a setting takes from a fit. Parameters that the file gives are left as they are.
#[derive(Clone)]
pub struct Fitting {
    pub fit: Arc<Fit>,
    /// The cores that its nodes share, if they are local workers.
    pub local_cores: Option<u32>,
    pub scales_map: bool,
    pub scales_reduce: bool,
    pub sets_closing: bool,
    /// Whether the runs say how wrong the prediction may be. They cannot if they are of another job.
    pub is_trusted: bool,
}

/// `None` if the setting has no fit, or cannot be simulated. Its runs will then tell why.
pub fn calibrate(setting: &Setting) -> Option<Model> {
    let Fitting { fit, local_cores, scales_map, scales_reduce, sets_closing, is_trusted } =
        setting.fitting.as_ref()?;
    let cluster = setting.steady_cluster()?;
    let machines = cluster.nodes.iter().enumerate().map(|(number, node)| {
        let described = local_cores.is_none().then_some((number, node));
        (node.name.as_str(), Site::machine(local_cores.unwrap_or(0), described, setting.shape.bytes > 0))
    });
    let trial = Timing::of(&simulator::undisturbed(setting, &cluster).ok()?, &machines.collect())?;
    // For each part: the seconds that it is predicted to take, and the margin of their logarithm.
    let [map, reduce, others, commit] = Part::ALL.map(|part| {
        let (tried, (effort, margin)) = (trial.part(part), fit.effort(&trial, part).unwrap_or_default());
        let seconds = match part {
            Part::Map | Part::Reduce if tried.effort > 0.0 => tried.seconds * effort / tried.effort,
            Part::Map | Part::Reduce => 0.0,
            Part::OtherStages => effort / trial.capacity,
            Part::Commit => effort,
        };
        (seconds, margin)
    });
    let mut model = setting.model;
    let map_factor = if *scales_map { map.0 / trial.part(Part::Map).seconds } else { 1.0 };
    model.rate = model.rate.map(|rate| rate / map_factor);
    model.unit_cost = bounded_duration(model.unit_cost.as_secs_f64() * map_factor);
    if *scales_reduce && reduce.0 > 0.0 {
        model.reduce_effort *= reduce.0 / trial.part(Part::Reduce).seconds / map_factor;
    }
    if *sets_closing {
        model.closing = bounded_duration(others.0 + commit.0 - trial.part(Part::Commit).seconds);
    }
    // A slow machine slows every part, so their errors are taken to add up and never to cancel.
    let total = |sign: f64| {
        [map, reduce, others, commit].map(|(time, by)| time * (sign * by).exp()).iter().sum::<f64>()
    };
    let interval = Interval { low: total(-1.0) / total(0.0), high: total(1.0) / total(0.0) };
    model.interval = (*is_trusted && *scales_map).then_some(interval);
    Some(model)
}
