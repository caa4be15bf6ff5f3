//! The master's lines in the log that `MARLA_LOG` switches on. They have the same fields as the workers' lines, so that
//! one task can be followed through both.

use marla_common::events::LogEvent;
use marla_common::wire::Finished;
use marla_common::{AttemptId, StageIndex};
use marla_report::Fold;
use tracing::{Level, debug, enabled, info, trace};

/// Called before the event is folded, while the report still has the attempt as running.
pub fn event(fold: &Fold, event: &LogEvent) {
    match event {
        LogEvent::Assigned { attempt, stage, task, node, units, origin, .. } => {
            debug!(stage = stage.0, task = task.0, %attempt, node = ?fold.current().nodes[node.index()].name, units, ?origin, "task assigned");
        }
        LogEvent::Ended { attempt, outcome, cause } if enabled!(Level::DEBUG) => {
            let (stage, task) = fold.task_of(*attempt).unwrap_or_default();
            debug!(stage = stage.0, task = task.0, %attempt, outcome = outcome.name(), cause, "attempt ended");
        }
        LogEvent::Planned { .. }
        | LogEvent::Joined { .. }
        | LogEvent::Left { .. }
        | LogEvent::Struck { .. }
        | LogEvent::Reopened { .. }
        | LogEvent::Over { .. } => info!("{event:?}"),
        _ => trace!("{event:?}"),
    }
}

pub fn results(fold: &Fold, stage: StageIndex, attempt: AttemptId, finished: &[Finished]) {
    if enabled!(Level::DEBUG) {
        let (_, task) = fold.task_of(attempt).unwrap_or_default();
        for done in finished {
            debug!(stage = stage.0, task = task.0, %attempt, unit = done.unit, "result kept");
        }
    }
}
