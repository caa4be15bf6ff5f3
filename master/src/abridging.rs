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

#[cfg(test)]
mod tests {
    use marla_report::{Cause, Fold};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_abridged_log_gives_the_diagnosis_that_the_master_had() {
        let (mut live, mut abridger, mut log) = (Fold::default(), Abridger::default(), String::new());
        let mut happen = |at: u64, mut event: Value| {
            event["at"] = at.into();
            let record: TimedEvent = serde_json::from_value(event).unwrap();
            live.add(&record);
            abridger
                .pass(record, live.occupancy(), |it| log += &(serde_json::to_string(&it).unwrap() + "\n"));
        };
        happen(
            0,
            json!({"event": "planned", "stage": 0, "name": "map", "units": 2000, "bytes": 0, "finished": 0, "reused": 0}),
        );
        happen(0, json!({"event": "named", "node": 0, "name": "w0"}));
        happen(0, json!({"event": "joined", "node": 0, "cores": 1, "kernel": ""}));
        happen(0, json!({"event": "abridged"}));
        // Each attempt takes 2 s and is followed by 1 s of nothing. Every fifth fails.
        for id in 0..2500 {
            happen(
                3 * id,
                json!({"event": "assigned", "attempt": id, "stage": 0, "task": id, "node": 0, "units": 1, "subtasks": 1, "origin": "first"}),
            );
            if id % 5 > 0 {
                happen(
                    3 * id + 2,
                    json!({"event": "finished", "stage": 0, "node": 0, "units": 1, "bytes": 0}),
                );
            }
            happen(
                3 * id + 2,
                json!({"event": "ended", "attempt": id, "outcome": if id % 5 > 0 { "done" } else { "failed" }}),
            );
        }
        let units = marla_common::events::UnitTimes::default();
        happen(
            7500,
            json!({"event": "timed", "node": 0, "cores": {"computing": 4000}, "stage": 0, "units": units}),
        );
        happen(7500, json!({"event": "over", "status": "succeeded"}));
        assert!(log.lines().count() < 1200);
        for fold in [Fold::of_log(log.as_bytes()).unwrap(), live] {
            let causes = fold.report(0.0).diagnosis.unwrap().causes;
            let costs: Vec<_> = causes.iter().map(|it| (it.cause, it.seconds.round())).collect();
            assert_eq!(costs, [(Cause::Uneven, 2499.0), (Cause::Faults, 1000.0)]);
        }
    }
}
