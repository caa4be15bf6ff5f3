//! Whether a node fails clearly more than its peers do at the same time.
//!
//! Only failures of sound units count: those that some node has completed since. A bad item says nothing about a node.

use std::fmt;

use marla_common::text::{counted, grouped};

/// A node is blamed only if a healthy one would do as badly with at most this probability. Every failure in the job
/// starts another comparison that might come out badly by chance, so the bound is divided by their number.
const SIGNIFICANCE: f64 = 0.01;
/// A node that fails less than one run in this many is worth keeping, however well its peers do.
const TOLERATED_ONE_IN: u64 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub succeeded: u64,
    pub failed: u64,
}

impl Tally {
    pub fn runs(self) -> u64 {
        self.succeeded + self.failed
    }

    pub fn share(self) -> f64 {
        self.failed as f64 / self.runs().max(1) as f64
    }

    pub fn without(self, other: Self) -> Self {
        Self { succeeded: self.succeeded - other.succeeded, failed: self.failed - other.failed }
    }
}

/// The runs of one node and of all the others, since one of its failed attempts was given out.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub own: Tally,
    pub peers: Tally,
}

impl Comparison {
    /// `occasions` is how many runs the peers have failed in the whole job.
    pub fn points_at_node(self, occasions: u64) -> bool {
        self.own.failed * TOLERATED_ONE_IN >= self.own.runs()
            && self.own.share() >= 2.0 * self.peers.share()
            && self.p_value() * (occasions + 1) as f64 <= SIGNIFICANCE
    }

    /// The chance that a node like its peers would do as badly, by Fisher's exact test. The first failure is left out,
    /// since the comparison starts with it by choice.
    fn p_value(self) -> f64 {
        let Some(failed) = self.own.failed.checked_sub(1) else { return 1.0 };
        let runs = self.own.runs() - 1;
        let (bad, good) = (self.peers.failed as f64 + 1.0, self.peers.succeeded as f64);
        // Sums the probabilities of each count of failures, from all runs down to the observed count. They are kept as
        // logarithms, which cannot underflow.
        let mut chance: f64 =
            (0..runs).map(|run| ((bad + run as f64) / (bad + good + run as f64)).ln()).sum();
        let mut sum = chance.exp();
        for fewer in 0..runs - failed {
            let (failing, passing) = ((runs - fewer) as f64, fewer as f64);
            chance += (failing / (passing + 1.0) * (good + passing) / (bad + failing - 1.0)).ln();
            sum += chance.exp();
        }
        sum
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (own, all) = (grouped(self.own.failed), counted(self.own.runs(), "run"));
        let (peers, of) = (grouped(self.peers.failed), grouped(self.peers.runs()));
        write!(f, "it failed {own} of {all} while the other nodes failed {peers} of {of}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(own: (u64, u64), peers: (u64, u64)) -> Comparison {
        let tally = |(failed, runs)| Tally { failed, succeeded: runs - failed };
        Comparison { own: tally(own), peers: tally(peers) }
    }

    #[test]
    fn the_p_value_is_fishers_one_sided_one_without_the_first_failure() {
        // The lady tasting tea: three or more of four, against one of four.
        assert!((of((4, 5), (1, 4)).p_value() - 17.0 / 70.0).abs() < 1e-12);
        assert!((of((5, 5), (0, 4)).p_value() - 1.0 / 70.0).abs() < 1e-12);
        assert!((of((1, 9), (3, 500)).p_value() - 1.0).abs() < 1e-9);
        assert!((of((3, 3), (0, 0)).p_value() - 1.0).abs() < 1e-12);
    }

    #[test]
    fn a_difference_must_be_both_sure_and_large() {
        assert!(of((6, 6), (15, 300)).points_at_node(15));
        assert!(!of((3, 3), (15, 300)).points_at_node(15));
        assert!(!of((20, 1000), (0, 1_000_000)).points_at_node(0));
        assert!(!of((600, 1000), (50_000, 100_000)).points_at_node(0));
    }
}
