//! Accounts for every second of every core under one master, for the diagnosis. The cost of adding an event does not
//! grow with the job.
//!
//! The event log says when a core was absent or had no unit to run. The workers' clocks say what it did while it had
//! one.

use std::collections::BTreeMap;

use marla_common::causes::Departure;
use marla_common::core_time::CoreTime;
use marla_common::events::{LogEvent, Origin, Outcome, UnitTimes};
use marla_common::occupancy::{BySetback, Occupancy, Setback, StageOccupancy};
use marla_common::{NodeId, StageIndex};

use super::seats::Seats;

/// What the job as a whole was doing.
#[derive(Clone, Copy)]
pub enum Phase {
    /// Planning a stage, or committing.
    Planning,
    /// The first stage is planned, and waits for its workers.
    Gathering,
    Running(StageIndex),
    /// Nodes are held back until an outage is over.
    Outage,
}

#[derive(Clone, Default)]
pub struct NodeAccount {
    /// The slots that its worker offers.
    offered: u64,
    /// Those that it has given up, and that have yet to finish their units.
    draining: u64,
    is_blacklisted: bool,
    pub is_local: bool,
    /// The slots that it joined with, and the cores that its machine really has, if those are known.
    pub threads: u64,
    pub processors: Option<u32>,
    /// The sum of its own clocks.
    pub timed: CoreTime,
    /// How often each setback has happened. For wrong results this counts units.
    pub setbacks: BySetback<u64>,
    latest_setback: Option<Setback>,
    /// The unfinished units of its attempts.
    held: u64,
    /// The second up to which `untimed` and `unfinished` are counted.
    updated: f64,
    /// The core-seconds in which it had a unit to run, since its worker last reported its clocks.
    untimed: f64,
    /// The same, since it last finished a unit. This is the time that is lost if its attempt fails.
    unfinished: f64,
    /// What was unfinished of the attempts that were cancelled since it last got one.
    pub cut_short: f64,
}

impl NodeAccount {
    /// The slots that the job can use.
    fn slots(&self) -> u64 {
        if self.is_blacklisted { 0 } else { self.offered + self.draining }
    }

    fn occupied(&self) -> u64 {
        self.held.min(self.slots())
    }
}

#[derive(Clone, Default)]
pub struct StageAccount {
    pub units: BTreeMap<NodeId, UnitTimes>,
    /// How many of each node's units were proved wrong.
    pub wrong: BTreeMap<NodeId, u64>,
}

/// Where the cores' time has gone so far. Times are core-seconds, unless they say otherwise.
#[derive(Clone, Default)]
pub struct Ledger {
    /// The second up to which everything is accounted for.
    pub until: f64,
    pub is_pooled: bool,
    /// Whether the user has said how many tasks to make.
    pub has_task_count: bool,
    /// Whether a caller has added units to a stage that was running.
    pub is_fed: bool,
    /// Set when the events come from a stored log, in which `Abridged` means that attempts are missing from there on.
    pub is_replay: bool,
    lacks_attempts: bool,
    pub seats: Seats,
    occupied: u64,
    /// The second until which the first task waited for workers.
    pub gathered_at: f64,
    /// The seconds in which there was work to give out, and no slot at all.
    pub without_slots: f64,
    latest_setback: Option<(NodeId, Setback)>,
    pub occupancy: Occupancy,
    /// The sum of the workers' clocks. Flushing time is multiplied by the number of cores that it may have held up.
    pub timed: CoreTime,
    pub stages: Vec<StageAccount>,
    pub nodes: Vec<NodeAccount>,
}

impl Ledger {
    /// Accounts for the time since the last call, during which the job was in `phase`.
    pub fn advance(&mut self, now: f64, phase: Phase) {
        let span = (now - self.until).max(0.0);
        self.until += span;
        self.seats.advance(self.until);
        let (connected, sums) = (self.seats.taken, &mut self.occupancy);
        if connected == 0 && !matches!(phase, Phase::Planning) {
            self.without_slots += span;
        }
        // Without the attempts all cores count as occupied, until the log's next sums correct that.
        let occupied = if self.lacks_attempts { connected } else { self.occupied };
        sums.assigned += occupied as f64 * span;
        let unoccupied = (connected - occupied) as f64 * span;
        match phase {
            Phase::Planning => sums.planning += unoccupied,
            Phase::Outage => sums.held_back += unoccupied,
            Phase::Gathering => {
                (sums.gathering, self.gathered_at) = (sums.gathering + unoccupied, self.until)
            }
            Phase::Running(stage) => {
                sums.stages.get_mut(stage.index()).map_or((), |stage| stage.idle += unoccupied)
            }
        }
    }

