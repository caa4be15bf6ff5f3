//! A node's rank: the paper's equations 10 to 15.

use marla_common::ranks::{MIDDLE_RANK, TOP_RANK};

use super::Observation;

/// a, b and c.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coefficients([f64; 3]);

/// What a, b and c multiply. `total` is τ, the cluster's sum of κ + λ.
fn terms(seen: &Observation, total: f64) -> [f64; 3] {
    let own = seen.own.max(1.0);
    [seen.own / total, seen.borrowed / own, -seen.lent / own]
}

fn dot(left: [f64; 3], right: [f64; 3]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

impl Coefficients {
    pub const PAPER: Self = Self([10.0, 15.0, 17.0]);

    /// φ.
    fn capability(&self, seen: &Observation, total: f64) -> f64 {
        dot(self.0, terms(seen, total))
    }

    pub fn rank(&self, seen: &Observation, total: f64, nodes: usize) -> u8 {
        let [a, b, c] = self.0;
        let excess = self.capability(seen, total) - a / nodes as f64;
        let speed = if excess >= 0.0 { 1.0 + excess / b } else { 1.0 / (1.0 - excess / c) };
        (f64::from(MIDDLE_RANK) + 4.0 * speed.log2()).round().clamp(0.0, TOP_RANK.into()) as u8
    }

    /// One normalised gradient step toward the φ that the node's measured speed calls for.
    pub fn tune(&mut self, seen: &Observation, total: f64, nodes: usize) {
        const STEP: f64 = 0.1;
        let [a, b, c] = Self::PAPER.0;
        let speed = (seen.own + seen.borrowed).max(1.0) * nodes as f64 / total;
        let target =
            a / nodes as f64 + if speed >= 1.0 { b * (speed - 1.0) } else { -c * (1.0 / speed - 1.0) };
        let terms = terms(seen, total);
        let scale = STEP * (target - self.capability(seen, total)) / dot(terms, terms).max(1e-12);
        self.0 = std::array::from_fn(|place| (self.0[place] + scale * terms[place]).max(0.01));
    }
}

/// ψ: the mean of the limit of the chain whose switches are counted along `path`.
///
/// Every rank on the path leads to the last, so there is one limit. It is solved for, because the
/// powers of a periodic chain do not converge.
pub fn limit_mean(path: &[u8]) -> f64 {
    let mut ranks = path.to_vec();
    ranks.sort_unstable();
    ranks.dedup();
    let size = ranks.len();
    let place = |rank: u8| ranks.partition_point(|&other| other < rank);
    let mut counts = vec![vec![0.0; size]; size];
    path.windows(2).for_each(|pair| counts[place(pair[0])][place(pair[1])] += 1.0);
    // Row `to` says that the flow into a rank equals its share; the last row, that the shares sum to 1.
    let mut system = vec![vec![0.0; size + 1]; size];
    for (from, row) in counts.iter().enumerate() {
        let leaving: f64 = row.iter().sum();
        for (to, count) in row.iter().enumerate().filter(|_| leaving > 0.0) {
            system[to][from] = count / leaving - f64::from(u8::from(to == from));
        }
    }
    system[size - 1].fill(1.0);
    let mean: f64 = solve(system).iter().zip(&ranks).map(|(share, &rank)| share * f64::from(rank)).sum();
    (mean * 1e9).round() / 1e9
}

/// Gauss-Jordan elimination with partial pivoting. Each row ends with its right-hand side.
fn solve(mut rows: Vec<Vec<f64>>) -> Vec<f64> {
    let size = rows.len();
    for column in 0..size {
        let pivot = (column..size).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()));
        rows.swap(column, pivot.unwrap_or(column));
        let lead: Vec<f64> = rows[column].iter().map(|value| value / rows[column][column]).collect();
        for row in &mut rows {
            let factor = row[column];
            row.iter_mut().zip(&lead).for_each(|(value, lead)| *value -= factor * lead);
        }
        rows[column] = lead;
    }
    rows.iter().map(|row| row[size]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BIG: Observation = Observation { own: 20.0, lent: 0.0, borrowed: 40.0 };
    const SMALL: Observation = Observation { own: 12.0, lent: 8.0, borrowed: 0.0 };

    #[test]
    fn four_big_and_twenty_small_nodes_give_the_worked_example() {
        let paper = Coefficients::PAPER;
        assert!((paper.capability(&BIG, 480.0) - 30.4167).abs() < 1e-4);
        assert!((paper.capability(&SMALL, 480.0) + 11.0833).abs() < 1e-4);
        assert_eq!([BIG, SMALL].map(|seen| paper.rank(&seen, 480.0, 24)), [22, 13]);
    }

    #[test]
    fn psi_is_the_mean_of_the_limit() {
        assert_eq!(limit_mean(&[16, 18, 18, 17, 18, 18, 17, 17, 18, 18]), 17.625);
        assert_eq!(limit_mean(&[14, 18, 14, 18, 14, 18]), 16.0);
        assert_eq!(limit_mean(&[22, 22, 22, 13]), 13.0);
        assert_eq!(limit_mean(&[13, 13, 22]), 22.0);
        assert_eq!(limit_mean(&[16]), 16.0);
    }

    #[test]
    fn tuning_finds_its_way_back_from_wrong_coefficients() {
        let mut tuned = Coefficients([10.0, 3.0, 40.0]);
        (0..200).for_each(|_| [BIG, SMALL].iter().for_each(|seen| tuned.tune(seen, 480.0, 24)));
        assert!((tuned.capability(&BIG, 480.0) - (10.0 / 24.0 + 30.0)).abs() < 1e-3);
        assert!((tuned.capability(&SMALL, 480.0) - (10.0 / 24.0 - 17.0 * (1.0 / 0.6 - 1.0))).abs() < 1e-3);
    }
}
