//! The time that a job still needs, from what `Forecast` has measured.

use marla_common::StageIndex;
use marla_common::events::JobStatus;
use marla_common::stage::Foreseen;

use super::Forecast;
use crate::running_units::{Bunch, RunningUnits};
use crate::{Report, StageReport};

/// The bytes a second that one slot is expected to handle in a stage that only moves them, until it has been measured.
const MOVING_RATE: f64 = 200e6;
/// A unit that should have ended is expected to need this share of the time by which it is late.
const OVERRUN: f64 = 0.5;
/// No running unit counts as further than this.
const NEARLY_DONE: f64 = 0.95;

/// What a line of progress says.
pub struct Progress {
    /// The stage that is running, or last ran.
    pub stage: StageReport,
    pub seconds: f64,
    /// For the whole job.
    pub seconds_left: Option<f64>,
    pub workers: u64,
}

impl Progress {
    pub fn of(report: &Report) -> Option<Self> {
        let running = report.stages.iter().find(|stage| stage.running_units > 0);
        let stage = running.or_else(|| report.stages.iter().rfind(|stage| stage.start.is_some()))?;
        Some(Self::at(report, stage.clone(), report.seconds, report.seconds_left))
    }

    fn at(report: &Report, stage: StageReport, seconds: f64, seconds_left: Option<f64>) -> Self {
        let workers = report.nodes.iter().filter(|node| node.connected).count() as u64;
        Self { stage, seconds, seconds_left, workers }
    }
}

impl Forecast {
    /// The place of a stage in the outline. A job that iterates runs past its outline, and repeats the names in it.
    fn place_in_outline(&self, report: &Report, index: usize) -> Option<usize> {
        let is_it = |foreseen: &Foreseen| foreseen.name == report.stages[index].name;
        self.outline
            .get(index)
            .is_some_and(is_it)
            .then_some(index)
            .or_else(|| self.outline.iter().rposition(is_it))
    }

    fn computes(&self, report: &Report, index: usize) -> bool {
        self.place_in_outline(report, index).is_none_or(|place| self.outline[place].computes)
    }

    /// The stages that are expected after those that have been planned.
    fn coming(&self, report: &Report) -> &[Foreseen] {
        let last = report.stages.len().checked_sub(1).and_then(|last| self.place_in_outline(report, last));
        last.map_or(&[], |place| &self.outline[place + 1..])
    }

    /// The slot-seconds for these bytes in a stage that has not been measured. One that computes is expected to have the
    /// pace of the latest that did.
    fn guess(&self, report: &Report, computes: bool, bytes: f64) -> Option<f64> {
        let mut measured = self.stages.iter().enumerate().rev().filter(|(_, it)| it.units > 0);
        if !computes {
            return measured.next().map(|_| bytes / MOVING_RATE);
        }
        let (_, latest) = measured.find(|&(index, it)| it.bytes > 0.0 && self.computes(report, index))?;
        Some(bytes * latest.slot_seconds / latest.bytes)
    }

    fn unit_seconds(&self, report: &Report, index: usize) -> Option<f64> {
        let (stage, measured) = (&report.stages[index], self.stages.get(index)?);
        match measured.units {
            0 => self.guess(
                report,
                self.computes(report, index),
                stage.bytes as f64 / stage.units.max(1) as f64,
            ),
            units => Some(measured.slot_seconds / units as f64),
        }
    }

