//! Folds the event log into the report, one record at a time.

use std::collections::HashMap;
use std::sync::Arc;

use marla_common::causes::StopReason;
use marla_common::core_time::CoreTime;
use marla_common::counters::add_counters;
use marla_common::events::{JobStatus, LogEvent, Origin, Outcome, TimedEvent, read_log};
use marla_common::occupancy::Occupancy;
use marla_common::ranks::MIDDLE_RANK;
use marla_common::text::without_secrets;
use marla_common::{AttemptId, NodeId, Result, StageIndex, TaskId};

use super::forecast::{Forecast, Progress};
use super::ledger::{Ledger, Phase};
use super::paged_list::PagedList;
use super::runs::{RunLinks, Runs};
use super::{AttemptReport, FaultReport, NodeReport, Report, StageReport, node_state, sort_nodes, version_1};

/// An `AttemptReport` with ids in place of names, which takes less memory.
#[derive(Clone)]
struct AttemptRow {
    id: AttemptId,
    stage: StageIndex,
    task: TaskId,
    node: NodeId,
    start: f64,
    end: Option<f64>,
    units: u64,
    subtasks: u64,
    origin: Origin,
    outcome: Outcome,
    cause: Option<Arc<str>>,
}

/// The attempts and units that a node holds now.
#[derive(Clone, Default)]
struct NodeLoad {
    attempts: u32,
    units: u64,
    /// When it last went from holding no attempt to holding one.
    since: f64,
}

/// The state of a report that events are added to. It is cheap to clone however many attempts have ended, so a master
/// can hand it to another thread.
#[derive(Clone, Default)]
pub struct Fold {
    report: Report,
    /// For each of the report's faults, its key in `faults_fired`.
    written_faults: Vec<String>,
    first_task: Option<f64>,
    stage: StageIndex,
    /// The stages that no master can take from the journal.
    rechecks: Vec<StageIndex>,
    rows: PagedList<AttemptRow>,
    /// For each running attempt, its index in `rows`.
    running: HashMap<AttemptId, usize>,
    /// Once the log is abridged, a running attempt is here instead, and gets a row only if it goes wrong.
    unlisted: Option<HashMap<AttemptId, AttemptRow>>,
    pub(super) links: RunLinks,
    loads: Vec<NodeLoad>,
    ledger: Ledger,
    forecast: Forecast,
    /// The time of day at which the master started.
    unix_start: Option<f64>,
    latest: f64,
    outcomes: [u64; Outcome::ALL.len()],
    failures_in_a_row: u64,
}

impl Fold {
    pub fn of_log(log: &[u8]) -> Result<Self> {
        let mut fold = Self::default();
        fold.ledger.is_replay = true;
        read_log(log)?.for_each(|record| fold.add(&record));
        Ok(fold)
    }

    /// Ends the run at its last event, unless it has ended by itself.
    pub fn note_death(&mut self, error: Option<String>) {
        let log_event = LogEvent::Over { status: JobStatus::Stopped, error, stop: Some(StopReason::Killed) };
        self.add(&TimedEvent { at: self.latest, log_event });
    }

    /// The report so far, without its attempts and the figures that `report` derives.
    pub fn current(&self) -> &Report {
        &self.report
    }

    pub fn first_task(&self) -> Option<f64> {
        self.first_task
    }

    pub fn latest(&self) -> f64 {
        self.latest
    }

    /// How many attempts have been started.
    pub fn attempts(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    /// How many of the attempts that ended last have all failed.
    pub fn failures_in_a_row(&self) -> u64 {
        self.failures_in_a_row
    }

    pub fn attempts_with(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize]
    }

