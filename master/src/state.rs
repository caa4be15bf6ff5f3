//! The master's state, behind one lock. It feeds the scheduler its events, and carries out its actions.
//!
//! Each part that has rules of its own is a type of its own. What needs several parts at once is in `sessions.rs`,
//! `stages.rs` and `faults.rs`; what is said to the user is in `notices.rs` and `advice.rs`.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use marla_common::events::{self, LogEvent, TimedEvent};
use marla_common::text::counted;
use marla_common::{Error, NodeId};
use marla_report::Fold;
use marla_scheduler::{Action, Deaths, Event, PlanRequest, Scheduler, Strikes};
use marla_storage::rank_profile::RankProfile;

use crate::abridging::{ATTEMPTS_IN_FULL, Abridger};
use crate::allocation_ends::AllocationEnds;
use crate::injection::Injection;
use crate::journal::{Entry, Memory};
use crate::liveness::Liveness;
use crate::planner::Planner;
use crate::recorder::Recorder;
use crate::roster::{Link, Roster};
use crate::stage_table::StageTable;
use crate::{Notify, trace};

pub struct State {
    pub planner: Arc<Planner>,
    pub scheduler: Scheduler,
    pub roster: Roster,
    pub allocation_ends: AllocationEnds,
    pub stages: StageTable,
    pub injection: Injection,
    pub liveness: Liveness,
    pub recorder: Recorder,
    /// The report so far.
    pub fold: Fold,
    pub notify: Notify,
    /// What earlier masters knew, and the ranks that the user gave.
    pub memory: Memory,
    pub ranks: RankProfile,
    /// A stage for the driver to have planned.
    pub plan_request: Option<PlanRequest>,
    /// The reason for the driver to end the job.
    pub failure: Option<Error>,
    /// Set once the driver has begun to end the job, for any reason.
    pub is_closing: bool,
    abridger: Option<Abridger>,
    /// In a pool: the slots that the job could have there alone, and whether more nodes are coming.
    pub pool_slots: Option<(u64, bool)>,
    /// Notified after each event, for a pool to be told what the job now wants.
    pub changes: Arc<tokio::sync::Notify>,
    driver: Arc<tokio::sync::Notify>,
}

impl State {
    pub fn new(
        planner: Planner,
        recorder: Recorder,
        memory: Memory,
        ranks: RankProfile,
        notify: Notify,
        driver: Arc<tokio::sync::Notify>,
    ) -> Self {
        let (options, store) = (&planner.job.options, &planner.store);
        let started = LogEvent::Started {
            version: events::VERSION,
            job: planner.job.spec.kind.clone(),
            command: planner.job.command.clone(),
            policy: options.rules.policy.0.to_string(),
            emulated: options.is_emulated(),
            faults: options.faults.iter().map(|fault| fault.text.clone()).collect(),
            earlier_runs: Some(planner.earlier_runs.epochs.clone()),
            is_pooled: options.pool.is_some(),
            has_task_count: options.rules.granularity.is_some(),
        };
        let written = Vec::from_iter(options.faults.iter().map(|fault| fault.written.clone()));
        let injected = (!written.is_empty() || !memory.faults_fired.is_empty())
            .then(|| LogEvent::Injected { written, fired_before: memory.faults_fired.clone() });
        let mut state = Self {
            scheduler: Scheduler::new(options.rules.clone(), store.epoch),
            roster: Roster::default(),
            allocation_ends: AllocationEnds::default(),
            stages: StageTable::default(),
            injection: Injection::new(&options.faults, &memory.spent_faults),
            liveness: Liveness::new(options.rules.lease),
            planner: Arc::new(planner),
            recorder,
            fold: Fold::default(),
            notify,
            memory,
            ranks,
            plan_request: None,
            failure: None,
            is_closing: false,
            pool_slots: None,
            changes: Arc::default(),
            abridger: None,
            driver,
        };
        [started].into_iter().chain(injected).for_each(|event| state.log(event));
        let unix_time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        state.log(LogEvent::Dated { output: state.planner.job.spec.output.path.to_string(), unix_time });
        for name in state.memory.strikes.keys().cloned().collect::<Vec<_>>() {
            state.node_id(&name);
        }
        state
    }

    pub fn wake_driver(&self) {
        self.driver.notify_one();
    }

    fn notice_pause(&mut self) {
        if let Some(pause) = self.liveness.wake() {
            self.feed(Event::Paused(pause));
        }
    }

    /// An answer renews a worker's lease, which only the job's current master may do.
    pub fn may_answer(&mut self) -> bool {
        self.notice_pause();
        self.liveness.doubts_since().is_none()
    }

    pub fn feed(&mut self, event: Event) {
        self.feed_from(None, event);
    }