    /// The nodes from which work can be expected.
    fn usable<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = &'a RunningUnits> {
        let nodes = self.nodes.iter().zip(&report.nodes);
        nodes
            .filter(|(_, node)| !node.blacklisted && !node.condition.is_silent())
            .map(|(node, _)| &node.running)
    }

    /// The stage's running units, oldest first. A duplicate, or a task whose end was given away, must not count twice.
    fn bunches(&self, report: &Report, stage: &StageReport) -> Vec<Bunch> {
        let mut bunches: Vec<_> = self.usable(report).flat_map(RunningUnits::bunches).collect();
        bunches.sort_unstable_by(|a, b| a.start.total_cmp(&b.start));
        let mut room = unsettled(stage);
        bunches.retain_mut(|bunch| {
            bunch.units = bunch.units.min(room);
            room -= bunch.units;
            bunch.units > 0
        });
        bunches
    }

    pub fn progress(&self, report: &Report, current: StageIndex, now: f64) -> Option<Progress> {
        self.foresee(report, current.index(), now).map(|(progress, _)| progress)
    }

    /// Also returns the start of each running bunch, with the units' worth of work that it has done.
    fn foresee(&self, report: &Report, index: usize, now: f64) -> Option<(Progress, Vec<(f64, f64)>)> {
        let mut stage = report.stages.get(index)?.clone();
        let slots: u64 = self.usable(report).map(|node| node.slots).sum();
        if report.status != JobStatus::Running || slots == 0 {
            return Some((Progress::at(report, stage, now, None), Vec::new()));
        }
        let (bunches, each) = (self.bunches(report, &stage), self.unit_seconds(report, index));
        let done = |bunch: &Bunch| each.map_or(0.0, |each| ((now - bunch.start) / each).min(NEARLY_DONE));
        let work: Vec<_> =
            bunches.iter().map(|bunch| (bunch.start, done(bunch) * bunch.units as f64)).collect();
        stage.running_units = bunches.iter().map(|bunch| bunch.units).sum();
        stage.running_work = work.iter().fold(0.0, |sum, (_, units)| sum + units);
        let waiting = unsettled(&stage) - stage.running_units;
        let usage = if self.used > 0.0 { self.used / self.offered } else { 1.0 };
        let busy_slots = ((slots as f64 * usage).round() as u64).max(stage.running_units).max(1);
        let left = each.map(|each| time_to_finish(&bunches, waiting, busy_slots, each, now));
        stage.seconds_left = left.filter(|_| unsettled(&stage) > 0);
        let whole = left.and_then(|left| Some(left + self.later_seconds(report, index, slots)?));
        // A job whose units come one by one may be waiting for the next, and is not about to end.
        Some((Progress::at(report, stage, now, whole.filter(|&whole| whole > 0.0)), work))
    }

    /// The time for the stages after the current one. Each is expected to read as much as the current one makes.
    fn later_seconds(&self, report: &Report, index: usize, slots: u64) -> Option<f64> {
        let (stage, measured) = (&report.stages[index], self.stages.get(index)?);
        let made = measured.made * stage.units as f64 / measured.units.max(1) as f64;
        let bytes = if made > 0.0 { made } else { stage.bytes as f64 };
        let shared_out =
            |slot_seconds: f64, units: u64| slot_seconds / units.max(1) as f64 * units.div_ceil(slots) as f64;
        // A stage that has been planned already is waiting for a redo in this one.
        let planned = (index + 1..self.stages.len().min(report.stages.len())).map(|later| {
            let units = unsettled(&report.stages[later]);
            Some(shared_out(self.unit_seconds(report, later)? * units as f64, units))
        });
        let coming = self.coming(report).iter().map(|stage| {
            Some(shared_out(self.guess(report, stage.computes, bytes)?, stage.units.unwrap_or(slots)))
        });
        planned.chain(coming).sum()
    }

    /// Gives the report its times left and its coming stages, and counts the running units' work in its throughput.
    pub fn fill_in(&self, report: &mut Report, current: StageIndex, now: f64) -> Option<()> {
        if report.status != JobStatus::Succeeded {
            report.coming_stages = self.coming(report).to_vec();
        }
        let (Progress { stage, seconds_left, .. }, work) = self.foresee(report, current.index(), now)?;
        let unit_bytes = stage.bytes as f64 / stage.units.max(1) as f64;
        work.into_iter()
            .for_each(|(start, units)| report.throughput.add(start, now, units, units * unit_bytes));
        (report.stages[current.index()], report.seconds_left) = (stage, seconds_left);
        Some(())
    }
}

fn unsettled(stage: &StageReport) -> u64 {
    stage.units.saturating_sub(stage.finished_units).saturating_sub(stage.failed_units)
}

/// The time until the `running` units, oldest first, and the `waiting` ones have all ended, if a unit takes `each`.
fn time_to_finish(running: &[Bunch], waiting: u64, slots: u64, each: f64, now: f64) -> f64 {
    let left = |bunch: &Bunch| {
        let left = bunch.start + each - now;
        left.max(-left * OVERRUN)
    };
    let last_running = running.iter().map(left).fold(0.0, f64::max);
    let Some(last) = waiting.checked_sub(1) else { return last_running };
    // The waiting units go round the slots in the order in which those come free: the empty ones, then the oldest.
    let (rounds, turn) = (last / slots, last % slots);
    let mut free = slots - running.iter().map(|bunch| bunch.units).sum::<u64>();
    let mut first_start = 0.0;
    for bunch in running {
        if turn >= free {
            first_start = left(bunch).min(each);
        }
        free += bunch.units;
    }
    last_running.max(first_start + (rounds + 1) as f64 * each)
}
