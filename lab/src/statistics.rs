//! The summary of a setting's repeats.

pub struct Summary {
    pub count: usize,
    pub mean: f64,
    /// The sample's standard deviation; one value has none.
    pub deviation: Option<f64>,
    /// The least, the three quartiles, and the greatest.
    pub quartiles: [f64; 5],
}

impl Summary {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (count, last) = (values.len(), values.len().checked_sub(1)?);
        let mean = values.iter().sum::<f64>() / count as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        // A quartile is interpolated between the two nearest values, as numpy and pandas do.
        let quartile = |number: usize| {
            let (below, part) = (number * last / 4, (number * last % 4) as f64 / 4.0);
            values[below] + part * (values[last.min(below + 1)] - values[below])
        };
        let deviation = (last > 0).then(|| (squares / last as f64).sqrt());
        Some(Self { count, mean, deviation, quartiles: std::array::from_fn(quartile) })
    }

    /// The 95% confidence interval of the mean, by Student's t.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let count = self.count as f64;
        let half = self.deviation? / count.sqrt() * distrs::StudentsT::ppf(0.975, count - 1.0);
        Some([self.mean - half, self.mean + half])
    }
}
