//! Our reading of Tarazu (Ahmad and others), as a baseline. It is not their code or their model.
//!
//! Nodes are fast or slow. Blocks lie evenly, and the slow nodes' surplus is bound anew to the fast ones, spread
//! over the whole map stage, as far as the shuffle leaves room on their links. Reducers go to the fast nodes first.

use marla_common::NodeId;
use marla_common::ranks::{MIDDLE_RANK, Ranked, weight};
use rand::seq::SliceRandom;

use super::network;
use super::placement::Blocks;
use super::scene::Scene;

fn is_fast(node: &Ranked) -> bool {
    node.rank > MIDDLE_RANK.into()
}

/// Gives every node the mean rank of its class.
pub fn two_classes(ranks: &[Ranked]) -> Vec<Ranked> {
    let means = [false, true].map(|fast| {
        let class = || ranks.iter().filter(|node| is_fast(node) == fast);
        class().map(|node| node.rank).sum::<f64>() / class().count() as f64
    });
    ranks.iter().map(|node| Ranked { rank: means[usize::from(is_fast(node))], incapable: false }).collect()
}

pub(super) fn rebind(blocks: &mut Blocks, ranks: &[Ranked], scene: &Scene) {
    let Scene { cluster, model, shape, .. } = scene;
    let total: f64 = ranks.iter().map(|node| weight(node.rank)).sum();
    let shares: Vec<_> = ranks.iter().map(|node| shape.units as f64 * weight(node.rank) / total).collect();
    let mut wanted = shares.clone();
    blocks.bound_to.iter().for_each(|node| wanted[node.index()] -= 1.0);

    // `room` is how many blocks each rack's link can carry beside the shuffle. If the shuffle alone fills a link, no
    // block is sent over it.
    let (racks, count) = network::racks(cluster);
    let map_seconds = cluster.ideal_seconds(shape.bytes as f64);
    let mut room = vec![model.rack_link * map_seconds / shape.unit_bytes as f64; count];
    racks
        .iter()
        .zip(&shares)
        .for_each(|(&rack, share)| room[rack] -= share * (model.shuffle + shape.other_traffic));

    let fast: Vec<_> = (0..ranks.len()).filter(|&node| is_fast(&ranks[node])).collect();
    let mut units: Vec<_> = (0..shape.units).collect();
    units.shuffle(&mut crate::random(scene.seed, "tarazu"));
    // Blocks of which a fast node has a copy are moved first, since they cost the network nothing.
    for is_remote in [false, true] {
        for &unit in &units {
            let from = blocks.bound_to[unit as usize].index();
            let can_take = |&&node: &&usize| {
                let is_reachable = if is_remote {
                    room[racks[node]] >= 1.0
                } else {
                    blocks.is_at(unit, NodeId(node as u32))
                };
                wanted[node] >= 1.0 && is_reachable
            };
            let taker = fast.iter().filter(can_take).max_by(|&&a, &&b| wanted[a].total_cmp(&wanted[b]));
            if let Some(&to) = taker.filter(|_| !is_fast(&ranks[from]) && wanted[from] <= -1.0) {
                blocks.bound_to[unit as usize] = NodeId(to as u32);
                wanted[from] += 1.0;
                wanted[to] -= 1.0;
                room[racks[to]] -= f64::from(u8::from(is_remote));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use marla_common::cluster::{Cluster, EmulatedNode, Pace};

    use super::*;
    use crate::experiment::model::Model;
    use crate::experiment::workload::Shape;

    /// Of 100 blocks of a byte, half lie on a node that does four bytes a second, and half on one that does one.
    fn bound_to_the_fast_node(rack_link: f64, shuffle: f64) -> usize {
        let node = |cores: u32| {
            let pace = Pace { bytes_per_second: 1.0, speeds: vec![(Duration::ZERO, 1.0)] };
            EmulatedNode { name: String::new(), rack: cores.to_string(), cores, clock: 1.0, pace }
        };
        let scene = Scene {
            cluster: &Cluster { nodes: vec![node(4), node(1)] },
            options: Default::default(),
            model: Model { rack_link, shuffle, ..Model::default() },
            shape: Shape { units: 100, bytes: 100, unit_bytes: 1, ..Shape::default() },
            blocks: None,
            ranks: None,
            seed: 1,
        };
        let bound_to: Vec<_> = (0..100).map(|unit| NodeId(unit % 2)).collect();
        let mut blocks = Blocks { holders: bound_to.iter().map(|&node| vec![node]).collect(), bound_to };
        rebind(&mut blocks, &[20.0, 12.0].map(|rank| Ranked { rank, incapable: false }), &scene);
        blocks.bound_to.iter().filter(|&&node| node == NodeId(0)).count()
    }

    #[test]
    fn a_fast_node_gets_its_share_as_far_as_the_shuffle_leaves_room_on_its_link() {
        // The map stage takes 20 s, in which the fast node's share is 80 blocks.
        assert_eq!(bound_to_the_fast_node(f64::INFINITY, 1.0), 80);
        assert_eq!(bound_to_the_fast_node(1.0, 0.0), 70);
        assert_eq!(bound_to_the_fast_node(1.0, 0.125), 60);
        assert_eq!(bound_to_the_fast_node(1.0, 1.0), 50);
    }
}
