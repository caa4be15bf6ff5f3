//! One simulated job: feeds its scheduler as a master would, and carries out its actions.

mod allocations;
mod nodes;
mod pooled;

use std::cell::RefCell;
use std::time::Duration;

use marla_common::cluster::Pace;
use marla_common::events::{self, JobStatus, LogEvent, TimedEvent};
use marla_common::fault::When;
use marla_common::ranks::Ranked;
use marla_common::{AttemptId, Epoch, Error, NodeId, Result, StageIndex};
use marla_report::{Fold, Report};
use marla_scheduler::worker::{SlotId, WorkerMachine};
use marla_scheduler::{Action, Event, PlanRequest, Scheduler};
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::faults::{Faults, Moment};
use super::scene::{MAP_STAGE, Scene};
use super::surroundings::{JobNumber, Surroundings};
use allocations::Allocation;

pub use allocations::CoreUse;

/// How long the master takes to hear of a worker's news. The rest of a round trip is counted in the task's cost.
const NEWS_DELAY: Duration = Duration::from_micros(20);

#[derive(Clone, Copy)]
pub enum Step {
    Tick,
    UnitEnd {
        node: NodeId,
        slot: SlotId,
        attempt: AttemptId,
    },
    Pull(NodeId),
    Heartbeat(NodeId),
    /// One of this node's faults is due.
    Fault(NodeId),
    /// The node's allocation starts or ends.
    AllocationDue(NodeId),
    Launcher,
    Plan {
        stage: StageIndex,
        serial: u32,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum NodeState {
    Joined,
    /// Its session is over, and it will join again.
    Dismissed,
    Dead,
}

/// What the model adds to an attempt that a worker holds.
struct AttemptModel {
    id: AttemptId,
    stage: StageIndex,
    ordinal: u64,
    earlier_failures: u32,
    /// No unit starts before this, which stands for the cost of fetching and opening a task.
    ready: Duration,
    /// How many times as long as usual its units take.
    luck: f64,
}

struct Node {
    machine: WorkerMachine,
    slots: u32,
    attempts: Vec<AttemptModel>,
    /// Whether its machine has asked for a pull that has not yet reached the master.
    has_news: bool,
    state: NodeState,
    allocation: Allocation,
    pace: Pace,
    faults: Faults,
    /// Its pulls on the agenda at any other time are out of date, and are skipped.
    next_pull: Duration,
    /// When it pulls if it has no news. Each pull moves this later. The agenda has one entry for it, which is moved when
    /// it comes up too early.
    heartbeat: Option<Duration>,
    mute_until: Duration,
}

/// What a run leaves.
pub struct Simulated {
    pub report: Report,
    /// As they were at the end.
    pub ranks: Vec<Ranked>,
    pub core_use: CoreUse,
}

pub struct World<'a> {
    scene: &'a Scene<'a>,
    scheduler: Scheduler,
    fold: Fold,
    now: Duration,
    /// When the job was submitted. Its events count from then.
    began: Duration,
    number: JobNumber,
    surroundings: &'a RefCell<Surroundings>,
    /// Ticks on the agenda at any other time are out of date, and are skipped.
    next_tick: Duration,
    nodes: Vec<Node>,
    random: ChaCha8Rng,
    mapped_units: u64,
    /// Faults that wait for a share of the map stage, the latest first.
    milestones: Vec<(f64, NodeId)>,
    /// How long the latest allocation was queued.
    queue_wait: Duration,
    core_use: CoreUse,
    ending: Option<Result<()>>,
}

impl<'a> World<'a> {
    pub(super) fn new(
        scene: &'a Scene<'a>,
        surroundings: &'a RefCell<Surroundings>,
        number: JobNumber,
        now: Duration,
    ) -> Self {
        let (options, scheduler) = (&scene.options, Scheduler::new(scene.options.rules.clone(), Epoch(1)));
        let nodes = scene.cluster.nodes.iter().map(|node| {
            let slots = options.slots(options.cores.unwrap_or(node.cores), u64::MAX);
            Node {
                machine: WorkerMachine::new(slots, scheduler.shares_cursor()),
                slots,
                attempts: Vec::new(),
                has_news: false,
                state: NodeState::Dead,
                allocation: Allocation::None,
                pace: node.pace_with(slots),
                faults: Faults::of(&node.name, &options.faults),
                next_pull: Duration::MAX,
                heartbeat: None,
                mute_until: Duration::ZERO,
            }
        });
        Self {
            scene,
            nodes: nodes.collect(),
            scheduler,
            fold: Fold::default(),
            now,
            began: now,
            number,
            surroundings,
            next_tick: Duration::MAX,
            random: crate::random(scene.seed, "world"),
            mapped_units: 0,
            milestones: Vec::new(),
            queue_wait: Duration::ZERO,
            core_use: CoreUse::default(),
            ending: None,
        }
    }

    /// Runs a job that has the cluster to itself.
    pub(super) fn run_alone(scene: &Scene) -> Result<Simulated> {
        let surroundings = RefCell::new(Surroundings::new(scene));
        let mut world = World::new(scene, &surroundings, 0, Duration::ZERO);
        world.begin();
        world.join_all();
        while !world.has_ended() {
            let (at, _, due) = surroundings.borrow_mut().next_step()?;
            world.take_step(at, due);
        }
        world.finish()
    }