    pub fn add(&mut self, log_event: &LogEvent) -> Option<()> {
        match *log_event {
            LogEvent::Started { is_pooled, has_task_count, .. } => {
                (self.is_pooled, self.has_task_count) = (is_pooled, has_task_count)
            }
            LogEvent::Named { node, .. } if node.index() == self.nodes.len() => {
                self.nodes.push(NodeAccount::default());
            }
            LogEvent::Planned { stage, .. } if stage.index() == self.stages.len() => {
                self.stages.push(StageAccount::default());
                self.occupancy.stages.push(StageOccupancy::default());
            }
            LogEvent::Grown { .. } => self.is_fed = true,
            LogEvent::Joined { node: id, cores, slots, local, processors, is_successor, .. } => {
                let offered = slots.unwrap_or(cores).into();
                let node = self.nodes.get_mut(id.index())?;
                (node.is_local, node.threads, node.processors) = (local, offered, processors);
                let (before, is_blacklisted) = (node.slots(), node.is_blacklisted);
                self.update(id, |node| {
                    (node.offered, node.draining, node.is_blacklisted) = (offered, 0, false)
                })?;
                self.seats.leave(id, before, 0, None);
                self.seats.take(id, 0, offered, is_successor);
                // A node that comes with its strikes is missed from the start.
                self.set_blacklisted(id, is_blacklisted)?;
            }
            LogEvent::SlotsChanged { node, slots } => self.change_slots(node, None, |node| {
                (node.offered, node.draining) = (slots.into(), node.occupied().saturating_sub(slots.into()))
            })?,
            LogEvent::Left { node, lost, reason, .. } => {
                let setback = match reason {
                    _ if lost => Some(Setback::Lost),
                    // A pool dismisses the workers that it has no slots for.
                    _ if self.is_pooled => None,
                    Some(Departure::AskedToStop | Departure::TimeLimit | Departure::OutOfTime) => {
                        Some(Setback::Left)
                    }
                    _ => None,
                };
                self.change_slots(node, setback, |node| {
                    (node.offered, node.draining, node.untimed) = (0, 0, 0.0)
                })?;
                self.note_setback(node, setback?, 1)?;
            }
            LogEvent::Struck { node, blacklisted, .. } => self.set_blacklisted(node, blacklisted)?,
            LogEvent::Returned { node } => self.set_blacklisted(node, false)?,
            LogEvent::WrongResults { stage, node, units, .. } => {
                self.note_setback(node, Setback::Wrong, units)?;
                *self.stages.get_mut(stage.index())?.wrong.entry(node).or_default() += units;
            }
            LogEvent::Assigned { stage, node, units, origin, .. } => {
                self.update(node, |node| {
                    (node.held, node.cut_short) = (node.held.saturating_add(units), 0.0)
                })?;
                let stage = self.occupancy.stages.get_mut(stage.index())?;
                stage.tasks += u64::from(origin == Origin::First);
                stage.retries_for = self.latest_setback.filter(|_| origin == Origin::Retry);
            }
            LogEvent::Finished { stage, node, units, .. } => {
                self.change_slots(node, None, |node| {
                    (node.held, node.unfinished) = (node.held.saturating_sub(units), 0.0);
                    node.draining = node.draining.saturating_sub(units);
                })?;
                self.occupancy.stages.get_mut(stage.index())?.last_finisher = node;
            }
            LogEvent::Timed { node, cores, stage, units } => {
                let slots = self.update(node, |node| {
                    (node.untimed, node.timed) = (0.0, node.timed.plus(cores));
                    node.slots()
                })?;
                let flushing = cores.flushing * slots.max(1) as f64;
                self.timed = self.timed.plus(CoreTime { flushing, ..cores });
                self.stages.get_mut(stage.index())?.units.entry(node).or_default().add(units);
            }
            LogEvent::Abridged => self.lacks_attempts = self.is_replay,
            LogEvent::Occupied(ref sums) if sums.stages.len() == self.stages.len() => {
                self.occupancy = (**sums).clone()
            }
            _ => {}
        }
        Some(())
    }