    pub(super) fn listed_attempts(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn failed_attempts(&self) -> Vec<AttemptReport> {
        let rows = (0..self.rows.len()).map(|place| self.rows.get(place));
        rows.filter(|row| row.outcome.went_wrong()).map(|row| self.named(row)).collect()
    }

    pub fn occupancy(&self) -> &Occupancy {
        &self.ledger.occupancy
    }

    pub(super) fn ledger_at(&self, now: f64) -> Ledger {
        let mut ledger = self.ledger.clone();
        if self.report.status == JobStatus::Running {
            ledger.advance(now, self.phase());
        }
        ledger
    }

    pub fn core_time(&self) -> CoreTime {
        self.ledger.timed
    }

    pub fn running(&self, attempt: AttemptId) -> Option<AttemptReport> {
        self.running_row(attempt).map(|row| self.named(row))
    }

    /// Of an attempt that is running.
    pub fn task_of(&self, attempt: AttemptId) -> Option<(StageIndex, TaskId)> {
        self.running_row(attempt).map(|row| (row.stage, row.task))
    }

    fn running_row(&self, attempt: AttemptId) -> Option<&AttemptRow> {
        let listed = self.running.get(&attempt).map(|&place| self.rows.get(place));
        listed.or_else(|| self.unlisted.as_ref()?.get(&attempt))
    }

    pub fn add(&mut self, record: &TimedEvent) {
        if self.report.status != JobStatus::Running {
            return;
        }
        // An abridged log has the start of an attempt only just before its end.
        self.latest = self.latest.max(record.at);
        self.links.add(&record.log_event);
        self.ledger.advance(record.at, self.phase());
        let (mut alerts, time) = (std::mem::take(&mut self.report.alerts), self.job_time(record.at));
        alerts.add(time, &record.log_event, |attempt| Some(self.running(attempt)?.node));
        self.report.alerts = alerts;
        self.forecast.add(time, &record.log_event, &mut self.report.throughput);
        node_state::add(&mut self.report.nodes, time, &record.log_event);
        self.report.failed_units.add(&record.log_event, &self.report.stages, &self.report.nodes);
        // A damaged log may mention a node or stage that it never introduced. Such a record is ignored.
        let _ = self.apply(record.at, &record.log_event).and_then(|()| self.ledger.add(&record.log_event));
    }

    fn phase(&self) -> Phase {
        match self.report.stages.get(self.stage.index()).filter(|stage| !stage.is_settled()) {
            None => Phase::Planning,
            Some(_) if self.first_task.is_none() => Phase::Gathering,
            Some(_) if self.report.alerts.outages.last().is_some_and(|it| it.end.is_none()) => Phase::Outage,
            Some(_) => Phase::Running(self.stage),
        }
    }

    fn node(&mut self, node: NodeId) -> Option<&mut NodeReport> {
        self.report.nodes.get_mut(node.index())
    }

    fn stage(&mut self, stage: StageIndex) -> Option<&mut StageReport> {
        self.report.stages.get_mut(stage.index())
    }

    fn job_time(&self, at: f64) -> f64 {
        self.first_task.map_or(0.0, |first| at - first)
    }

    fn apply(&mut self, at: f64, log_event: &LogEvent) -> Option<()> {
        match log_event {
            LogEvent::Started { job, policy, emulated, faults, command, .. } if self.report.version == 0 => {
                let faults =
                    faults.iter().map(|fault| FaultReport { fault: fault.clone(), fired: 0 }).collect();
                let (job, policy) = (job.clone(), policy.clone());
                let so_far = std::mem::take(&mut self.report);
                self.report =
                    Report { version: Report::VERSION, job, policy, emulated: *emulated, faults, ..so_far };
                self.report.command = without_secrets(command);
            }
            LogEvent::Dated { output, unix_time } => {
                (self.report.output, self.unix_start) = (output.clone(), Some(unix_time - at));
            }
            LogEvent::Planned { stage, name, units, bytes, finished, reused, sized_by, is_recheck } => {
                self.rechecks.retain(|other| other != stage);
                self.rechecks.extend(is_recheck.then_some(*stage));
                let sized_by = sized_by.unwrap_or_else(|| version_1::sized_by(&self.report.job, name));
                if stage.index() == self.report.stages.len() {
                    self.report.stages.push(StageReport::default());
                }
                let (name, units, bytes) = (name.clone(), *units, *bytes);
                let (finished_units, reused_units) = (*finished, *reused);
                *self.stage(*stage)? = StageReport {
                    name,
                    units,
                    bytes,
                    finished_units,
                    reused_units,
                    sized_by,
                    ..StageReport::default()
                };
                self.stage = *stage;
            }
            LogEvent::Grown { stage, units, bytes } => {
                let stage = self.stage(*stage)?;
                (stage.units, stage.bytes) = (*units, *bytes);
            }
            LogEvent::Named { node, name } if node.index() == self.loads.len() => {
                self.report.nodes.push(NodeReport {
                    name: name.clone(),
                    rank: MIDDLE_RANK,
                    ..NodeReport::default()
                });
                self.loads.push(NodeLoad::default());
            }
            LogEvent::Started { .. } | LogEvent::Named { .. } | LogEvent::Outlined { .. } => {}
            LogEvent::FellSilent { .. } | LogEvent::HeardAgain { .. } => {}
            LogEvent::Timed { cores, .. } => {
                let stage = self.report.stages.get_mut(self.stage.index());
                stage.into_iter().for_each(|it| it.moved_bytes = it.moved_bytes.saturating_add(cores.bytes));
            }
            LogEvent::UnitFailed { stage, node, .. } => {
                self.stage(*stage)?.failed_units += u64::from(node.is_none())
            }
            LogEvent::OutageBegan { .. } | LogEvent::OutageEnded { .. } | LogEvent::SlotsChanged { .. } => {}
            LogEvent::LongRun { .. } | LogEvent::LongRunEnded { .. } => {}
            LogEvent::Joined { node, cores, kernel, .. } => {
                let node = self.node(*node)?;
                (node.cores, node.connected) = (*cores, true);
                if self.report.kernel != *kernel {
                    self.report.kernel =
                        if self.report.kernel.is_empty() { kernel } else { Report::MIXED_KERNELS }.to_owned();
                }
            }
            LogEvent::Left { node, .. } => self.node(*node)?.connected = false,
            &LogEvent::Assigned { attempt, stage, task, node, units, subtasks, origin } => {
                let (start, outcome) = (at - *self.first_task.get_or_insert(at), Outcome::Running);
                let row = AttemptRow {
                    id: attempt,
                    stage,
                    task,
                    node,
                    start,
                    end: None,
                    units,
                    subtasks,
                    origin,
                    outcome,
                    cause: None,
                };
                self.start_attempt(at, row)?
            }
            LogEvent::Finished { stage, node, units, bytes, .. } => {
                let stage = self.stage(*stage)?;
                stage.finished_units += units;
                stage.redoing_units = stage.redoing_units.saturating_sub(*units);
                self.node(*node)?.bytes += bytes;
            }
            LogEvent::Located { node, owner: None, units } => {
                self.node(*node)?.placement.get_or_insert_default().local_units += units;
            }
            LogEvent::Located { node, owner: Some(owner), units } => {
                self.node(*node)?.placement.get_or_insert_default().in_units += units;
                self.node(*owner)?.placement.get_or_insert_default().out_units += units;
            }
            LogEvent::ReadInputs { node, reads } => {
                let placed = self.node(*node)?.placement.get_or_insert_default();
                placed.local_bytes += reads.local;
                placed.shared_bytes += reads.shared;
                placed.missed_bytes += reads.missed;
                let all = placed.local_bytes + placed.shared_bytes;
                placed.local_byte_share = Some(placed.local_bytes as f64 / all.max(1) as f64);
            }
            LogEvent::Used { usage, .. } => {
                self.report.usage = Some(self.report.usage.unwrap_or_default().plus(*usage));
            }
            LogEvent::ReadLocally { node, bytes } => {
                self.node(*node)?.placement.get_or_insert_default().local_bytes += bytes;
            }
            LogEvent::Reopened { stage, units, .. } => {
                let stage = self.stage(*stage)?;
                let units = stage.finished_units.min(*units);
                stage.finished_units -= units;
                stage.redoing_units += units;
            }
            LogEvent::WrongResults { node, units, .. } => self.node(*node)?.wrong_units += units,
            LogEvent::Occupied(_) => {}
            LogEvent::Ended { attempt, outcome, cause } => {
                self.end_attempt(at, *attempt, *outcome, cause.as_deref())?
            }
            LogEvent::Struck { node, strikes, blacklisted, cause, .. } => {
                let node = self.node(*node)?;
                (node.strikes, node.blacklisted) = (*strikes, *blacklisted);
                node.strike_causes.push(cause.clone());
            }
            LogEvent::Returned { node } => {
                let node = self.node(*node)?;
                (node.strikes, node.blacklisted) = (0, false);
            }
            LogEvent::Ranked { node, rank, incapable } => {
                let time = self.job_time(at);
                let node = self.node(*node)?;
                if node.rank != *rank {
                    node.rank_history.push((time, *rank));
                }
                (node.rank, node.incapable) = (*rank, *incapable);
            }
            LogEvent::Injected { written, fired_before } => {
                let unfired = written.iter().map(|fault| (fault.clone(), 0));
                self.report.faults_fired = unfired.chain(fired_before.clone()).collect();
                self.written_faults.clone_from(written);
            }
            LogEvent::Fired { fault, times } => {
                let of_node = self.report.faults.get_mut(*fault)?;
                of_node.fired += times;
                let written = self.written_faults.get(*fault).unwrap_or(&of_node.fault);
                *self.report.faults_fired.entry(written.clone()).or_default() += times;
            }
            LogEvent::Counted { counters } => add_counters(&mut self.report.counters, counters),
            LogEvent::Abridged => _ = self.unlisted.get_or_insert_default(),
            LogEvent::Over { status, error, .. } => {
                (self.report.status, self.report.error) = (*status, error.clone());
                let unlisted = self.unlisted.iter().flat_map(HashMap::keys);
                for attempt in self.running.keys().chain(unlisted).copied().collect::<Vec<_>>() {
                    self.end_attempt(at, attempt, Outcome::Cancelled, Some("the job ended"));
                }
                self.report.nodes.iter_mut().for_each(|node| node.connected = false);
            }
        }
        Some(())
    }

    fn start_attempt(&mut self, at: f64, row: AttemptRow) -> Option<()> {
        self.stage(row.stage)?.start.get_or_insert(row.start);
        let load = self.loads.get_mut(row.node.index())?;
        if load.attempts == 0 {
            load.since = at;
        }
        load.attempts += 1;
        load.units += row.units;
        self.stage = row.stage;
        self.outcomes[Outcome::Running as usize] += 1;
        if let Some(unlisted) = &mut self.unlisted {
            unlisted.insert(row.id, row);
        } else {
            self.running.insert(row.id, self.rows.len());
            self.rows.push(row);
        }
        Some(())
    }

    fn end_attempt(
        &mut self,
        at: f64,
        attempt: AttemptId,
        outcome: Outcome,
        cause: Option<&str>,
    ) -> Option<()> {
        let end = Some(self.job_time(at));
        let mut unlisted = self.unlisted.as_mut().and_then(|unlisted| unlisted.remove(&attempt));
        let row = match &mut unlisted {
            Some(row) => row,
            None => self.rows.get_mut(self.running.remove(&attempt)?),
        };
        (row.end, row.outcome, row.cause) = (end, outcome, cause.map(Arc::from));
        self.failures_in_a_row = if outcome == Outcome::Failed { self.failures_in_a_row + 1 } else { 0 };
        self.outcomes[Outcome::Running as usize] -= 1;
        self.outcomes[outcome as usize] += 1;
        let (load, node) = (&mut self.loads[row.node.index()], &mut self.report.nodes[row.node.index()]);
        load.attempts -= 1;
        load.units -= row.units;
        node.busy_seconds += if load.attempts == 0 { at - load.since } else { 0.0 };
        node.tasks += u64::from(outcome == Outcome::Done);
        self.ledger.on_attempt_ended(row.node, outcome, load.units);
        self.forecast.on_attempt_ended(row.node, load.units);
        unlisted.into_iter().filter(|_| outcome.went_wrong()).for_each(|row| self.rows.push(row));
        Some(())
    }

    fn named(&self, row: &AttemptRow) -> AttemptReport {
        let &AttemptRow { id, stage, task, node, start, end, units, subtasks, origin, outcome, ref cause } =
            row;
        let (stage, node) =
            (self.report.stages[stage.index()].name.clone(), self.report.nodes[node.index()].name.clone());
        let (task, cause) = (task.0, cause.as_deref().map(str::to_owned));
        AttemptReport {
            stage,
            task,
            node,
            start,
            end,
            units,
            subtasks,
            origin,
            outcome,
            cause,
            wrong_units: 0,
            id,
        }
    }

    /// How far the job is, `now` seconds after the master started. `None` until a stage is planned.
    pub fn progress(&self, now: f64) -> Option<Progress> {
        self.forecast.progress(&self.report, self.stage, self.job_time(now))
    }

    /// The report of a job that has had no other run, `now` seconds after the master started.
    pub fn report(&self, now: f64) -> Report {
        Runs { earlier: &[], latest: self }.report(0, now)
    }

    /// This run's part of the report, without the first `first` attempts. `Runs` adds the diagnosis.
    pub(super) fn report_from(&self, first: usize, now: f64) -> Report {
        let now = if self.report.status == JobStatus::Running { now } else { self.latest };
        let mut report = self.report.clone();
        report.attempts = (first..self.rows.len()).map(|place| self.named(self.rows.get(place))).collect();
        self.forecast.fill_in(&mut report, self.stage, self.job_time(now));
        report.unix_time = self.unix_start.map(|start| start + now);
        let ratio = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        report.seconds = self.job_time(now);
        report.most_nodes = self.ledger.seats.most_nodes;
        report.wait_seconds = self.first_task.unwrap_or(now);
        let reusable =
            (0..).zip(&report.stages).filter(|(index, _)| !self.rechecks.contains(&StageIndex(*index)));
        let (reused, units) = reusable.fold((0, 0), |(r, u), (_, s)| (r + s.reused_units, u + s.units));
        report.reused_fraction = ratio(reused, units);
        let is_busy = |node: usize| self.loads[node].attempts > 0;
        node_state::fill_in(&mut report, &self.ledger, is_busy);
        let (mut moved, mut located, mut shared, mut read) = (0, 0, 0, 0);
        for (node, load) in report.nodes.iter_mut().zip(&self.loads) {
            node.busy_seconds += if load.attempts > 0 { now - load.since } else { 0.0 };
            if let Some(placed) = &mut node.placement {
                let all = placed.local_units + placed.in_units + placed.out_units;
                [placed.local_share, placed.in_share, placed.out_share] =
                    [placed.local_units, placed.in_units, placed.out_units].map(|units| ratio(units, all));
                moved += placed.in_units;
                located += placed.in_units + placed.local_units;
                shared += placed.shared_bytes;
                read += placed.local_byte_share.map_or(0, |_| placed.local_bytes + placed.shared_bytes);
            }
        }
        report.transferred_fraction = (located > 0).then(|| ratio(moved, located));
        report.shared_fraction = (read > 0).then(|| ratio(shared, read));
        // A node may be known only from an earlier master's journal.
        report.nodes.retain(|node| node.cores > 0 || node.strikes > 0 || node.placement.is_some());
        sort_nodes(&mut report.nodes);
        report
    }
}