    pub(super) fn take_step(&mut self, at: Duration, due: Step) {
        self.now = at;
        match due {
            Step::UnitEnd { node, slot, attempt } => self.end_unit(node, slot, attempt),
            Step::Pull(node) if self.nodes[node.index()].next_pull == at => self.pull(node),
            Step::Tick if self.next_tick == at => {
                self.next_tick = Duration::MAX;
                self.feed(None, Event::Tick);
            }
            Step::Pull(_) | Step::Tick => {}
            Step::Heartbeat(node) => self.on_heartbeat(node),
            Step::Fault(node) => self.inject_faults(node),
            Step::AllocationDue(node) => self.on_allocation_due(node),
            Step::Launcher => self.on_launcher_due(),
            Step::Plan { stage, serial } => self.plan(PlanRequest { stage, serial }),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub(super) fn finish(mut self) -> Result<Simulated> {
        self.ending.take().transpose()?;
        self.log(LogEvent::Over { status: JobStatus::Succeeded, error: None, stop: None });
        let ranks = self.ids().map(|node| self.scheduler.ranked(node).unwrap_or_default()).collect();
        let report = self.fold.report((self.now - self.began).as_secs_f64());
        self.ids().for_each(|node| self.end_allocation(node));
        Ok(Simulated { report, ranks, core_use: self.core_use })
    }

    fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    fn moment(&self) -> Moment {
        Moment { now: self.now, progress: self.mapped_units as f64 / self.scene.shape.units as f64 }
    }

    fn schedule(&mut self, at: Duration, due: Step) {
        self.surroundings.borrow_mut().schedule(at.max(self.now), self.number, due);
    }

    fn log(&mut self, log_event: LogEvent) {
        self.fold.add(&TimedEvent { at: (self.now - self.began).as_secs_f64(), log_event });
    }

    /// How many nodes there are, without their twins.
    fn first_nodes(&self) -> usize {
        self.nodes.len() / if self.scene.model.allocation.is_some() { 2 } else { 1 }
    }

    /// Starts the master. It knows the nodes' names, and waits for workers.
    pub(super) fn begin(&mut self) {
        let policy = self.scene.options.rules.policy.0.to_string();
        let (version, job) = (events::VERSION, String::new());
        let (faults, written) =
            self.scene.options.faults.iter().map(|fault| (fault.text.clone(), fault.written.clone())).unzip();
        self.log(LogEvent::Started {
            version,
            job,
            policy,
            emulated: true,
            faults,
            command: String::new(),
            earlier_runs: None,
            is_pooled: false,
            has_task_count: self.scene.options.rules.granularity.is_some(),
        });
        self.log(LogEvent::Injected { written, fired_before: Default::default() });
        self.feed(None, Event::Starting(1));
        for (id, node) in self.ids().zip(&self.scene.cluster.nodes) {
            let ranked = self.scene.ranks.as_ref().map(|ranks| ranks[id.index() % self.first_nodes()]);
            self.feed(None, Event::Named { name: node.name.clone(), strikes: Default::default(), ranked });
        }
    }

    /// Every node but the twins joins at once. They ask in a random order, as real ones do.
    fn join_all(&mut self) {
        let mut order: Vec<_> = self.ids().take(self.first_nodes()).collect();
        for &id in &order {
            self.join(id);
            for when in self.nodes[id.index()].faults.moments() {
                match when {
                    When::After(time) => self.schedule(time, Step::Fault(id)),
                    When::Progress(share) => self.milestones.push((share, id)),
                    When::Attempts { .. } => {}
                }
            }
        }
        self.milestones.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.feed(None, Event::Starting(0));
        self.begin_allocations(&order);
        order.shuffle(&mut self.random);
        (1..).zip(order).for_each(|(place, node)| self.pull_at(node, self.now + Duration::from_nanos(place)));
    }

    /// `asker` is about to get its orders, and needs no waking.
    fn feed(&mut self, asker: Option<NodeId>, event: Event) {
        for action in self.scheduler.handle(self.now, event) {
            if let Action::Keep { finished, .. } = &action {
                self.core_use.useful += finished.iter().map(|done| f64::from(done.seconds)).sum::<f64>();
            }
            match action {
                Action::Wake(node) if Some(node) != asker => self.pull_at(node, self.now + NEWS_DELAY),
                Action::Wake(_) | Action::Skip { .. } => {}
                Action::RememberStrikes { .. }
                | Action::RememberDeaths { .. }
                | Action::NameLongRun { .. }
                | Action::WarnOfShortAllocations { .. } => {}
                Action::Dismiss(node) => self.end_session(node, NodeState::Dismissed),
                Action::Keep { stage: MAP_STAGE, node, finished, .. } => {
                    let Some(blocks) = &self.scene.blocks else { continue };
                    for unit in finished.iter().map(|done| done.unit) {
                        let owner = (!blocks.is_at(unit, node)).then(|| blocks.holders[unit as usize][0]);
                        self.log(LogEvent::Located { node, owner, units: 1 });
                    }
                }
                Action::Keep { .. } => {}
                Action::Log(log_event) => self.log(log_event),
                Action::Plan(PlanRequest { stage, serial }) => {
                    self.schedule(self.now + self.scene.time_before(stage), Step::Plan { stage, serial });
                }
                Action::Abort { error, .. } => self.ending = Some(Err(Error::failed(error.message))),
            }
        }
        let deadline = self.scheduler.next_deadline().map(|deadline| deadline.max(self.now));
        if let Some(deadline) = deadline.filter(|&deadline| deadline < self.next_tick) {
            self.next_tick = deadline;
            self.schedule(deadline, Step::Tick);
        }
    }

    fn plan(&mut self, request: PlanRequest) {
        match self.scene.stage(request.stage) {
            Some(stage) => self.feed(None, Event::Planned { request, stage }),
            None => self.ending = Some(Ok(())),
        }
    }
}
