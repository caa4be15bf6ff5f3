//! What the user is told while a job runs: faults as they happen, and what it waits for when nothing moves.

use std::time::Duration;

use marla_common::StageIndex;
use marla_common::causes::Departure;
use marla_common::events::{LogEvent, Origin, Outcome};
use marla_common::options::Granularity;
use marla_common::stage::{SizedBy, Stage};
use marla_common::text::{counted, grouped, shown, time};
use marla_report::{LongRunReport, OutageReport};
use marla_scheduler::Waiting;

use crate::state::State;

/// Failures beyond this many are left to the report and the closing message.
const FAILURES_SHOWN: u64 = 5;
const LONG_RUNS_SHOWN: usize = 10;

impl State {
    /// Called before the event is folded into the report.
    pub fn announce(&self, log_event: &LogEvent) {
        if let Some(notice) = self.notice(log_event).filter(|_| !self.is_closing) {
            (self.notify)(&notice);
        }
    }

    fn notice(&self, log_event: &LogEvent) -> Option<String> {
        match log_event {
            LogEvent::Planned { stage, units, reused, .. }
                if self.planner.history.is_some() && *stage == self.planner.stored.item_stage() =>
            {
                let (kept, due) = (grouped(*reused), grouped(units - reused));
                Some(format!("updating: keeping {kept} of {}, and running {due}", counted(*units, "item")))
            }
            LogEvent::Planned { name, units, reused: reused @ 1.., .. } => Some(format!(
                "resuming: {} of {} of {name} are already finished",
                grouped(*reused),
                counted(*units, "unit")
            )),
            LogEvent::Assigned { stage, task, origin: Origin::First, .. } if task.0 == 0 => {
                // Later rounds of the same job would only repeat it.
                (self.stages.first_main() == Some(*stage))
                    .then(|| self.too_few_units(&self.stages[*stage]))?
            }
            LogEvent::Left { node, lost: true, cause, .. } => {
                Some(format!("lost {}: {cause}", self.name(*node)))
            }
            // A pool dismisses the workers that it has no slots for.
            LogEvent::Left { reason: Some(Departure::AskedToStop), .. }
                if self.planner.job.options.pool.is_some() =>
            {
                None
            }
            LogEvent::Left { node, cause, .. } => Some(format!("{} left: {cause}", self.name(*node))),
            LogEvent::Struck { node, strikes, blacklisted, cause, .. } => {
                let (limit, name) = (self.planner.job.options.rules.strikes, self.name(*node));
                let strike = format!("strike {strikes} of {limit} for {name}: {}", cause.lines().next()?);
                if !blacklisted {
                    return Some(strike);
                }
                let outlook = match self.scheduler.is_banned(*node) {
                    true => "for the rest of the job".into(),
                    false => format!(
                        "until it passes a trial, first in {}",
                        time(self.scheduler.time_to_trial(*node))
                    ),
                };
                let lift =
                    format!("to lift that, run the job again with --strikes {}", strikes.saturating_add(1));
                Some(format!("{strike}\n{name} is blacklisted {outlook}; {lift}"))
            }
            LogEvent::Returned { node } => {
                Some(format!("{} passed its trial, and is back", self.name(*node)))
            }
            LogEvent::OutageBegan { nodes, cause } => Some(format!(
                "{}\nholding back and probing for up to {} (--wait); that costs no strikes and no attempts",
                OutageReport::words(*nodes, cause),
                time(self.scheduler.outage_patience())
            )),
            LogEvent::OutageEnded { recovered: true } => Some("runs succeed again; going on".into()),
            LogEvent::OutageEnded { recovered: false } => {
                Some("runs are still failing; from now on that uses up their attempts".into())
            }
            LogEvent::LongRun { attempt, name, seconds, longest_peer, .. } => {
                let words =
                    LongRunReport::words(name, &self.fold.running(*attempt)?.node, *seconds, *longest_peer);
                (self.fold.current().alerts.long_runs.len() < LONG_RUNS_SHOWN)
                    .then(|| format!("{words}; see marla logs, or set --timeout"))
            }
            LogEvent::Ended { attempt, outcome: Outcome::Failed, cause: Some(cause) } => {
                let (shown, attempt) =
                    (self.fold.attempts_with(Outcome::Failed), self.fold.running(*attempt)?);
                let notice =
                    format!("task {} failed on {}: {}", attempt.task, attempt.node, cause.lines().next()?);
                (shown < FAILURES_SHOWN && self.failure.is_none()).then_some(notice)
            }
            LogEvent::Reopened { stage, units, cause } => {
                let stage = &self.stages[*stage].name;
                Some(format!("redoing {} of {stage}: {cause}", counted(*units, "unit")))
            }
            _ => None,
        }
    }

