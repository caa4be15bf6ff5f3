//! What users should see of a job's troubles, and the scheduler has no reason to log: silent nodes and failed units.

use std::time::Duration;

use marla_common::events::LogEvent;
use marla_common::wire::Status;
use marla_common::{Error, NodeId, StageIndex, Unit};

use crate::state::State;

/// A busy machine often causes a shorter silence.
const NOTABLE_SILENCE: Duration = Duration::from_secs(2);

impl State {
    fn is_logged_as_silent(&self, node: NodeId) -> bool {
        self.fold.current().nodes[node.index()].condition.is_silent()
    }

    pub fn log_silences(&mut self) {
        let notable = self.scheduler.silences().take_while(|&(_, silence)| silence >= NOTABLE_SILENCE);
        for (node, silence) in
            notable.filter(|&(node, _)| !self.is_logged_as_silent(node)).collect::<Vec<_>>()
        {
            self.log(LogEvent::FellSilent { node, seconds: silence.as_secs_f64() });
        }
    }

    /// Called before the scheduler gets the status. A failed attempt is then still running, unless the status is a repeat.
    pub fn log_heard(&mut self, node: NodeId, status: &Status) {
        if self.is_logged_as_silent(node) {
            self.log(LogEvent::HeardAgain { node });
        }
        if status.leaving || self.is_closing {
            return;
        }
        for progress in status.attempts.iter().filter(|progress| progress.ended) {
            let Some((stage, _)) = self.fold.task_of(progress.attempt) else { continue };
            for (unit, error) in &progress.failures {
                // The attempt's own record has the end of the stderr.
                self.log_failed(stage, *unit, Some(node), error.message.lines().next().unwrap_or_default());
            }
        }
    }

    pub fn log_given_up(&mut self, stage: StageIndex, unit: Unit, error: &Error) {
        self.log_failed(stage, unit, None, &error.message);
    }

    fn log_failed(&mut self, stage: StageIndex, unit: Unit, node: Option<NodeId>, cause: &str) {
        if self.stages.get(stage).is_some_and(|it| unit < it.units) {
            let (name, cause) = (self.stages.describe(stage, unit), cause.to_owned());
            self.log(LogEvent::UnitFailed { stage, unit, name, node, cause });
        }
    }
}