    /// `asker` is about to get its orders in the answer to its pull, so it need not be woken.
    pub fn feed_from(&mut self, asker: Option<NodeId>, event: Event) {
        if !matches!(event, Event::Paused(_)) {
            self.notice_pause();
        }
        for action in self.scheduler.handle(self.liveness.age_when_awake(), event) {
            if asker.is_none_or(|asker| action != Action::Wake(asker)) {
                self.carry_out(action);
            }
        }
        self.arm_faults();
        self.changes.notify_one();
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Wake(node) => self.roster.links().get(&node).map_or((), Link::wake),
            Action::Dismiss(node) => self.unlink(node),
            Action::Keep { stage, node, attempt, finished } => {
                trace::results(&self.fold, stage, attempt, &finished);
                self.keep(stage, node, attempt, &finished);
            }
            Action::RememberStrikes { node, strikes: Strikes { count, was_caught } } => {
                let node = self.name(node).into();
                self.recorder.journal(&Entry::Strikes { node, strikes: count, caught: was_caught });
            }
            Action::RememberDeaths { stage, unit, deaths: Deaths { all, alone } } => {
                let inputs_hash = self.stages[stage].inputs_hash;
                self.recorder.journal(&Entry::Deaths { stage, inputs_hash, unit, all, alone });
            }
            Action::NameLongRun { attempt, stage, unit, seconds, longest_peer } => {
                let name = self.stages.describe(stage, unit);
                self.log(LogEvent::LongRun { attempt, unit, name, seconds, longest_peer });
            }
            Action::WarnOfShortAllocations { stage, seconds, longest_allocation } => {
                self.warn_of_short_allocations(stage, seconds, longest_allocation)
            }
            Action::Log(event) => self.log(event),
            Action::Plan(request) => {
                self.plan_request = Some(request);
                self.wake_driver();
            }
            Action::Skip { stage, unit, error } => {
                self.log_given_up(stage, unit, &error);
                match &self.planner.job.exchange {
                    Some(exchange) => exchange.on_given_up(unit, error),
                    None => self.stages.leave_out(stage, unit, error),
                }
            }
            Action::Abort { unit: None, error } => self.fail(error),
            Action::Abort { unit: Some((stage, unit)), error } => {
                self.log_given_up(stage, unit, &error);
                self.stages.note_fatal(stage, unit, error.clone());
                let times = counted(self.planner.job.options.rules.attempts.into(), "time");
                let error = self.with_advice(stage, error);
                self.fail(error.at(format!("{} failed {times}", self.stages.describe(stage, unit))));
            }
        }
    }

    /// The first reason to end is the one that is reported.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.wake_driver();
    }

    pub fn log(&mut self, log_event: LogEvent) {
        // Otherwise the last bytes of one stage would count for the next.
        if matches!(log_event, LogEvent::Planned { .. }) {
            self.log_timesheets();
        }
        trace::event(&self.fold, &log_event);
        self.announce(&log_event);
        if let LogEvent::Finished { .. }
        | LogEvent::Planned { .. }
        | LogEvent::Grown { .. }
        | LogEvent::Joined { .. }
        | LogEvent::Left { .. } = log_event
        {
            self.liveness.note_movement();
        }
        let record = TimedEvent { at: self.age(), log_event };
        self.fold.add(&record);
        match &mut self.abridger {
            Some(abridger) => {
                abridger.pass(record, self.fold.occupancy(), |record| self.recorder.event(record))
            }
            None => self.recorder.event(record),
        }
        if self.abridger.is_none() && self.carries_values() && self.fold.attempts() >= ATTEMPTS_IN_FULL {
            self.abridger = Some(Abridger::default());
            self.log(LogEvent::Abridged);
        }
    }

    pub fn carries_values(&self) -> bool {
        self.planner.job.exchange.is_some()
    }

    pub fn name(&self, node: NodeId) -> &str {
        &self.fold.current().nodes[node.index()].name
    }

    /// Introduces the node to the scheduler, if this is the first mention of its name.
    pub fn node_id(&mut self, name: &str) -> NodeId {
        self.roster.id_of(name).unwrap_or_else(|| {
            let id = self.roster.add_name(name);
            let strikes = self.memory.strikes.get(name).copied().unwrap_or_default();
            self.feed(Event::Named {
                name: name.to_owned(),
                strikes,
                ranked: self.ranks.nodes.get(name).copied(),
            });
            id
        })
    }

    /// Seconds since the master started.
    pub fn age(&self) -> f64 {
        self.liveness.age().as_secs_f64()
    }

    /// The time since the first task was given out.
    pub fn job_time(&self) -> Duration {
        self.liveness
            .age()
            .saturating_sub(self.fold.first_task().map_or(Duration::MAX, Duration::from_secs_f64))
    }
}