    fn too_few_units(&self, &Stage { units, sized_by, .. }: &Stage) -> Option<String> {
        let asked = match self.planner.job.options.rules.granularity {
            Some(Granularity::Tasks(count)) => count,
            Some(Granularity::TasksPerNode(each)) => each.saturating_mul(self.roster.links().len() as u64),
            None => 0,
        };
        let cores: u64 = self.roster.links().values().map(|link| u64::from(link.slots)).sum();
        if asked > units {
            Some(format!(
                "the input has only {}, so there are fewer tasks than the {asked} asked for",
                counted(units, "unit")
            ))
        } else if self.planner.job.options.pool.is_none() && cores > units && sized_by == SizedBy::ChunkSize {
            Some(format!(
                "{cores} cores but only {}: a smaller --chunk-size would use more of them",
                counted(units, "chunk")
            ))
        } else {
            None
        }
    }

    pub fn warn_of_short_allocations(&self, stage: StageIndex, seconds: f64, longest_allocation: Duration) {
        let Stage { name, sized_by, .. } = &self.stages[stage];
        let smaller = match sized_by {
            SizedBy::ChunkSize => ", or lower --chunk-size",
            SizedBy::Reducers => ", or raise --reducers",
            SizedBy::Nothing | SizedBy::Files | SizedBy::Items => "",
        };
        (self.notify)(&format!(
            "no allocation is long enough: a unit of {name} takes {} or more, and the longest gives it {}\n\
             it is still tried, and starts over each time that it is cut off; ask for more time{smaller}",
            time(Duration::from_secs_f64(seconds)),
            time(longest_allocation)
        ));
    }

    /// Whether runs do end, only never well.
    fn keeps_failing(&self) -> bool {
        self.fold.failures_in_a_row() >= 8
    }

    /// What the job is waiting for, and how long nothing must have moved before that is worth saying.
    pub fn stall(&self, is_planning: bool) -> Option<(Duration, String)> {
        let seconds = Duration::from_secs;
        let (job, still) = (&self.planner.job, time(self.liveness.last_movement().elapsed()));
        if is_planning {
            let doing = if self.planner.resumed {
                "checking the work that was finished before"
            } else {
                "reading and writing"
            };
            return Some((
                seconds(10),
                format!("the master has been {doing} in {} for {still}", shown(job.dir.path())),
            ));
        }
        let waiting = self.scheduler.waiting()?;
        if let (Waiting::Workers { .. }, Some(pool)) = (&waiting, &job.options.pool) {
            return Some((
                seconds(5),
                format!("waiting for slots in the pool; marla status {} says who has them", pool.folder),
            ));
        }
        Some(match waiting {
            Waiting::Workers { present, needed, starting: 0 } => {
                let limit = job
                    .options
                    .rules
                    .wait
                    .map(|wait| format!(" for up to {}", time(wait)))
                    .unwrap_or_default();
                let add = format!("add one with: marla worker {}", shown(job.dir.path()));
                (seconds(1), format!("waiting{limit} for workers ({present} of {needed} here); {add}"))
            }
            Waiting::Workers { starting, .. } => {
                (seconds(3), format!("waiting for {} to start", counted(starting.into(), "worker")))
            }
            Waiting::Allocation => (
                seconds(3),
                "no worker has the time left for another unit; waiting for the next allocation".into(),
            ),
            Waiting::Unit { node, silence: Some(silence), .. } => {
                let (name, lease) = (self.name(node), time(job.options.rules.lease));
                (
                    seconds(3),
                    format!(
                        "{name} has been silent for {}; its work goes to others after {lease} (--lease)",
                        time(silence)
                    ),
                )
            }
            Waiting::Unit { silence: None, .. } if self.keeps_failing() => (
                seconds(30),
                format!("nothing has succeeded for {still}, and the latest runs failed; see marla logs"),
            ),
            Waiting::Unit { node, stage, unit, silence: None } => {
                let (name, unit) = (self.name(node), self.stages.describe(stage, unit));
                (
                    seconds(30),
                    format!(
                        "nothing has finished for {still}: {name} is still on {unit}; see marla logs, or set --timeout"
                    ),
                )
            }
        })
    }
}
