//! Measures the pace of a job's stages, with its running units counted. All times are the job's seconds.

mod estimate;
#[cfg(test)]
mod tests;

use marla_common::NodeId;
use marla_common::events::LogEvent;
use marla_common::stage::Foreseen;

use crate::Throughput;
use crate::running_units::{Bunch, RunningUnits};
pub use estimate::Progress;

/// The units of a stage that this master has seen finish.
#[derive(Clone, Copy, Default)]
struct Measured {
    units: u64,
    bytes: f64,
    /// The size of their pieces.
    made: f64,
    slot_seconds: f64,
}

#[derive(Clone, Default)]
struct Node {
    running: RunningUnits,
    /// When it last finished a unit.
    finished: f64,
}

#[derive(Clone, Default)]
pub struct Forecast {
    outline: Vec<Foreseen>,
    stages: Vec<Measured>,
    nodes: Vec<Node>,
    /// The sums over the nodes.
    slots: u64,
    running: u64,
    /// The slot-seconds that there were since the latest stage's first task, and those of them that had a unit. Some
    /// policies leave slots empty although units are waiting.
    offered: f64,
    used: f64,
    until: f64,
}

impl Forecast {
    /// Also adds finished work to `throughput`, at the time in which it was done.
    pub fn add(&mut self, now: f64, log_event: &LogEvent, throughput: &mut Throughput) -> Option<()> {
        // An abridged log has the start of an attempt only just before its end.
        let span = (now - self.until).max(0.0);
        self.until += span;
        if self.used > 0.0 || self.running > 0 {
            self.offered += self.slots as f64 * span;
            self.used += self.running as f64 * span;
        }
        match *log_event {
            LogEvent::Outlined { ref stages } => self.outline.clone_from(stages),
            LogEvent::Named { node, .. } if node.index() == self.nodes.len() => {
                self.nodes.push(Node::default())
            }
            LogEvent::Planned { stage, .. } if stage.index() <= self.stages.len() => {
                self.stages.truncate(stage.index());
                self.stages.push(Measured::default());
                (self.offered, self.used) = (0.0, 0.0);
            }
            LogEvent::Joined { node, cores, slots, .. } => {
                self.update(node, |it| it.running.slots = slots.unwrap_or(cores).into())?
            }
            LogEvent::SlotsChanged { node, slots } => {
                self.update(node, |it| it.running.slots = slots.into())?
            }
            LogEvent::Left { node, .. } => self.update(node, |it| it.running.slots = 0)?,
            LogEvent::Assigned { node, units, .. } => {
                self.update(node, |it| it.running.held = it.running.held.saturating_add(units))?
            }
            LogEvent::Finished { stage, node, units, bytes, made } => {
                let ended = self.update(node, |it| {
                    it.running.held = it.running.held.saturating_sub(units);
                    let (ended, start) = (it.running.take(units), std::mem::replace(&mut it.finished, now));
                    // An abridged log does not have the attempts.
                    if ended.is_empty() { vec![Bunch { start, units: 1 }] } else { ended }
                })?;
                // A slot may have run many short units since the last report. They all count for its bunch.
                let slots: u64 = ended.iter().map(|bunch| bunch.units).sum();
                let measured = self.stages.get_mut(stage.index())?;
                for Bunch { start, units: its_slots } in ended {
                    let share = its_slots as f64 / slots as f64;
                    throughput.add(start, now, units as f64 * share, bytes as f64 * share);
                    measured.slot_seconds += (now - start) * its_slots as f64;
                }
                measured.units = measured.units.saturating_add(units);
                (measured.bytes, measured.made) =
                    (measured.bytes + bytes as f64, measured.made + made as f64);
            }
            _ => {}
        }
        Some(())
    }

    /// `still_held` is at least the number of units that the node's other attempts have left.
    pub fn on_attempt_ended(&mut self, node: NodeId, still_held: u64) {
        self.update(node, |it| it.running.held = it.running.held.min(still_held));
    }

    fn update<T>(&mut self, node: NodeId, change: impl FnOnce(&mut Node) -> T) -> Option<T> {
        let node = self.nodes.get_mut(node.index())?;
        let (slots, running) = (node.running.slots, node.running.count());
        let result = change(node);
        node.running.settle(self.until);
        self.slots = self.slots - slots + node.running.slots;
        self.running = self.running - running + node.running.count();
        Some(result)
    }
}
