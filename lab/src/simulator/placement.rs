//! Which nodes hold each unit's block, by the rules of `marla place`.

use std::collections::BTreeMap;

use marla_common::cluster::{Cluster, EmulatedNode};
use marla_common::ranks::{PlannedNode, Ranked};
use marla_common::{NodeId, Unit, UnitSet};
use marla_scheduler::actcap::ring::Ring;
use rand::Rng;

pub struct Blocks {
    /// The nodes that hold each unit's block, starting with that of its first copy.
    pub holders: Vec<Vec<NodeId>>,
    /// The node that each unit is offered to first.
    pub bound_to: Vec<NodeId>,
}

pub type UnitsOfNodes = Vec<(NodeId, UnitSet)>;

fn by_node(pairs: impl Iterator<Item = (Unit, NodeId)>) -> UnitsOfNodes {
    let mut by_node: BTreeMap<NodeId, UnitSet> = BTreeMap::new();
    pairs.for_each(|(unit, node)| by_node.entry(node).or_default().insert(unit));
    by_node.into_iter().collect()
}

impl Blocks {
    /// Places the blocks in proportion to the ranks, or evenly if there are none.
    pub fn place(
        cluster: &Cluster,
        ranks: Option<&[Ranked]>,
        units: u64,
        replicas: usize,
        seed: u64,
    ) -> Self {
        let planned = |(place, node): (usize, &EmulatedNode)| {
            let ranked = ranks.map(|ranks| ranks[place]).unwrap_or_default();
            PlannedNode { name: node.name.clone(), rack: node.rack.clone(), ranked }
        };
        let nodes: Vec<_> = cluster.nodes.iter().enumerate().map(planned).collect();
        let (ring, mut random) = (Ring::new(&nodes, false), crate::random(seed, "placement"));
        let mut block = |_| -> Vec<_> {
            let chosen = ring.place(None, (0..replicas).map(|_| random.random()));
            chosen.into_iter().map(|node| NodeId(node as u32)).collect()
        };
        let holders: Vec<_> = (0..units).map(&mut block).collect();
        Self { bound_to: holders.iter().map(|holders| holders[0]).collect(), holders }
    }

    pub fn is_at(&self, unit: Unit, node: NodeId) -> bool {
        self.holders[unit as usize].contains(&node)
    }

    pub fn homes(&self) -> UnitsOfNodes {
        by_node((0..).zip(self.bound_to.iter().copied()))
    }

    pub fn replicas(&self) -> UnitsOfNodes {
        let copies =
            (0..).zip(&self.holders).flat_map(|(unit, nodes)| nodes.iter().map(move |&node| (unit, node)));
        by_node(copies.filter(|&(unit, node)| self.bound_to[unit as usize] != node))
    }
}
