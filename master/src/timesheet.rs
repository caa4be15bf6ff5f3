//! What a worker has measured, gathered so that the event log gets it now and then and not with every pull.

use marla_common::core_time::CoreTime;
use marla_common::events::{LogEvent, UnitTimes};
use marla_common::wire::Finished;
use marla_common::{NodeId, StageIndex};

use crate::state::State;

/// A sheet is logged after this many seconds, or after this share of the job's age if that is longer.
const SHORTEST_PERIOD: f64 = 0.5;
const SHARE_OF_AGE: f64 = 0.02;

#[derive(Default)]
pub struct Timesheet {
    /// The worker's running total, and as much of it as is in the log.
    total: CoreTime,
    logged: CoreTime,
    logged_at: f64,
    stage: StageIndex,
    units: UnitTimes,
}

impl State {
    fn timesheet(&mut self, node: NodeId) -> Option<&mut Timesheet> {
        self.links.get_mut(&node).map(|link| &mut link.timesheet)
    }

    /// A message that was repeated or overtaken adds nothing.
    pub fn time_cores(&mut self, node: NodeId, total: CoreTime) {
        let now = self.age();
        let Some(sheet) = self.timesheet(node) else { return };
        sheet.total = sheet.total.plus(total.since(sheet.total));
        if now - sheet.logged_at >= SHORTEST_PERIOD.max(now * SHARE_OF_AGE) {
            self.log_timesheet(node);
        }
    }

    pub fn time_units(&mut self, node: NodeId, stage: StageIndex, won: &[Finished]) {
        if self.timesheet(node).is_some_and(|sheet| sheet.stage != stage) {
            self.log_timesheet(node);
        }
        let Some(sheet) = self.timesheet(node) else { return };
        sheet.stage = stage;
        for done in won {
            let seconds = f64::from(done.seconds).clamp(0.0, 1e9);
            sheet.units.add(UnitTimes { count: 1, bytes: done.bytes, seconds, longest: seconds });
        }
    }

    pub fn log_timesheet(&mut self, node: NodeId) {
        let now = self.age();
        let Some(sheet) = self.timesheet(node) else { return };
        let cores = sheet.total.since(std::mem::replace(&mut sheet.logged, sheet.total));
        let (stage, units) = (sheet.stage, std::mem::take(&mut sheet.units));
        sheet.logged_at = now;
        if cores != CoreTime::default() || units.count > 0 {
            self.log(LogEvent::Timed { node, cores, stage, units });
        }
    }
}
