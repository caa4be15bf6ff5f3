//! Emulated clusters: named local workers that do the real work at a set pace.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub nodes: Vec<EmulatedNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EmulatedNode {
    pub name: String,
    pub rack: String,
    pub cores: u32,
    /// In GHz.
    pub clock: f64,
    pub pace: Pace,
}

impl EmulatedNode {
    pub fn capacity(&self) -> f64 {
        f64::from(self.cores) * self.clock
    }

    /// The pace of each of `threads` threads. If there are more threads than cores, they share the cores.
    pub fn pace_with(&self, threads: u32) -> Pace {
        let (mut pace, share) = (self.pace.clone(), (f64::from(self.cores) / f64::from(threads)).min(1.0));
        pace.speeds.iter_mut().for_each(|(_, speed)| *speed *= share);
        pace
    }
}

impl Cluster {
    pub fn node(&self, name: &str) -> Option<&EmulatedNode> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// The seconds that `bytes` of work take if every core works all the time.
    pub fn ideal_seconds(&self, bytes: f64) -> f64 {
        let mut changes: Vec<(f64, f64)> = Vec::new();
        for EmulatedNode { cores, pace, .. } in &self.nodes {
            let mut before = 0.0;
            for &(at, speed) in &pace.speeds {
                let rise = speed - std::mem::replace(&mut before, speed);
                changes.push((at.as_secs_f64(), rise * f64::from(*cores) * pace.bytes_per_second));
            }
        }
        changes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut now, mut left, mut rate) = (0.0, bytes, 0.0);
        for (at, rise) in changes {
            if rate * (at - now) > left {
                break;
            }
            (now, left, rate) = (at, left - rate * (at - now), rate + rise);
        }
        now + left / rate
    }
}

/// How fast one core of an emulated node works.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// The bytes of work that the core does in a second, at speed 1.
    pub bytes_per_second: f64,
    /// Each change of speed with its time, in order. Times count from the job's first task, and the first is zero.
    pub speeds: Vec<(Duration, f64)>,
}

impl Pace {
    fn change_in_force(&self, moment: Duration) -> usize {
        self.speeds.partition_point(|&(at, _)| at <= moment).saturating_sub(1)
    }

    pub fn speed_at(&self, moment: Duration) -> f64 {
        self.speeds.get(self.change_in_force(moment)).map_or(1.0, |&(_, speed)| speed)
    }

    /// When work that would take `nominal` at speed 1 ends, if it starts at `start`.
    pub fn finish(&self, start: Duration, nominal: Duration) -> Duration {
        let (mut now, mut left) = (start.as_secs_f64(), nominal.as_secs_f64());
        for (place, &(_, speed)) in self.speeds.iter().enumerate().skip(self.change_in_force(start)) {
            let until = self.speeds.get(place + 1).map_or(f64::INFINITY, |(next, _)| next.as_secs_f64());
            let span = (until - now).clamp(0.0, left / speed);
            now += span;
            left = (left - span * speed).max(0.0);
            if now < until {
                break;
            }
        }
        Duration::from_secs_f64(now.min(1e9))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_across_a_change_of_speed_takes_its_share_of_each() {
        let seconds = Duration::from_secs;
        let pace = Pace { bytes_per_second: 1.0, speeds: vec![(seconds(0), 2.0), (seconds(10), 0.5)] };
        assert_eq!(pace.finish(seconds(0), seconds(4)), seconds(2));
        assert_eq!(pace.finish(seconds(9), seconds(4)), seconds(14));
        assert_eq!(pace.finish(seconds(20), seconds(4)), seconds(28));
    }

    #[test]
    fn the_ideal_time_follows_each_nodes_changes() {
        let node = |cores, speeds| {
            let pace = Pace { bytes_per_second: 10.0, speeds };
            EmulatedNode { name: String::new(), rack: String::new(), cores, clock: 1.0, pace }
        };
        let slowing = vec![(Duration::ZERO, 1.0), (Duration::from_secs(2), 0.5)];
        let cluster = Cluster { nodes: vec![node(4, slowing), node(1, vec![(Duration::ZERO, 1.0)])] };
        assert_eq!([50.0, 160.0].map(|bytes| cluster.ideal_seconds(bytes)), [1.0, 4.0]);
    }
}
