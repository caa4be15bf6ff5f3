//! A job's runs. Each master keeps an event log of its own, so a job that was resumed has several folds.
//!
//! The report is that of the latest run, with a list of all and a diagnosis of all. What people are shown is the whole
//! job: a report of the same shape, in which the runs follow each other without the pauses between them.

use std::collections::{BTreeMap, HashSet};

use marla_common::causes::{StopReason, StrikeReason};
use marla_common::events::{JobStatus, LogEvent, Outcome};
use marla_common::{AttemptId, Epoch, NodeId};
use serde::{Deserialize, Serialize};

use super::diagnosis::diagnose;
use super::evidence::Evidence;
use super::{AttemptReport, Fold, NodeReport, Report, version_1, whole_job};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunEnding {
    Running,
    Finished,
    Failed,
    Cancelled,
    OutOfTime,
    /// For another reason that is nobody's fault, such as a full disk or a lack of workers.
    Stopped,
    /// Its log ends without a word on why.
    Killed,
    /// Its log is gone.
    Unknown,
}

impl RunEnding {
    pub fn words(self) -> &'static str {
        match self {
            Self::Running => "still running",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::OutOfTime => "out of time",
            Self::Stopped => "stopped",
            Self::Killed => "killed without a word",
            Self::Unknown => "its log is missing",
        }
    }
}

/// What happened under one master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunReport {
    /// The sum of the earlier runs' `seconds`. In a report of the whole job, this is where the run begins.
    pub start: f64,
    pub seconds: f64,
    pub wait_seconds: f64,
    pub ending: RunEnding,
    pub error: Option<String>,
    /// How many nodes joined.
    pub node_count: u64,
    /// Empty if the report leaves any attempts out, so that a page's polls stay small.
    pub nodes: Vec<NodeReport>,
    /// How many attempts failed or were lost.
    pub failures: u64,
    /// Those attempts, with times from this run's first task. Empty if the report leaves any attempts out.
    pub failed_attempts: Vec<AttemptReport>,
}

/// What a run's events say about its place among the others.
#[derive(Clone, Default)]
pub(super) struct RunLinks {
    /// The job's earlier masters. `None` in a log of the first release, and in one that has lost its first line.
    earlier: Option<Vec<Epoch>>,
    stop: Option<StopReason>,
    is_missing: bool,
    /// The attempts, of any run, whose results were proved wrong in this one.
    wrong_units: BTreeMap<AttemptId, u64>,
    /// The nodes that came with strikes. The first of their strikes' causes only says so.
    heirs: HashSet<NodeId>,
}

impl RunLinks {
    pub fn add(&mut self, log_event: &LogEvent) {
        match *log_event {
            LogEvent::Started { ref earlier_runs, .. } => self.earlier.clone_from(earlier_runs),
            LogEvent::Over { stop, ref error, .. } => {
                self.stop = stop.or_else(|| version_1::stop_reason(error.as_deref()?))
            }
            LogEvent::WrongResults { attempt, units, .. } => {
                *self.wrong_units.entry(attempt).or_default() += units
            }
            LogEvent::Struck { node, reason, ref cause, .. }
                if reason == Some(StrikeReason::CarriedOver) || version_1::is_carried_over(cause) =>
            {
                self.heirs.insert(node);
            }
            _ => {}
        }
    }
}

/// The fold of a run that is over, from its log if that can be read.
pub fn ended_run(log: Option<&[u8]>) -> Fold {
    let stored = log.and_then(|log| Fold::of_log(log).ok());
    let is_missing = stored.is_none();
    let mut fold = stored.unwrap_or_default();
    fold.links.is_missing = is_missing;
    fold.note_death(None);
    fold
}

/// The runs that came before the one with this epoch, oldest first. The directory may also have logs of other jobs, which
/// this one has replaced.
pub fn runs_before(epoch: Epoch, run: &Fold, read: impl Fn(Epoch) -> Option<Vec<u8>>) -> Vec<Fold> {
    let fold_of = |&epoch: &Epoch| ended_run(read(epoch).as_deref());
    let (mut found, mut epochs) = (Vec::new(), (1..epoch.0).rev().map(Epoch));
    loop {
        let oldest = found.last().unwrap_or(run);
        if let Some(listed) = oldest.links.earlier.clone() {
            found.extend(listed.iter().rev().map(fold_of));
            break;
        }
        // Its log does not say, so it is taken to go on with the run before, unless it began from nothing or that one
        // had finished.
        let stages = &oldest.current().stages;
        if !stages.is_empty() && stages.iter().all(|stage| stage.reused_units == 0) {
            break;
        }
        match epochs.by_ref().map(|epoch| fold_of(&epoch)).find(|fold| !fold.links.is_missing) {
            Some(before) if before.current().status != JobStatus::Succeeded => found.push(before),
            _ => break,
        }
    }
    found.reverse();
    found
}

