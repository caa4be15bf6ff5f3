//! What to advise about a unit that was given up. Its worker knows only that one run; the master has seen them all.

use marla_common::text::{counted, grouped};
use marla_common::{Error, MAY_HAVE_FOUND_NOTHING, StageIndex};

use crate::state::State;

/// Bad luck is named as the cause if it would cost a unit in at least this share of such jobs.
const PLAUSIBLE: f64 = 0.001;
/// The attempts that are advised make that share this small.
const SAFE: f64 = 0.0005;

impl State {
    pub fn with_advice(&self, stage: StageIndex, error: Error) -> Error {
        let record = self.scheduler.record(stage);
        // The retries that a bad node caused say nothing of the program.
        let strikes: usize = self.fold.current().nodes.iter().map(|node| node.strike_causes.len()).sum();
        let retried = record.retried.saturating_sub(strikes as u64);
        let share = (retried as f64 / record.succeeded.max(1) as f64).min(0.9);
        let (attempts, units) = (self.planner.job.options.rules.attempts, self.stages[stage].units as f64);
        let is_outage = record.is_in_long_outage;
        let advice = if is_outage {
            Some(
                "runs succeeded at first and then all failed, so check what they all need, or whether the last items \
                 are bad; a longer --wait outlasts a longer outage"
                    .to_owned(),
            )
        } else if retried >= 2 && share.powf(attempts.into()) * units >= PLAUSIBLE {
            let enough = (((SAFE / units).ln() / share.ln()).ceil() as u32).max(attempts.saturating_add(1));
            let (retried, all) = (grouped(retried), counted(record.succeeded, "finished unit"));
            Some(format!(
                "retries often succeed ({retried} of {all} needed one), so run the same command with --attempts {enough}"
            ))
        } else if record.succeeded == 0 && error.hint.as_deref() == Some(MAY_HAVE_FOUND_NOTHING) {
            Some("no run has succeeded, so first try the command by hand".to_owned())
        } else {
            None
        };
        // A status that a retry changes is a real failure, and accepting it would hide that.
        let own = error.hint.filter(|hint| hint != MAY_HAVE_FOUND_NOTHING || retried == 0 && !is_outage);
        let hints: Vec<_> = advice.into_iter().chain(own).collect();
        Error { hint: (!hints.is_empty()).then(|| hints.join("; ")), ..error }
    }
}
