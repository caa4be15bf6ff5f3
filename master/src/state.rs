//! The master's state: feeds the scheduler its events, and carries out its actions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::events::{self, LogEvent, Record};
use marla_common::fault::FaultKind;
use marla_common::text::counted;
use marla_common::{Error, NodeId, StageIndex, Unit};
use marla_report::Fold;
use marla_scheduler::{Action, Deaths, Event, PlanRequest, Scheduler, Strikes};
use marla_storage::fs;
use marla_storage::rank_profile::RankProfile;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::Notify;
use crate::injection::Injection;
use crate::journal::{Entry, Memory};
use crate::planner::Planner;
use crate::recorder::Recorder;
use crate::sessions::Link;
use crate::stages::KnownStage;

pub struct State {
    pub planner: Arc<Planner>,
    pub scheduler: Scheduler,
    pub recorder: Recorder,
    pub fold: Fold,
    pub notify: Notify,
    pub injection: Injection,
    pub ranks: RankProfile,
    pub random: ChaCha8Rng,
    pub flushes: bool,
    pub ids: HashMap<String, NodeId>,
    pub links: BTreeMap<NodeId, Link>,
    /// The nodes of `links` that came from each submitted allocation.
    pub allocations: HashMap<u32, BTreeSet<NodeId>>,
    pub starting: BTreeSet<String>,
    pub sessions: u64,
    pub open_streams: usize,
    pub stages: Vec<KnownStage>,
    /// What `--keep-going` left out: each unit's description and error.
    pub skipped: BTreeMap<(StageIndex, Unit), (String, Error)>,
    /// For the driver: a stage to plan, faults of its own to suffer, or the reason to end.
    pub question: Option<PlanRequest>,
    pub own_faults: Vec<FaultKind>,
    pub failure: Option<Error>,
    pub is_closing: bool,
    pub has_warned_of_size: bool,
    /// Set by a long pause, in which another master may have taken over; cleared once the directory says not.
    pub doubts_since: Option<Instant>,
    pub last_movement: Instant,
    /// When the report was last fetched with the page's token.
    pub last_viewed: Option<Instant>,
    pub started: Instant,
    last_awake: Instant,
    /// What earlier masters knew.
    pub memory: Memory,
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
        let (options, store, now) = (&planner.job.options, &planner.store, Instant::now());
        let started = LogEvent::Started {
            version: events::VERSION,
            job: planner.job.spec.kind.clone(),
            command: planner.job.command.clone(),
            policy: options.rules.policy.name().into(),
            emulated: options.is_emulated(),
            faults: options.faults.iter().map(|fault| fault.text.clone()).collect(),
        };
        let mut state = Self {
            scheduler: Scheduler::new(options.rules.clone(), store.epoch),
            injection: Injection::new(&options.faults, &memory.fired_faults),
            flushes: options.flushes_everything()
                || fs::is_networked(&store.scratch)
                || fs::is_networked(&store.staging),
            random: ChaCha8Rng::seed_from_u64(store.id.0),
            planner: Arc::new(planner),
            recorder,
            fold: Fold::default(),
            notify,
            ranks,
            ids: HashMap::new(),
            links: BTreeMap::new(),
            allocations: HashMap::new(),
            starting: BTreeSet::new(),
            sessions: 0,
            open_streams: 0,
            stages: Vec::new(),
            skipped: BTreeMap::new(),
            question: None,
            own_faults: Vec::new(),
            failure: None,
            is_closing: false,
            has_warned_of_size: false,
            doubts_since: None,
            last_movement: now,
            last_viewed: None,
            started: now,
            last_awake: now,
            memory,
            driver,
        };
        state.log(started);
        for name in state.memory.strikes.keys().cloned().collect::<Vec<_>>() {
            state.node_id(&name);
        }
        state
    }

    pub fn wake_driver(&self) {
        self.driver.notify_one();
    }

    /// The driver wakes at least this often, so a longer gap is a pause of the whole process.
    pub fn tick(&self) -> Duration {
        (self.planner.job.options.rules.lease / 10).min(Duration::from_millis(100))
    }

    fn notice_pause(&mut self) {
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut self.last_awake, now);
        if gap > self.tick() * 2 {
            if gap > self.planner.job.options.rules.lease / 2 {
                self.doubts_since = Some(now);
                self.wake_driver();
            }
            self.last_movement = now;
            self.feed(Event::Paused(gap - self.tick()));
        }
    }

    /// An answer renews a lease, which only the job's current master may do.
    pub fn may_answer(&mut self) -> bool {
        self.notice_pause();
        self.doubts_since.is_none()
    }

    pub fn feed(&mut self, event: Event) {
        self.feed_from(None, event);
    }

    /// `asker` is about to get its orders, and needs no waking.
    pub fn feed_from(&mut self, asker: Option<NodeId>, event: Event) {
        if !matches!(event, Event::Paused(_)) {
            self.notice_pause();
        }
        for action in self.scheduler.handle(self.last_awake - self.started, event) {
            match action {
                Action::Wake(node) => {
                    self.links.get(&node).filter(|_| Some(node) != asker).map_or((), Link::wake)
                }
                Action::Dismiss(node) => self.unlink(node),
                Action::Keep { stage, node, attempt, finished } => self.keep(stage, node, attempt, &finished),
                Action::RememberStrikes { node, strikes: Strikes { count, was_caught } } => {
                    let node = self.name(node).into();
                    self.recorder.journal(&Entry::Strikes { node, strikes: count, caught: was_caught });
                }
                Action::RememberDeaths { stage, unit, deaths: Deaths { all, alone } } => {
                    let inputs_hash = self.stages[stage.index()].stage.inputs_hash;
                    self.recorder.journal(&Entry::Deaths { stage, inputs_hash, unit, all, alone });
                }
                Action::NameLongRun { attempt, stage, unit, seconds, longest_peer } => {
                    let name = self.describe(stage, unit);
                    self.log(LogEvent::LongRun { attempt, unit, name, seconds, longest_peer });
                }
                Action::Log(log_event) => self.log(log_event),
                Action::Plan(request) => {
                    self.question = Some(request);
                    self.wake_driver();
                }
                Action::Skip { stage, unit, error } => {
                    drop(self.skipped.insert((stage, unit), (self.describe(stage, unit), error)))
                }
                Action::Abort { unit: None, error } => self.fail(error),
                Action::Abort { unit: Some((stage, unit)), error } => {
                    let times = counted(self.planner.job.options.rules.attempts.into(), "time");
                    let error = self.with_advice(stage, error);
                    self.fail(error.at(format!("{} failed {times}", self.describe(stage, unit))));
                }
            }
        }
        self.arm_faults();
    }

    /// The first reason to end is the one that is reported.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.wake_driver();
    }

    pub fn log(&mut self, log_event: LogEvent) {
        let record = Record { at: self.age(), log_event };
        self.announce(&record.log_event);
        self.fold.add(&record);
        match &record.log_event {
            LogEvent::Finished { .. }
            | LogEvent::Planned { .. }
            | LogEvent::Joined { .. }
            | LogEvent::Left { .. } => {
                self.last_movement = self.last_awake;
            }
            _ => {}
        }
        self.recorder.event(record);
    }

    pub fn name(&self, node: NodeId) -> &str {
        &self.fold.current().nodes[node.index()].name
    }

    pub fn node_id(&mut self, name: &str) -> NodeId {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let id = NodeId(self.ids.len() as u32);
        self.ids.insert(name.to_owned(), id);
        let (strikes, ranked) =
            (self.memory.strikes.get(name).copied().unwrap_or_default(), self.ranks.nodes.get(name).copied());
        self.feed(Event::Named { name: name.to_owned(), strikes, ranked });
        id
    }

    pub fn no_longer_starting(&mut self, name: &str) -> bool {
        let was_starting = self.starting.remove(name);
        if was_starting {
            self.feed(Event::Starting(self.starting.len() as u32));
            self.wake_driver();
        }
        was_starting
    }

    /// Seconds since the master started.
    pub fn age(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn job_time(&self) -> Duration {
        let first = self.fold.first_task().map_or(Duration::MAX, Duration::from_secs_f64);
        self.started.elapsed().saturating_sub(first)
    }
}
