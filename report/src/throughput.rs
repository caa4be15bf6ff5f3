//! Finished work over time, in a bounded number of equal steps.

use serde::{Deserialize, Serialize};

const MOST_STEPS: usize = 128;
const FIRST_STEP: f64 = 1.0 / 64.0;

/// What was finished in each step since the first task. Steps double in length as the job goes on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Throughput {
    pub step_seconds: f64,
    pub units: Vec<f64>,
    pub bytes: Vec<f64>,
}

impl Default for Throughput {
    fn default() -> Self {
        Self { step_seconds: FIRST_STEP, units: Vec::new(), bytes: Vec::new() }
    }
}

impl Throughput {
    /// Adds work that was done between `from` and `until`. It is spread evenly over that time.
    pub(super) fn add(&mut self, from: f64, until: f64, units: f64, bytes: f64) {
        let until = until.clamp(1e-6, 1e9);
        let from = from.clamp(0.0, until - 1e-6);
        while until >= self.step_seconds * MOST_STEPS as f64 {
            self.step_seconds *= 2.0;
            for series in [&mut self.units, &mut self.bytes] {
                *series = series.chunks(2).map(|pair| pair.iter().sum()).collect();
            }
        }
        let step = self.step_seconds;
        let (first, last) = ((from / step) as usize, (until / step) as usize);
        for (series, amount) in [(&mut self.units, units), (&mut self.bytes, bytes)] {
            series.resize(series.len().max(last + 1), 0.0);
            for (place, sum) in series.iter_mut().enumerate().take(last + 1).skip(first) {
                let overlap = until.min((place + 1) as f64 * step) - from.max(place as f64 * step);
                *sum += amount * overlap / (until - from);
            }
        }
    }

    /// Adds the work of a later run, which lasted from `start` until `end`.
    pub(super) fn append(&mut self, later: &Self, start: f64, end: f64) {
        for (place, (&units, &bytes)) in later.units.iter().zip(&later.bytes).enumerate() {
            let from = start + place as f64 * later.step_seconds;
            self.add(from, end.min(from + later.step_seconds), units, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_stay_few_and_lose_nothing() {
        let mut throughput = Throughput::default();
        for (from, until) in [(0.0, 0.0), (0.0, 0.3), (0.3, 0.2), (5.0, 86_400.0)] {
            throughput.add(from, until, 10.0, 1000.0);
        }
        assert!((MOST_STEPS / 2..=MOST_STEPS).contains(&throughput.units.len()));
        assert!((throughput.units.iter().sum::<f64>() - 40.0).abs() < 1e-6);
        assert!((throughput.bytes.iter().sum::<f64>() - 4000.0).abs() < 1e-6);
    }
}
