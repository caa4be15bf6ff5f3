//! Maps values to places, evenly or by their logarithms.

use std::ops::Range;

use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;

const MOST_MARKS: usize = 8;
const LEAST_SPAN: f64 = 0.2;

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

    /// It then spans a good part of its values' size, so that noise does not look like a pattern.
    pub fn not_too_narrow(self) -> Self {
        let lacking = (LEAST_SPAN * self.high.abs() - (self.high - self.low)).max(0.0);
        let (low, high) = (self.low - lacking / 2.0, self.high + lacking / 2.0);
        Self { low, high: if low < high { high } else { low + 1.0 }, ..self }
    }

    /// With these shares of its length added at the two ends.
    pub fn widened(self, below: f64, above: f64) -> Self {
        let scale = if self.low < self.high { self } else { self.not_too_narrow() };
        let [low, high] = [scale.low, scale.high].map(|end| self.straightened(end));
        let ends = [low - below * (high - low), high + above * (high - low)];
        let [low, high] = ends.map(|end| if self.is_log { end.exp() } else { end });
        Self { low, high, ..self }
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
