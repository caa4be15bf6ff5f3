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
    pub sets_rate: bool,
    pub sets_reduce_effort: bool,
    pub sets_closing: bool,
    /// Only if the runs are of the same work, and the file leaves all of their times as they are.
    pub gives_interval: bool,
}

/// `None` if the setting has no fit, or cannot be simulated. Its runs will then tell why.
pub fn calibrate(setting: &Setting) -> Option<Model> {
    let Fitting { fit, local_cores, sets_rate, sets_reduce_effort, sets_closing, gives_interval } =
        setting.fitting.as_ref()?;
    let cluster = setting.steady_cluster(&fit.model)?;
    let machines = cluster.nodes.iter().enumerate().map(|(number, node)| {
        let described = local_cores.is_none().then_some((number, node));
        (node.name.as_str(), Site::machine(local_cores.unwrap_or(0), described, setting.shape.bytes > 0))
    });
    let trial =
        Timing::of(&simulator::undisturbed(setting, &cluster, &fit.model).ok()?, &machines.collect())?;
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
    let (mut model, map_factor) = (setting.model, map.0 / trial.part(Part::Map).seconds);
    if *sets_rate {
        model.rate = model.rate.map(|rate| rate / map_factor);
        model.unit_cost = bounded_duration(model.unit_cost.as_secs_f64() * map_factor);
    }
    if *sets_reduce_effort && reduce.0 > 0.0 {
        model.reduce_effort = reduce.0 / trial.part(Part::Reduce).seconds / map_factor;
    }
    if *sets_closing {
        model.closing = bounded_duration(others.0 + commit.0 - trial.part(Part::Commit).seconds);
    }
    // A slow machine slows every part, so their errors are taken to add up and never to cancel.
    let total = |sign: f64| {
        [map, reduce, others, commit].map(|(time, by)| time * (sign * by).exp()).iter().sum::<f64>()
    };
    let interval = Interval { low: total(-1.0) / total(0.0), high: total(1.0) / total(0.0) };
    model.interval = gives_interval.then_some(interval);
    Some(model)
}
