//! The file server, and each rack's link to it. Both serve one unit's bytes at a time, in order of arrival.

use std::collections::HashMap;
use std::time::Duration;

use marla_common::NodeId;
use marla_common::cluster::Cluster;

use crate::experiment::model::Model;

/// A reducer reads its partition, and is taken to write as much.
pub const REDUCE_TRAFFIC: f64 = 2.0;

#[derive(Clone)]
struct Channel {
    bytes_per_second: f64,
    free_at: Duration,
}

impl Channel {
    fn carry(&mut self, start: Duration, bytes: f64) -> Duration {
        if self.bytes_per_second.is_infinite() {
            return start;
        }
        self.free_at = self.free_at.max(start) + bounded_duration(bytes / self.bytes_per_second);
        self.free_at
    }
}

pub struct Network {
    file_server: Channel,
    links: Vec<Channel>,
    racks: Vec<usize>,
}

/// The number of each node's rack, and how many racks there are.
pub fn racks(cluster: &Cluster) -> (Vec<usize>, usize) {
    let mut numbers = HashMap::new();
    let racks = cluster.nodes.iter().map(|node| {
        let next = numbers.len();
        *numbers.entry(&node.rack).or_insert(next)
    });
    (racks.collect(), numbers.len())
}

impl Network {
    pub fn new(cluster: &Cluster, model: &Model) -> Self {
        let (racks, count) = racks(cluster);
        let channel = |bytes_per_second| Channel { bytes_per_second, free_at: Duration::ZERO };
        Self { file_server: channel(model.file_server), links: vec![channel(model.rack_link); count], racks }
    }

    /// Returns the time at which `bytes` have passed between the node and the file server.
    pub fn transfer(&mut self, node: NodeId, start: Duration, bytes: f64) -> Duration {
        if bytes == 0.0 {
            return start;
        }
        self.file_server.carry(start, bytes).max(self.links[self.racks[node.index()]].carry(start, bytes))
    }
}

/// Caps the time, so that sums of such times cannot overflow.
pub fn bounded_duration(seconds: f64) -> Duration {
    Duration::from_nanos((seconds.min(1e9) * 1e9) as u64)
}
