//! ActCap (Wang, Jiang and Yang): ranks each node's capability from what it did in the last few intervals.
//!
//! docs/scheduling.md lists our choices where the paper is silent.

mod overload;
mod rank;
pub mod ring;

use std::collections::VecDeque;

use marla_common::NodeId;
use marla_common::ranks::{MIDDLE_RANK, Ranked};

pub use overload::Switches;
pub use rank::{Coefficients, limit_mean};

/// How many intervals the model remembers.
pub const PHASE: usize = 10;

/// One node in one interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation {
    /// κ: its own work that it did.
    pub own: f64,
    /// λ: its own work that others did.
    pub lent: f64,
    /// μ: others' work that it did.
    pub borrowed: f64,
}

impl Observation {
    /// Every node's home is the mean work done. Large, so that dividing by max(κ, 1) only guards against zero.
    const HOME: f64 = 1e6;

    /// A node that worked at `speed` times the mean.
    pub fn of_speed(speed: f64) -> Self {
        let done = speed * Self::HOME;
        Self {
            own: done.min(Self::HOME),
            lent: (Self::HOME - done).max(0.0),
            borrowed: (done - Self::HOME).max(0.0),
        }
    }

    /// The paper's ON state, with ξ = 0.2.
    fn is_overloaded(&self) -> bool {
        self.lent - self.borrowed > 0.2 * self.own
    }
}

struct History {
    states: VecDeque<bool>,
    ranks: VecDeque<u8>,
    ranked: Option<Ranked>,
}

pub struct ActCap {
    coefficients: Coefficients,
    tunes: bool,
    nodes: Vec<History>,
    intervals: usize,
}

fn remember<T>(history: &mut VecDeque<T>, latest: T) {
    history.push_back(latest);
    if history.len() > PHASE {
        history.pop_front();
    }
}

impl ActCap {
    pub fn new(tunes: bool) -> Self {
        Self { coefficients: Coefficients::PAPER, tunes, nodes: Vec::new(), intervals: 0 }
    }

    pub fn add_node(&mut self, ranked: Option<Ranked>) {
        let first = ranked.map_or(MIDDLE_RANK, |ranked| ranked.rank.round() as u8);
        self.nodes.push(History { states: VecDeque::new(), ranks: [first].into(), ranked });
    }

    pub fn ranked(&self, node: NodeId) -> Option<Ranked> {
        self.nodes[node.index()].ranked
    }

    /// Ends an interval in which these nodes were at work.
    pub fn observe(&mut self, observations: &[(NodeId, Observation)]) {
        self.intervals += 1;
        let count = observations.len();
        let total: f64 = observations.iter().map(|(_, seen)| seen.own + seen.lent).sum();
        for (node, seen) in observations {
            if self.tunes {
                self.coefficients.tune(seen, total, count);
            }
            let history = &mut self.nodes[node.index()];
            remember(&mut history.states, seen.is_overloaded());
            remember(&mut history.ranks, self.coefficients.rank(seen, total, count));
            history.ranked.get_or_insert_default().rank = limit_mean(history.ranks.make_contiguous());
        }
        self.list_incapable();
    }

    /// The α nodes with the lowest ψ. Ranks that came from an earlier job keep their marks until there is an α.
    fn list_incapable(&mut self) {
        if self.intervals < 5 {
            return;
        }
        let mut switches = Switches::default();
        let mut seen: Vec<_> = self.nodes.iter_mut().filter(|history| !history.states.is_empty()).collect();
        seen.iter_mut().for_each(|history| switches.count(history.states.make_contiguous()));
        let mut ranked: Vec<_> = seen.into_iter().filter_map(|history| history.ranked.as_mut()).collect();
        ranked.sort_by(|a, b| a.rank.total_cmp(&b.rank));
        let alpha = switches.incapable(ranked.len());
        ranked.into_iter().enumerate().for_each(|(place, node)| node.incapable = place < alpha);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn four_big_twenty_small(tunes: bool, intervals: usize) -> Vec<Ranked> {
        let mut model = ActCap::new(tunes);
        (0..24).for_each(|_| model.add_node(None));
        let speed = |node| if node < 4 { 3.0 } else { 0.6 };
        let observations: Vec<_> =
            (0..24).map(|node| (NodeId(node), Observation::of_speed(speed(node)))).collect();
        (0..intervals).for_each(|_| model.observe(&observations));
        (0..24).map(|node| model.ranked(NodeId(node)).unwrap()).collect()
    }

    #[test]
    fn nobody_is_incapable_before_five_intervals_and_then_only_small_nodes_are() {
        assert!(four_big_twenty_small(false, 4).iter().all(|node| !node.incapable));
        let later = four_big_twenty_small(false, 10);
        // p_on = 1/38 and p_off = 1/182, so α = 24 × 182/220 = 19.85.
        assert!(later.iter().enumerate().all(|(place, node)| node.incapable == (place >= 4)));
    }

    #[test]
    fn ranks_separate_the_classes_with_or_without_tuning() {
        for tunes in [false, true] {
            let ranks: Vec<_> = four_big_twenty_small(tunes, 10).iter().map(|node| node.rank).collect();
            assert_eq!(ranks, [[22.0; 4].as_slice(), &[13.0; 20]].concat());
        }
    }
}
