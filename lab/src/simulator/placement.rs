//! Which nodes hold each unit's block, by the rules of `marla place`.

use std::collections::BTreeMap;

use marla_common::cluster::Cluster;
use marla_common::ranks::{Ranked, weight};
use marla_common::{NodeId, Unit, UnitSet};
use rand::seq::IndexedRandom;

/// Incapable nodes are left without data up to this share of the weight.
const MOST_WEIGHT_LEFT_OUT: f64 = 0.05;

pub struct Blocks {
    /// For each unit, the first copy first.
    pub holders: Vec<Vec<NodeId>>,
    /// The node that each unit is offered to first.
    pub bound_to: Vec<NodeId>,
}

pub type Lanes = Vec<(NodeId, UnitSet)>;

fn weights(ranks: &[Ranked]) -> Vec<f64> {
    let mut weights: Vec<_> = ranks.iter().map(|ranked| weight(ranked.rank)).collect();
    let mut allowance = MOST_WEIGHT_LEFT_OUT * weights.iter().sum::<f64>();
    let mut incapable: Vec<_> = (0..ranks.len()).filter(|&node| ranks[node].incapable).collect();
    incapable.sort_by(|&a, &b| weights[a].total_cmp(&weights[b]));
    for node in incapable {
        allowance -= weights[node];
        if allowance >= 0.0 {
            weights[node] = 0.0;
        }
    }
    weights
}

fn lanes(pairs: impl Iterator<Item = (Unit, NodeId)>) -> Lanes {
    let mut lanes: BTreeMap<NodeId, UnitSet> = BTreeMap::new();
    pairs.for_each(|(unit, node)| lanes.entry(node).or_default().insert(unit));
    lanes.into_iter().collect()
}

impl Blocks {
    /// Without ranks, evenly.
    pub fn place(
        cluster: &Cluster,
        ranks: Option<&[Ranked]>,
        units: u64,
        replicas: usize,
        seed: u64,
    ) -> Self {
        let weights = ranks.map_or_else(|| vec![1.0; cluster.nodes.len()], weights);
        let nodes: Vec<_> = (0..weights.len() as u32).map(NodeId).collect();
        let rack = |node: NodeId| &cluster.nodes[node.index()].rack;
        let mut random = crate::random(seed, "placement");
        let mut block = |_| {
            let mut chosen: Vec<NodeId> = Vec::new();
            for _ in 0..replicas {
                let previous_rack = chosen.last().filter(|_| chosen.len() < 3).map(|&node| rack(node));
                let mut pick = |avoided: Option<&String>| {
                    let is_barred = |node: NodeId| chosen.contains(&node) || Some(rack(node)) == avoided;
                    let arc = |&node: &NodeId| if is_barred(node) { 0.0 } else { weights[node.index()] };
                    nodes.choose_weighted(&mut random, arc).ok().copied()
                };
                let next = pick(previous_rack).or_else(|| pick(None));
                chosen.extend(next);
            }
            chosen
        };
        let holders: Vec<_> = (0..units).map(&mut block).collect();
        Self { bound_to: holders.iter().map(|holders| holders[0]).collect(), holders }
    }

    pub fn is_at(&self, unit: Unit, node: NodeId) -> bool {
        self.holders[unit as usize].contains(&node)
    }

    pub fn homes(&self) -> Lanes {
        lanes((0..).zip(self.bound_to.iter().copied()))
    }

    pub fn replicas(&self) -> Lanes {
        let copies =
            (0..).zip(&self.holders).flat_map(|(unit, nodes)| nodes.iter().map(move |&node| (unit, node)));
        lanes(copies.filter(|&(unit, node)| self.bound_to[unit as usize] != node))
    }
}