/// How much a reader wants of a report.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub is_whole_job: bool,
    pub has_attempts: bool,
}

/// In each of its methods, `now` is the latest master's age in seconds, and the first `first` attempts are left out.
pub struct Runs<'a> {
    pub earlier: &'a [Fold],
    pub latest: &'a Fold,
}

impl Runs<'_> {
    /// The report of the latest run.
    pub fn report(&self, first: usize, now: f64) -> Report {
        let (mut report, evidence) = (self.report_of(self.latest, first, now), self.evidence(now));
        report.diagnosis = diagnose(&evidence, &evidence[self.earlier.len()..]);
        Report { runs: self.list(first == 0, now), ..report }
    }

    pub fn whole_job(&self, first: usize, now: f64) -> Report {
        let (mut whole, mut first_of_run) = (None, first);
        for (number, fold) in (1..).zip(self.all()) {
            let mut report = self.report_of(fold, first_of_run, now);
            if number <= self.earlier.len() {
                report.nodes.iter_mut().for_each(|node| node.condition.assign_to_run(number));
            }
            first_of_run = first_of_run.saturating_sub(fold.listed_attempts());
            whole = Some(match whole {
                None => report,
                Some(before) => {
                    let names = &fold.current().nodes;
                    let heirs = fold.links.heirs.iter().filter_map(|id| Some(&*names.get(id.index())?.name));
                    whole_job::put_before(&mut report, before, &heirs.collect());
                    report
                }
            });
        }
        let evidence = self.evidence(now);
        let (diagnosis, runs) = (diagnose(&evidence, &evidence), self.list(first == 0, now));
        Report { diagnosis, runs, ..whole.unwrap_or_default() }
    }

    fn all(&self) -> impl Iterator<Item = &Fold> {
        self.earlier.iter().chain([self.latest])
    }

    fn evidence(&self, now: f64) -> Vec<Evidence<'_>> {
        let was_stopped = self.earlier.iter().map(|fold| fold.current().status == JobStatus::Stopped);
        let runs = self.all().zip([false].into_iter().chain(was_stopped));
        runs.map(|(fold, follows_stop)| Evidence::new(fold.current(), fold.ledger_at(now), follows_stop))
            .collect()
    }

    /// A result may be proved wrong only in a later run than its own.
    fn report_of(&self, fold: &Fold, first: usize, now: f64) -> Report {
        let mut report = fold.report_from(first, now);
        for wrong in self.all().map(|fold| &fold.links.wrong_units).filter(|wrong| !wrong.is_empty()) {
            report.attempts.iter_mut().for_each(|it| it.wrong_units += wrong.get(&it.id).unwrap_or(&0));
        }
        report
    }

    fn list(&self, with_attempts: bool, now: f64) -> Vec<RunReport> {
        let mut end = 0.0;
        let describe = |fold: &Fold| {
            let Report { status, error, seconds, wait_seconds, nodes, .. } =
                fold.report_from(usize::MAX, now);
            let ending = match (status, fold.links.stop) {
                _ if fold.links.is_missing => RunEnding::Unknown,
                (JobStatus::Running, _) => RunEnding::Running,
                (JobStatus::Succeeded, _) => RunEnding::Finished,
                (JobStatus::Failed, _) => RunEnding::Failed,
                (JobStatus::Stopped, Some(StopReason::Cancelled)) => RunEnding::Cancelled,
                (JobStatus::Stopped, Some(StopReason::OutOfTime)) => RunEnding::OutOfTime,
                (JobStatus::Stopped, Some(StopReason::Killed)) => RunEnding::Killed,
                (JobStatus::Stopped, None) => RunEnding::Stopped,
            };
            let failures = fold.attempts_with(Outcome::Failed) + fold.attempts_with(Outcome::Lost);
            let node_count = nodes.iter().filter(|node| node.cores > 0).count() as u64;
            let (nodes, failed_attempts) =
                if with_attempts { (nodes, fold.failed_attempts()) } else { Default::default() };
            let start = end;
            end += seconds;
            RunReport {
                start,
                seconds,
                wait_seconds,
                ending,
                error,
                node_count,
                nodes,
                failures,
                failed_attempts,
            }
        };
        self.all().map(describe).collect()
    }
}
