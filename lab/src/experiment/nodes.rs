//! A setting's cluster: its file, other counts of its nodes, and outside load.

use std::time::Duration;

use marla_common::cluster::{Cluster, Pace};
use marla_common::{Error, Result};
use rand::seq::index::sample;

use super::keys::{self, Keys};
use crate::cluster_file::{ClusterFile, NodeGroup};

pub const MOST_SIMULATED_NODES: usize = 1_000_000;
/// After this many periods the load stays where it is.
const PERIODS: u32 = 256;

/// Someone else's work, which slows down a randomly chosen share of the nodes.
#[derive(Clone, Copy)]
pub struct OutsideLoad {
    share: f64,
    speed: f64,
    /// How often it moves to other nodes.
    period: Option<Duration>,
}

/// The cluster file's groups, with the counts that the setting gives. Returns `None` if those exceed `total-nodes`.
pub(super) fn counted_groups(keys: &mut Keys, file: &ClusterFile) -> Result<Option<Vec<NodeGroup>>> {
    let count = || keys::count(0..=MOST_SIMULATED_NODES as u64);
    let mut groups = file.groups.clone();
    let mut names: Vec<_> = groups.iter().map(|group| group.node.name.clone()).collect();
    names.sort();
    names.dedup();
    let mut rest = None;
    for name in names {
        let read = |value: &toml::Value| match value.as_str() {
            Some("rest") if rest.is_some() => Err("only one class can be the rest".to_owned()),
            Some("rest") => Ok(None),
            _ => count()(value).map(Some),
        };
        if let Some(count) = keys.take(&format!("nodes.{name}"), read)? {
            spread(&mut groups, &name, count.unwrap_or(0));
            rest = rest.or(count.is_none().then_some(name));
        }
    }
    keys.refuse_others("nodes.")?;
    let counted: u64 = groups.iter().map(|group| group.count.unwrap_or(1)).sum();
    match (keys.take("total-nodes", count())?, rest) {
        (Some(total), _) if counted > total => return Ok(None),
        (Some(total), Some(name)) => spread(&mut groups, &name, total - counted),
        (None, Some(name)) => {
            return Err(keys.mistake(&format!("nodes.{name}"), "the rest needs total-nodes"));
        }
        (Some(_), None) => return Err(keys.mistake("total-nodes", "it needs nodes.NAME = \"rest\"")),
        (None, None) => {}
    }
    Ok(Some(groups))
}

/// Shares `count` nodes evenly among the groups of that name. Those groups are the racks of one class.
fn spread(groups: &mut [NodeGroup], name: &str, count: u64) {
    let racks = groups.iter().filter(|group| group.node.name == name).count() as u64;
    for (place, group) in (0..).zip(groups.iter_mut().filter(|group| group.node.name == name)) {
        group.count = Some(count / racks + u64::from(place < count % racks));
    }
}

impl OutsideLoad {
    pub(super) fn take(keys: &mut Keys) -> Result<Option<Self>> {
        let share = keys.take("load.share", keys::number(0.0..=1.0))?;
        let speed = keys.take("load.speed", keys::number(0.001..=1.0))?.unwrap_or(0.5);
        let period = keys.take("load.period", keys::time)?.filter(|period| !period.is_zero());
        keys.refuse_others("load.")?;
        match (share, ["load.speed", "load.period"].iter().find(|key| keys.all.contains_key(**key))) {
            (None, Some(key)) => Err(keys.blame(key, Error::invalid(format!("{key} needs load.share")))),
            _ => Ok(share.map(|share| Self { share, speed, period })),
        }
    }

    pub fn put_on(&self, cluster: &mut Cluster, seed: u64) {
        let (mut random, nodes) = (crate::random(seed, "load"), cluster.nodes.len());
        let mut factors = vec![Vec::new(); nodes];
        for period in 0..self.period.map_or(1, |_| PERIODS) {
            let mut now = vec![1.0; nodes];
            let loaded = sample(&mut random, nodes, (self.share * nodes as f64).round() as usize);
            loaded.iter().for_each(|node| now[node] = self.speed);
            let at = self.period.unwrap_or_default() * period;
            factors.iter_mut().zip(now).for_each(|(factors, factor)| factors.push((at, factor)));
        }
        for (node, speeds) in cluster.nodes.iter_mut().zip(factors) {
            let load = Pace { bytes_per_second: 1.0, speeds };
            let mut moments: Vec<_> =
                load.speeds.iter().chain(&node.pace.speeds).map(|&(at, _)| at).collect();
            moments.sort();
            let both = |at| (at, node.pace.speed_at(at) * load.speed_at(at));
            node.pace.speeds = moments.into_iter().map(both).collect();
            node.pace.speeds.dedup_by_key(|&mut (_, speed)| speed);
        }
    }
}
