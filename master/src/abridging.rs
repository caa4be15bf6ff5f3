//! Keeps the event log of a carried stage small, however long the stage goes on.

use std::collections::{BTreeMap, HashMap};

use marla_common::events::{LogEvent, TimedEvent};
use marla_common::occupancy::Occupancy;
use marla_common::{AttemptId, NodeId, StageIndex};

/// The attempts that are logged in full before the log is abridged.
pub const ATTEMPTS_IN_FULL: u64 = 2000;
/// Sums are logged whenever the master's age has grown by this factor, so their number grows only with its logarithm.
const GROWTH_OF_AGE: f64 = 1.1;

#[derive(Default)]
pub struct Abridger {
    /// The starts of the running attempts, which are logged only if those go wrong.
    starts: HashMap<AttemptId, TimedEvent>,
    latest_growth: Option<LogEvent>,
    /// Units and bytes since the last sums.
    finished: BTreeMap<(StageIndex, NodeId), (u64, u64)>,
    summed_at: f64,
}

impl Abridger {
    /// Gives `write` what the log should get now, which for most records is nothing.
    pub fn pass(&mut self, record: TimedEvent, occupancy: &Occupancy, mut write: impl FnMut(TimedEvent)) {
        let at = record.at;
        if at >= self.summed_at * GROWTH_OF_AGE || matches!(record.log_event, LogEvent::Over { .. }) {
            self.summed_at = at;
            let sums = std::mem::take(&mut self.finished).into_iter();
            let sums = sums.map(|((stage, node), (units, bytes))| LogEvent::Finished {
                stage,
                node,
                units,
                bytes,
                made: 0,
            });
            self.latest_growth
                .take()
                .into_iter()
                .chain(sums)
                .chain([LogEvent::Occupied(occupancy.clone().into())])
                .for_each(|log_event| write(TimedEvent { at, log_event }));
        }
        match record.log_event {
            LogEvent::Grown { .. } => self.latest_growth = Some(record.log_event),
            LogEvent::Assigned { attempt, .. } => _ = self.starts.insert(attempt, record),
            LogEvent::Finished { stage, node, units, bytes, .. } => {
                let sum = self.finished.entry((stage, node)).or_default();
                *sum = (sum.0 + units, sum.1.saturating_add(bytes));
            }
            LogEvent::Ended { attempt, outcome, .. } => match self.starts.remove(&attempt) {
                Some(_) if !outcome.went_wrong() => {}
                start => start.into_iter().chain([record]).for_each(write),
            },
            _ => write(record),
        }
    }
}
