//! The simulator's parameters, `model.*` in a file.

use std::time::Duration;

use marla_common::Result;
use marla_common::cluster::Cluster;
use marla_common::text::size;

use super::keys::{self, Keys};
use crate::cluster_file::parse_rate;

/// The factors by which a real run may be faster or slower than a simulated one, nineteen times in twenty.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// Bytes of work a second, for one core at 1 GHz. `None` is the cluster file's.
    pub rate: Option<f64>,
    /// The time from giving out a task to the start of its first unit.
    pub task_cost: Duration,
    /// The time that a unit takes besides that for its bytes, at speed 1.
    pub unit_cost: Duration,
    /// The time from a stage's last result to the next stage, or to the commit.
    pub stage_cost: Duration,
    /// The time that a byte takes to reduce, over the time that one takes to map.
    pub reduce_effort: f64,
    /// What the job takes after its last simulated stage, to assemble the output and flush it.
    pub closing: Duration,
    /// The standard deviation of an attempt's speed, as a share of the mean.
    pub spread: f64,
    /// Each unit's time is drawn evenly from this share below the mean to as much above it.
    pub unit_spread: f64,
    /// How long each node's allocation lasts, if it ends, and how long the next one is queued on average.
    pub allocation: Option<Duration>,
    pub queue_wait: Duration,
    /// Whether workers know their time limit, and whether an allocation is queued before the last one has ended.
    pub knows_limit: bool,
    pub queues_ahead: bool,
    /// The size of the map stage's output, as a multiple of its input.
    pub shuffle: f64,
    /// The bandwidths of the file server and of each rack's link, in bytes a second. They are infinite unless given.
    pub file_server: f64,
    pub rack_link: f64,
    /// Only a fit can tell.
    pub interval: Option<Interval>,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            rate: None,
            task_cost: Duration::from_millis(1),
            unit_cost: Duration::ZERO,
            stage_cost: Duration::from_millis(2),
            reduce_effort: 1.0,
            closing: Duration::ZERO,
            spread: 0.0,
            unit_spread: 0.0,
            allocation: None,
            queue_wait: Duration::ZERO,
            knows_limit: true,
            queues_ahead: true,
            shuffle: 0.0,
            file_server: f64::INFINITY,
            rack_link: f64::INFINITY,
            interval: None,
        }
    }
}

impl Model {
    /// This model with the values that the sweep file gives in place of its own.
    pub(super) fn overridden(self, keys: &mut Keys) -> Result<Self> {
        let rate = |value: &toml::Value| parse_rate(&keys::text(value)?);
        let switch = |value: &toml::Value| value.as_bool().ok_or("it takes true or false".to_owned());
        let length = |value: &toml::Value| {
            Some(keys::time(value)?)
                .filter(|time| time.as_secs() > 0)
                .ok_or("it must be at least 1s".to_owned())
        };
        let model = Self {
            rate: keys.take("model.rate", rate)?.or(self.rate),
            task_cost: keys.take("model.task-cost", keys::time)?.unwrap_or(self.task_cost),
            unit_cost: keys.take("model.unit-cost", keys::time)?.unwrap_or(self.unit_cost),
            stage_cost: keys.take("model.stage-cost", keys::time)?.unwrap_or(self.stage_cost),
            reduce_effort: keys
                .take("model.reduce-effort", keys::number(0.0..=1e6))?
                .unwrap_or(self.reduce_effort),
            closing: keys.take("model.closing", keys::time)?.unwrap_or(self.closing),
            spread: keys.take("model.spread", keys::number(0.0..=1.0))?.unwrap_or(self.spread),
            unit_spread: keys.take("model.unit-spread", keys::number(0.0..=1.0))?.unwrap_or(self.unit_spread),
            allocation: keys.take("model.allocation", length)?.or(self.allocation),
            queue_wait: keys.take("model.queue-wait", keys::time)?.unwrap_or(self.queue_wait),
            knows_limit: keys.take("model.knows-limit", switch)?.unwrap_or(self.knows_limit),
            queues_ahead: keys.take("model.queues-ahead", switch)?.unwrap_or(self.queues_ahead),
            shuffle: keys.take("model.shuffle", keys::number(0.0..=1000.0))?.unwrap_or(self.shuffle),
            file_server: keys.take("model.file-server", rate)?.unwrap_or(self.file_server),
            rack_link: keys.take("model.rack-link", rate)?.unwrap_or(self.rack_link),
            interval: self.interval,
        };
        keys.refuse_others("model.").map(|()| model)
    }

    /// The model's rate, if it has one, takes the place of the cluster file's.
    pub(super) fn set_rates(&self, cluster: &mut Cluster) {
        if let Some(rate) = self.rate {
            cluster.nodes.iter_mut().for_each(|node| node.pace.bytes_per_second = rate * node.clock);
        }
    }

    /// The parameters that a fit finds for a typical run.
    pub(super) fn describe(&self) -> String {
        let milliseconds = |time: Duration| format!("{:.2} ms", time.as_secs_f64() * 1e3);
        let work = match self.rate {
            Some(rate) => format!("rate {}/s", size(rate as u64)),
            None => format!("unit-cost {}", milliseconds(self.unit_cost)),
        };
        let (task, Self { spread, shuffle, .. }) = (milliseconds(self.task_cost), self);
        format!("{work}, task-cost {task}, spread {spread:.3}, shuffle {shuffle:.3}")
    }
}
