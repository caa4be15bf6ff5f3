//! Bayesian linear regression, which gives each prediction its uncertainty.
//!
//! A user fits a handful of runs, which may not vary in some feature at all. Ordinary least squares then has no answer.
//! Here that feature keeps its prior: it does not move the prediction, and it widens the interval.

/// The noise that is assumed before any run is seen, and how many runs that assumption is worth.
const USUAL_NOISE: f64 = 0.06;
const WEIGHT_OF_USUAL: f64 = 3.0;
/// An observation that is this many deviations off counts half, so that one disturbed run does not shift the fit.
const OUTLYING: f64 = 2.0;
/// The noise and the weights depend on the fit, which depends on them. This many rounds settle both.
const ROUNDS: usize = 6;

pub struct Regression<const N: usize> {
    coefficients: [f64; N],
    covariance: [[f64; N]; N],
    /// The variance of one observation.
    noise: f64,
    degrees_of_freedom: f64,
}

fn dot<const N: usize>(a: &[f64; N], b: &[f64; N]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl<const N: usize> Regression<N> {
    /// Each coefficient is expected to be zero, give or take its value in `priors`.
    pub fn fit(priors: [f64; N], observations: &[([f64; N], f64)]) -> Self {
        let blank = |noise, degrees_of_freedom| Self {
            coefficients: [0.0; N],
            covariance: std::array::from_fn(|row| {
                std::array::from_fn(|column| if row == column { priors[row].powi(2) } else { 0.0 })
            }),
            noise,
            degrees_of_freedom,
        };
        let mut fitted = blank(USUAL_NOISE.powi(2), WEIGHT_OF_USUAL);
        let mut variances = vec![fitted.noise; observations.len()];
        for _ in 0..ROUNDS {
            fitted = blank(fitted.noise, fitted.degrees_of_freedom);
            for ((features, value), &variance) in observations.iter().zip(&variances) {
                fitted.learn(features, *value, variance);
            }
            let squares: Vec<_> = observations.iter().map(|(x, y)| (y - fitted.predict(x)).powi(2)).collect();
            // The share of each observation that went into the coefficients says nothing about the noise.
            let used =
                observations.iter().zip(&variances).map(|((x, _), of_one)| fitted.variance(x) / of_one);
            fitted.degrees_of_freedom = WEIGHT_OF_USUAL + observations.len() as f64 - used.sum::<f64>();
            let assumed = WEIGHT_OF_USUAL * USUAL_NOISE.powi(2);
            fitted.noise = (assumed + squares.iter().sum::<f64>()) / fitted.degrees_of_freedom;
            let widened = |square: &f64| fitted.noise.max(2.0 * square / OUTLYING.powi(2));
            variances = squares.iter().map(widened).collect();
        }
        fitted
    }

    /// One step of recursive least squares, which needs no inverse.
    fn learn(&mut self, features: &[f64; N], value: f64, variance: f64) {
        let gain = self.covariance.each_ref().map(|row| dot(row, features));
        let (total, error) = (variance + dot(&gain, features), value - self.predict(features));
        for row in 0..N {
            self.coefficients[row] += gain[row] * error / total;
            self.covariance[row]
                .iter_mut()
                .zip(gain)
                .for_each(|(cell, other)| *cell -= gain[row] * other / total);
        }
    }

    pub fn predict(&self, features: &[f64; N]) -> f64 {
        dot(&self.coefficients, features)
    }

    fn variance(&self, features: &[f64; N]) -> f64 {
        dot(&self.covariance.each_ref().map(|row| dot(row, features)), features)
    }

    /// How far from the prediction 95% of new observations lie at most.
    pub fn margin(&self, features: &[f64; N]) -> f64 {
        distrs::StudentsT::ppf(0.975, self.degrees_of_freedom) * (self.noise + self.variance(features)).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    const PRIORS: [f64; 3] = [10.0, 1.0, 0.5];

    fn on_line(x: f64, error: f64) -> ([f64; 3], f64) {
        ([1.0, x, 0.0], 2.0 - 0.7 * x + error)
    }

    #[test]
    fn a_line_is_found_despite_an_outlier_and_a_feature_that_never_varied_only_widens() {
        let observations: Vec<_> = (0..20).map(|n| on_line(f64::from(n % 4), f64::from(n == 3))).collect();
        let fitted = Regression::fit(PRIORS, &observations);
        let (seen, unseen) = ([1.0, 3.0, 0.0], [1.0, 3.0, 1.0]);
        // Least squares would be 0.14 off here.
        assert!((fitted.predict(&seen) + 0.1).abs() < 0.03, "{}", fitted.predict(&seen));
        assert_eq!(fitted.predict(&seen), fitted.predict(&unseen));
        assert!(fitted.margin(&unseen) > 1.96 * PRIORS[2] && fitted.margin(&seen) < 1.96 * PRIORS[2]);
    }

    #[test]
    fn about_nineteen_in_twenty_new_observations_lie_within_the_margin() {
        let mut random = crate::random(1, "noise");
        let mut draw = |x| on_line(x, (0..12).map(|_| random.random_range(-0.05..0.05)).sum());
        let inside = (0..2000).filter(|_| {
            let observations: Vec<_> = (0..16).map(|n| draw(f64::from(n % 2))).collect();
            let (fitted, (features, value)) = (Regression::fit(PRIORS, &observations), draw(3.0));
            (value - fitted.predict(&features)).abs() <= fitted.margin(&features)
        });
        let inside = inside.count();
        assert!((1830..1960).contains(&inside), "{inside}");
    }
}
