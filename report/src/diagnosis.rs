//! Where a job's time went, and the one change most likely to help.
//!
//! For each possible cause, `suspects` works out the core-seconds that were lost to it. The one that lost most is
//! named.

use std::time::Duration;

use marla_common::text::seconds;
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::suspects::Suspect;
use super::{JobStatus, Report};

/// A cause is only named if it cost at least this share of the job's time, and at least `NOTABLE_TIME`.
const NOTABLE_SHARE: f64 = 0.1;
const NOTABLE_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub seconds: Breakdown,
    pub cause: Cause,
    pub finding: String,
    pub advice: String,
}

/// How an average core spent its seconds. The parts add up to the time since the master started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Breakdown {
    /// Waiting for workers to join, or to come back.
    pub waiting: f64,
    pub reading: f64,
    pub computing: f64,
    pub writing: f64,
    /// Idle at the end of a stage, while other cores still had units to run.
    pub tail: f64,
    /// Planning, fetching tasks, committing, outages, and workers' silence.
    pub other: f64,
}

impl Breakdown {
    pub fn parts(&self) -> [(&'static str, f64); 6] {
        [
            ("waiting for workers", self.waiting),
            ("reading", self.reading),
            ("computing", self.computing),
            ("writing", self.writing),
            ("the tail", self.tail),
            ("other", self.other),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    LateWorkers,
    SlowStorage,
    SlowNode,
    FewTasks,
    LongUnit,
    Faults,
    SmallTasks,
    Uneven,
    Planning,
    /// Nothing cost enough to be named.
    None,
}

/// What the diagnosis is made from. The times are core-seconds.
pub(super) struct Evidence<'a> {
    /// The report, with its nodes still in the order of their ids.
    pub report: &'a Report,
    pub ledger: &'a Ledger,
    pub reading: f64,
    pub computing: f64,
    pub writing: f64,
    /// Time in which a core had a unit to run but its clock measured nothing, such as between two tasks.
    pub between: f64,
}

/// Returns `None` until a worker has reported some measured time.
pub(super) fn diagnose(report: &Report, ledger: &Ledger) -> Option<Diagnosis> {
    let evidence = Evidence::new(report, ledger)?;
    let cores = ledger.most_cores as f64;
    let notable = NOTABLE_TIME.as_secs_f64().max(NOTABLE_SHARE * ledger.until) * cores;
    let costliest = evidence.suspects().into_iter().max_by(|a, b| a.core_seconds.total_cmp(&b.core_seconds));
    let Suspect { cause, finding, advice, .. } = match costliest.filter(|it| it.core_seconds >= notable) {
        Some(it) => {
            let finding = format!("{}, which cost about {}", it.finding, seconds(it.core_seconds / cores));
            Suspect { finding, ..it }
        }
        None => evidence.nothing_notable(ledger.until < 2.0 * NOTABLE_TIME.as_secs_f64()),
    };
    Some(Diagnosis { seconds: evidence.breakdown(), cause, finding, advice })
}

impl<'a> Evidence<'a> {
    fn new(report: &'a Report, ledger: &'a Ledger) -> Option<Self> {
        let timed = ledger.timed;
        let busy = timed.reading + timed.computing + timed.writing;
        if busy <= 0.0 || ledger.most_cores == 0 || ledger.until <= 0.0 {
            return None;
        }
        // Workers have not yet reported their last moments. In a running job those are assumed to be like the rest.
        let untimed = if report.status == JobStatus::Running { ledger.untimed() } else { 0.0 };
        let accounted = (busy + untimed).min(ledger.assigned);
        let [reading, computing, writing] =
            [timed.reading, timed.computing, timed.writing].map(|time| time * accounted / busy);
        let flushing = timed.flushing.min(ledger.assigned - accounted);
        let between = ledger.assigned - accounted - flushing;
        Some(Self { report, ledger, reading, computing, writing: writing + flushing, between })
    }

    fn breakdown(&self) -> Breakdown {
        let (ledger, cores) = (self.ledger, self.ledger.most_cores as f64);
        Breakdown {
            waiting: (ledger.late + ledger.gone + ledger.lent) / cores,
            reading: self.reading / cores,
            computing: self.computing / cores,
            writing: self.writing / cores,
            tail: ledger.stages.iter().map(|stage| stage.idle).sum::<f64>() / cores,
            other: (ledger.planning + ledger.held_back + self.between) / cores,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Fold;

    /// One node of two cores, planned at `planned`. It runs `tasks` of `units` each in ten seconds, `busy` of the time.
    fn diagnosed(policy: &str, planned: f64, (tasks, units): (u64, u64), busy: f64) -> Diagnosis {
        let mut events = vec![
            (
                0.0,
                json!({"event": "started", "version": 1, "job": "each", "policy": policy, "emulated": false, "faults": []}),
            ),
            (0.0, json!({"event": "named", "node": 0, "name": "w0"})),
            (0.0, json!({"event": "joined", "node": 0, "cores": 2, "kernel": ""})),
            (
                planned,
                json!({"event": "planned", "stage": 0, "name": "map", "units": tasks * units, "bytes": 0, "finished": 0, "reused": 0}),
            ),
        ];
        for task in 0..tasks {
            let [start, end] = [task, task + 1].map(|done| planned + 10.0 * done as f64 / tasks as f64);
            events.extend([
                (start, json!({"event": "assigned", "attempt": task, "stage": 0, "task": task, "node": 0, "units": units, "subtasks": 2, "origin": "first"})),
                (end, json!({"event": "finished", "stage": 0, "node": 0, "units": units, "bytes": 0})),
                (end, json!({"event": "ended", "attempt": task, "outcome": "done"})),
            ]);
        }
        let units = marla_common::events::UnitTimes::default();
        events.extend([
            json!({"event": "timed", "node": 0, "cores": {"computing": 20.0 * busy}, "stage": 0, "units": units}),
            json!({"event": "over", "status": "succeeded"}),
        ].map(|event| (planned + 10.0, event)));
        let line = |(at, mut event): (f64, Value)| {
            event["at"] = at.into();
            event.to_string() + "\n"
        };
        let log: String = events.into_iter().map(line).collect();
        Fold::of_log(log.as_bytes()).unwrap().report(99.0).diagnosis.unwrap()
    }

    #[test]
    fn cores_that_were_not_at_work_always_have_a_cause() {
        assert_eq!(diagnosed("marla", 0.0, (500, 2), 0.95).cause, Cause::None);
        assert_eq!(diagnosed("marla", 0.0, (500, 2), 0.5).cause, Cause::SmallTasks);
        assert_eq!(diagnosed("marla", 0.0, (10, 8), 0.5).cause, Cause::Uneven);
        assert_eq!(diagnosed("marla", 0.0, (10, 1), 0.5).cause, Cause::Uneven);
        let slow_start = diagnosed("adaptive", 5.0, (10, 8), 1.0);
        assert_eq!(
            (slow_start.cause, slow_start.seconds.other, slow_start.seconds.computing),
            (Cause::Planning, 5.0, 10.0)
        );
    }
}
