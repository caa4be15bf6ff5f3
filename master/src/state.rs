//! The master's state: feeds the scheduler its events, and carries out its actions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::events::{self, Happening, Record};
use marla_common::fault::{FaultKind, MASTER};
use marla_common::job::{Counters, MAP, PlannedNode, Role, Stage, add_counters};
use marla_common::ranks::RankProfile;
use marla_common::report::{Fold, Report};
use marla_common::text::counted;
use marla_common::wire::Finished;
use marla_common::{Error, NodeId, StageIndex, Unit, UnitSet, fs};
use marla_scheduler::{Action, Event, PlanRequest, PlannedStage, Scheduler};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::Notify;
use crate::injection::{Injection, Moment};
use crate::journal::{Entry, Memory};
use crate::locality::{self, Span};
use crate::planner::{Planner, Question, Reused};
use crate::recorder::Recorder;
use crate::sessions::Link;

pub struct KnownStage {
    pub stage: Stage,
    spans: Vec<Span<NodeId>>,
    /// The units whose counters are in the report: a redo must not count them again.
    counted: UnitSet,
}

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
    /// Set by a long pause, in which another master may have taken over; cleared once the directory says not.
    pub doubts_since: Option<Instant>,
    pub last_movement: Instant,
    pub started: Instant,
    last_awake: Instant,
    strikes: BTreeMap<String, u32>,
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
        let started = Happening::Started {
            version: events::VERSION,
            job: planner.job.spec.kind.clone(),
            policy: options.rules.policy.name().into(),
            emulated: options.is_emulated(),
            faults: options.faults.iter().map(|fault| fault.text.clone()).collect(),
        };
        let mut state = Self {
            scheduler: Scheduler::new(options.rules.clone(), store.epoch),
            injection: Injection::new(&options.faults, &memory.spent_faults),
            flushes: options.sync || fs::is_networked(&store.scratch) || fs::is_networked(&store.staging),
            random: ChaCha8Rng::seed_from_u64(store.id.0),
            planner: Arc::new(planner),
            recorder,
            fold: Fold::default(),
            notify,
            ranks,
            ids: HashMap::new(),
            links: BTreeMap::new(),
            starting: BTreeSet::new(),
            sessions: 0,
            open_streams: 0,
            stages: Vec::new(),
            skipped: BTreeMap::new(),
            question: None,
            own_faults: Vec::new(),
            failure: None,
            is_closing: false,
            doubts_since: None,
            last_movement: now,
            started: now,
            last_awake: now,
            strikes: memory.strikes,
            driver,
        };
        state.log(started);
        for name in state.strikes.keys().cloned().collect::<Vec<_>>() {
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
                Action::Dismiss(node) => {
                    self.log_timesheet(node);
                    self.links.remove(&node);
                    self.injection.on_gone(&self.fold.current().nodes[node.index()].name);
                }
                Action::Keep { stage, node, finished } => self.keep(stage, node, &finished),
                Action::Log(happening) => self.log(happening),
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

    pub fn log(&mut self, happening: Happening) {
        let record = Record { at: self.age(), happening };
        self.announce(&record.happening);
        self.fold.add(&record);
        match &record.happening {
            Happening::Struck { node, strikes, .. } => {
                self.recorder.journal(&Entry::Strikes { node: self.name(*node).into(), strikes: *strikes });
            }
            Happening::Finished { .. }
            | Happening::Planned { .. }
            | Happening::Joined { .. }
            | Happening::Left { .. } => {
                self.last_movement = self.last_awake;
            }
            _ => {}
        }
        self.recorder.event(record);
    }

    fn keep(&mut self, index: StageIndex, node: NodeId, finished: &[Finished]) {
        let (name, basis) = (self.name(node).into(), self.stages[index.index()].stage.basis);
        self.recorder.journal(&Entry::Units { stage: index, basis, node: name, finished: finished.into() });
        self.time_units(node, index, finished);
        let KnownStage { stage, spans, counted } = &mut self.stages[index.index()];
        let mut counters = Counters::new();
        for done in finished.iter().filter(|done| !done.counters.is_empty()) {
            if !counted.contains(done.unit) {
                counted.insert(done.unit);
                add_counters(&mut counters, &done.counters);
            }
        }
        let placed = finished.iter().map(|done| done.unit).filter(|_| stage.role != Role::Pinned);
        let mut happenings = locality::locate(spans, node, placed);
        happenings.extend((!counters.is_empty()).then_some(Happening::Counted { counters }));
        happenings.into_iter().for_each(|happening| self.log(happening));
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
            (self.strikes.get(name).copied().unwrap_or(0), self.ranks.nodes.get(name).copied());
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

    pub fn describe(&self, stage: StageIndex, unit: Unit) -> String {
        self.planner.job.plan.describe(&self.stages[stage.index()].stage, unit)
    }

    pub fn report(&self) -> Report {
        self.fold.report(self.age())
    }

    /// Seconds since the master started.
    pub fn age(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn job_time(&self) -> Duration {
        let first = self.fold.first_task().map_or(Duration::MAX, Duration::from_secs_f64);
        self.started.elapsed().saturating_sub(first)
    }

    fn arm_faults(&mut self) {
        if !self.injection.is_waiting() || self.fold.first_task().is_none() || self.is_closing {
            return;
        }
        let report = self.fold.current();
        let map = report.stages.iter().find(|stage| stage.name == MAP);
        let progress = map.map_or(0.0, |stage| stage.finished_units as f64 / stage.units.max(1) as f64);
        let attempts_of = |name: &str| match name {
            MASTER => self.fold.attempts(),
            _ => self.ids.get(name).map_or(0, |&node| self.scheduler.attempts_given(node)),
        };
        let moment = Moment { job_time: self.job_time(), progress, attempts_of };
        for name in self.injection.arm(moment) {
            match self.ids.get(&name).and_then(|node| self.links.get(node)) {
                _ if name == MASTER => drop(self.deliver_faults(MASTER)),
                link => link.map_or((), Link::wake),
            }
        }
    }

    /// The stage to plan next, if one is wanted and can be planned yet.
    pub fn take_question(&mut self) -> Option<Question> {
        let needs_nodes = self.planner.job.plan.needs_nodes();
        let request = self.question.take_if(|_| !needs_nodes || self.scheduler.has_quorum())?;
        let cluster = self.planner.job.options.cluster.as_ref();
        let planned = |&node: &NodeId| {
            let name = self.name(node);
            let rack = cluster
                .and_then(|cluster| cluster.node(name))
                .map(|node| node.rack.clone())
                .unwrap_or_default();
            PlannedNode {
                name: name.to_owned(),
                rack,
                ranked: self.scheduler.ranked(node).unwrap_or_default(),
            }
        };
        self.scheduler.is_current(request).then(|| Question {
            request,
            finished: (0..request.stage.0).map(|stage| self.scheduler.pieces(StageIndex(stage))).collect(),
            before: self.stages.get(request.stage.index()).map(|known| known.stage.clone()),
            nodes: self.links.keys().filter(|_| needs_nodes).map(planned).collect(),
            had_stragglers: self.scheduler.had_stragglers(),
            mixed_kernels: self.fold.current().kernel == "mixed",
        })
    }

    pub fn on_planned(
        &mut self,
        request: PlanRequest,
        stage: Stage,
        reused: Reused,
        spans: Vec<Span<String>>,
    ) {
        if !self.scheduler.is_current(request) {
            return;
        }
        let producers: Vec<_> = reused.nodes.iter().map(|name| self.node_id(name)).collect();
        let spans: Vec<_> = (spans.into_iter())
            .map(|span| Span {
                units: span.units,
                holders: span.holders.iter().map(|name| self.node_id(name)).collect(),
            })
            .collect();
        let planned = PlannedStage {
            name: stage.name.clone(),
            units: stage.units,
            bytes: stage.bytes,
            role: stage.role,
            basis: stage.basis,
            may_skip: stage.may_skip,
            homes: locality::lanes(&spans, 0..1),
            replicas: locality::lanes(&spans, 1..usize::MAX),
            reused: reused
                .units
                .into_iter()
                .map(|(unit, node, piece)| (unit, producers[node as usize], piece))
                .collect(),
        };
        match self.stages.get_mut(request.stage.index()) {
            Some(known) => {
                if known.stage.basis != stage.basis {
                    self.skipped.split_off(&(request.stage, 0));
                }
                (known.stage, known.spans) = (stage, spans);
            }
            None => {
                let counted = planned.reused.iter().map(|&(unit, ..)| unit).collect();
                self.stages.push(KnownStage { stage, spans, counted });
                if !reused.counters.is_empty() {
                    self.log(Happening::Counted { counters: reused.counters });
                }
            }
        }
        self.feed(Event::Planned { request, stage: planned });
    }
}
