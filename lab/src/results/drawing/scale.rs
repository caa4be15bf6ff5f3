//! Maps values to places, evenly or by their logarithms.

use std::ops::Range;

use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;

const MOST_MARKS: usize = 8;

#[derive(Clone, Copy)]
pub struct Scale {
    pub low: f64,
    pub high: f64,
    pub is_log: bool,
}

impl Scale {
    /// The least that holds those of the values which it can show.
    pub fn around(values: impl Iterator<Item = f64>, is_log: bool) -> Self {
        let empty = Self { low: f64::MAX, high: f64::MIN, is_log };
        let grown =
            |scale: Self, value| Self { low: scale.low.min(value), high: scale.high.max(value), is_log };
        let scale = values.filter(|&value| empty.can_show(value)).fold(empty, grown);
        if scale.low <= scale.high { scale } else { Self { low: 1.0, high: 1.0, is_log } }
    }

    pub fn can_show(self, value: f64) -> bool {
        value > 0.0 || !self.is_log
    }

    fn straightened(self, value: f64) -> f64 {
        if self.is_log { value.max(f64::MIN_POSITIVE).ln() } else { value }
    }

    /// The value at this share of the way from the low end to the high one.
    pub fn value_at(self, share: f64) -> f64 {
        let [low, high] = [self.low, self.high].map(|end| self.straightened(end));
        let straight = low + share * if high > low { high - low } else { 10.0 };
        if self.is_log { straight.exp() } else { straight }
    }

    /// With these shares of its length added at the two ends.
    pub fn widened(self, below: f64, above: f64) -> Self {
        Self {
            low: self.value_at(-below),
            high: self.value_at(1.0 + above - f64::from(self.low == self.high)),
            ..self
        }
    }

    /// From 0 at the low end to 1 at the high one. Values beyond an end are put there.
    pub fn share(self, value: f64) -> f64 {
        let [low, high, value] = [self.low, self.high, value].map(|value| self.straightened(value));
        ((value - low) / (high - low)).clamp(0.0, 1.0)
    }

    pub fn pixel(self, value: f64, pixels: &Range<i32>) -> i32 {
        pixels.start + (self.share(value) * f64::from(pixels.end - pixels.start)).round() as i32
    }

    /// Round values to label.
    pub fn marks(self) -> Vec<f64> {
        let of_decades = |multiples: &[f64]| -> Vec<f64> {
            let powers =
                (self.low.log10().floor() as i32..=self.high.log10().ceil() as i32).map(|n| 10f64.powi(n));
            let values = powers.flat_map(|power| multiples.iter().map(move |multiple| multiple * power));
            values.filter(|value| (self.low..=self.high).contains(value)).collect()
        };
        match self.is_log.then(|| of_decades(&[1.0, 2.0, 5.0])) {
            Some(marks) if marks.len() > MOST_MARKS => {
                let powers = of_decades(&[1.0]);
                powers.iter().copied().step_by(powers.len().div_ceil(MOST_MARKS)).collect()
            }
            Some(marks) if marks.len() >= 3 => marks,
            _ => RangedCoordf64::from(self.low..self.high).key_points(MOST_MARKS),
        }
    }

    /// An axis's title says when it is logarithmic.
    pub fn titled(title: &str, is_log: bool) -> String {
        if is_log { format!("{title}, log scale") } else { title.to_owned() }
    }
}
