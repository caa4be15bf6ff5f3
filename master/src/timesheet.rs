//! What a worker has measured. It is gathered here, so that the event log gets it now and then and not with every pull.

use marla_common::core_time::CoreTime;
use marla_common::events::{LogEvent, UnitTimes};
use marla_common::usage::Usage;
use marla_common::wire::Finished;
use marla_common::{NodeId, StageIndex};

/// A sheet is logged after this many seconds, or after this share of the job's age if that is longer.
const SHORTEST_PERIOD: f64 = 0.5;
const SHARE_OF_AGE: f64 = 0.02;

/// Each method is given the master's age in seconds, and returns the events to log, if any are due.
#[derive(Default)]
pub struct Timesheet {
    /// The worker's running total, and how much of it is in the log.
    total: CoreTime,
    logged: CoreTime,
    usage: Usage,
    logged_usage: Usage,
    logged_at: f64,
    /// The units of this stage that the worker has finished since.
    stage: StageIndex,
    units: UnitTimes,
}

impl Timesheet {
    /// A message that was repeated or overtaken adds nothing.
    pub fn add_totals(&mut self, node: NodeId, now: f64, total: CoreTime, usage: Usage) -> Vec<LogEvent> {
        self.total = self.total.plus(total.since(self.total));
        self.usage = self.usage.max(usage);
        let is_due = now - self.logged_at >= SHORTEST_PERIOD.max(now * SHARE_OF_AGE);
        if is_due { self.take(node, now) } else { Vec::new() }
    }

    pub fn add_units(
        &mut self,
        node: NodeId,
        now: f64,
        stage: StageIndex,
        finished: &[Finished],
    ) -> Vec<LogEvent> {
        let of_last_stage = if self.stage == stage { Vec::new() } else { self.take(node, now) };
        self.stage = stage;
        for done in finished {
            let seconds = f64::from(done.seconds).clamp(0.0, 1e9);
            self.units.add(UnitTimes { count: 1, bytes: done.bytes, seconds, longest: seconds });
        }
        of_last_stage
    }

    /// All that has not been logged yet.
    pub fn take(&mut self, node: NodeId, now: f64) -> Vec<LogEvent> {
        let cores = self.total.since(std::mem::replace(&mut self.logged, self.total));
        let (stage, units) = (self.stage, std::mem::take(&mut self.units));
        self.logged_at = now;
        let timed = (cores != CoreTime::default() || units.count > 0).then_some(LogEvent::Timed {
            node,
            cores,
            stage,
            units,
        });
        let before = std::mem::replace(&mut self.logged_usage, self.usage);
        let used = (self.usage != before).then_some(LogEvent::Used { node, usage: self.usage.since(before) });
        timed.into_iter().chain(used).collect()
    }
}
