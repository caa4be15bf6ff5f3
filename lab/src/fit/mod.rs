//! Fits the simulator to real or emulated runs, and says how far to trust it.
//!
//! `runs` reads their reports, and `timing` finds the effort of each part of the job. That effort depends on things
//! that the simulator does not model, such as caches and shared memory channels, so a `regression` learns it from the
//! circumstances of each run. `calibration` then gives each setting the effort that its own circumstances predict.

mod calibration;
mod regression;
mod runs;
mod tasks;
mod timing;

use std::time::Duration;

use crate::experiment::model::Model;
use crate::simulator::bounded_duration;
use crate::statistics::Summary;
pub use calibration::{Fitting, calibrate};
use regression::Regression;
use runs::FittedRun;
pub use runs::{FittedRuns, Site};
use timing::{Part, Timing};

const FEATURES: usize = 7;

/// How strongly each of `Fit::features` may be expected to change the logarithm of a part's effort for each byte.
fn priors(part: Part) -> [f64; FEATURES] {
    match part {
        Part::Map | Part::Reduce => [50.0, 0.2, 0.3, 0.15, 0.03, 0.04, 0.04],
        // These wait for storage, and have fixed costs.
        Part::OtherStages | Part::Commit => [50.0, 0.5, 0.5, 0.0, 0.2, 0.1, 0.3],
    }
}

/// A shuffle or an output need not grow as the input does. They vary with the sizes alone, and by any amount.
const VOLUME_PRIORS: [f64; FEATURES] = [50.0, 0.0, 0.0, 0.0, 0.0, 0.5, 0.5];

/// The power of its volume with which a part's effort grows. Mapping is mostly reading, and the rest is all volume.
fn weight_of_volume(part: Part) -> f64 {
    if part == Part::Map { 1.0 / 3.0 } else { 1.0 }
}

/// The logarithm of a part's effort for each byte of input is the sum of these two. Volumes are free of the noise that
/// times have, so even two sizes show how they grow.
struct PartFit {
    due_to_volume: Regression<FEATURES>,
    rest: Regression<FEATURES>,
}

pub struct Fit {
    pub runs: usize,
    /// What is the same for every setting, with the effort of the map stage in a typical run.
    pub model: Model,
    /// The mean `sizes` of the runs.
    middle: [f64; 3],
    /// In the order of `Part::ALL`. `None` for a part that the job does not have.
    efforts: [Option<PartFit>; 4],
}

/// The logarithms of the number of nodes, the size of a unit and the size of the input.
fn sizes(timing: &Timing) -> [f64; 3] {
    [timing.nodes, timing.amount / timing.units, timing.amount].map(f64::ln)
}

impl Fit {
    /// `runs` are of one job, and there is at least one.
    pub fn of(runs: &[&FittedRun]) -> Self {
        let sum = |value: &dyn Fn(&FittedRun) -> f64| runs.iter().map(|run| value(run)).sum::<f64>();
        let middle = std::array::from_fn(|kind| sum(&|run| sizes(&run.timing)[kind]) / runs.len() as f64);
        // A stall can only make a task seem dearer, so the lower runs are the truer ones.
        let task_cost = Summary::of(runs.iter().filter_map(|run| run.tasks.cost)).map(|all| all.quartiles[1]);
        let task_cost = task_cost.unwrap_or(Model::default().task_cost.as_secs_f64());
        let (amount, has_bytes) = (sum(&|run| run.timing.amount), runs[0].has_bytes);
        let effort = sum(&|run| run.timing.part(Part::Map).effort_of_units(task_cost)) / amount;
        let model = Model {
            rate: has_bytes.then_some(1.0 / effort),
            unit_cost: if has_bytes { Duration::ZERO } else { bounded_duration(effort) },
            task_cost: bounded_duration(task_cost),
            spread: tasks::median(runs.iter().filter_map(|run| run.tasks.spread)).unwrap_or(0.0),
            shuffle: sum(&|run| run.timing.part(Part::Reduce).volume) / amount,
            ..Model::default()
        };
        let mut fit = Self { runs: runs.len(), model, middle, efforts: Default::default() };
        fit.efforts = Part::ALL.map(|part| {
            let timings = runs.iter().map(|run| &run.timing).filter(|timing| timing.part(part).effort > 0.0);
            let (volumes, rests): (Vec<_>, Vec<_>) = timings
                .map(|timing| {
                    let (features, own) = (fit.features(timing, part), timing.part(part));
                    let ratio = if own.volume > 0.0 { own.volume / timing.amount } else { 1.0 };
                    let due_to_volume = weight_of_volume(part) * ratio.ln();
                    let effort = (own.effort_of_units(task_cost) / timing.amount).ln();
                    ((features, due_to_volume), (features, effort - due_to_volume))
                })
                .unzip();
            (2 * rests.len() > runs.len()).then(|| PartFit {
                due_to_volume: Regression::fit(VOLUME_PRIORS, &volumes),
                rest: Regression::fit(priors(part), &rests),
            })
        });
        fit
    }

    fn features(&self, timing: &Timing, part: Part) -> [f64; FEATURES] {
        let (crowding, sizes) = (timing.part(part).crowding, sizes(timing));
        let [nodes, unit, input] = std::array::from_fn(|kind| sizes[kind] - self.middle[kind]);
        [1.0, crowding.emptiness, crowding.overload, crowding.lockstep, nodes, unit, input]
    }

    /// The part's effort in a run like this one, and the margin of its logarithm.
    fn effort(&self, timing: &Timing, part: Part) -> Option<(f64, f64)> {
        let (PartFit { due_to_volume, rest }, features) =
            (self.efforts[part as usize].as_ref()?, self.features(timing, part));
        let logarithm = due_to_volume.predict(&features) + rest.predict(&features);
        Some((timing.amount * logarithm.exp(), rest.margin(&features)))
    }
}