    /// `still_held` is at least the number of units that the node's other attempts have left.
    pub fn on_attempt_ended(&mut self, id: NodeId, outcome: Outcome, still_held: u64) -> Option<()> {
        let is_known = !self.lacks_attempts;
        self.change_slots(id, None, |node| {
            (node.held, node.draining) = (node.held.min(still_held), node.draining.min(still_held))
        })?;
        let unfinished = self.update(id, |node| {
            let unfinished = std::mem::take(&mut node.unfinished) * f64::from(is_known);
            node.cut_short += if outcome == Outcome::Cancelled { unfinished } else { 0.0 };
            unfinished
        })?;
        // A loss is counted when the worker leaves, however many attempts it held.
        let (setback, times) = match outcome {
            Outcome::Failed => (Setback::Failed, 1),
            Outcome::Lost => (Setback::Lost, 0),
            _ => return None,
        };
        let spoiled = &mut self.occupancy.spoiled;
        spoiled.resize(spoiled.len().max(id.index() + 1), BySetback::default());
        spoiled[id.index()][setback as usize] += unfinished;
        self.note_setback(id, setback, times)
    }

    fn note_setback(&mut self, id: NodeId, setback: Setback, times: u64) -> Option<()> {
        let node = self.nodes.get_mut(id.index())?;
        node.setbacks[setback as usize] = node.setbacks[setback as usize].saturating_add(times);
        (node.latest_setback, self.latest_setback) = (Some(setback), Some((id, setback)));
        Some(())
    }

    fn set_blacklisted(&mut self, id: NodeId, is_blacklisted: bool) -> Option<()> {
        let setback = self.nodes.get(id.index())?.latest_setback.filter(|it| *it != Setback::Left);
        self.change_slots(id, setback.or(Some(Setback::Failed)), |node| node.is_blacklisted = is_blacklisted)
    }

    /// If the node has fewer slots after the change, their absence is put down to `setback`.
    fn change_slots(
        &mut self,
        id: NodeId,
        setback: Option<Setback>,
        change: impl FnOnce(&mut NodeAccount),
    ) -> Option<()> {
        let (before, after) = self.update(id, |node| {
            let before = node.slots();
            change(node);
            (before, node.slots())
        })?;
        match after < before {
            true => self.seats.leave(id, before, after, setback),
            false => self.seats.take(id, before, after, false),
        }
        Some(())
    }

    fn update<T>(&mut self, node: NodeId, change: impl FnOnce(&mut NodeAccount) -> T) -> Option<T> {
        let node = self.nodes.get_mut(node.index())?;
        let occupied = node.occupied();
        let busy = occupied as f64 * (self.until - std::mem::replace(&mut node.updated, self.until));
        node.untimed += busy;
        node.unfinished += busy;
        let result = change(node);
        self.occupied = self.occupied - occupied + node.occupied();
        Some(result)
    }

    /// The part of the assigned time that the workers' clocks have yet to account for.
    pub fn untimed(&self) -> f64 {
        self.nodes
            .iter()
            .map(|node| node.untimed + node.occupied() as f64 * (self.until - node.updated))
            .sum()
    }

    /// The time of the cores that were absent, or that waited for absent ones before the first task.
    pub fn waiting(&self) -> f64 {
        self.seats.late + self.seats.empty_time + self.occupancy.gathering
    }

    pub fn tail(&self) -> f64 {
        self.occupancy.stages.iter().map(|stage| stage.idle).sum()
    }

    /// The time of all cores, present or not.
    pub fn all(&self) -> f64 {
        let Occupancy { assigned, planning, held_back, .. } = self.occupancy;
        self.waiting() + self.tail() + assigned + planning + held_back
    }
}
