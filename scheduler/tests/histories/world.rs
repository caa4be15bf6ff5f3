//! Virtual time: a network that loses, repeats and reorders, faults until a set moment, and then calm.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use marla_common::piece::Piece;
use marla_common::stage::Role;
use marla_common::wire::{Finished, Orders, Rejection, Status};
use marla_common::{AttemptId, Epoch, Error, NodeId, StageIndex, Unit};
use marla_scheduler::{Event, PlanRequest};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::master::{JournalLine, Master};
use crate::oracle::{Coverage, Oracle};
use crate::scenario::{Scenario, truth};
use crate::worker::{Vice, Worker};

/// A worker, and the session in which a step was scheduled.
type Who = (usize, u64);

#[derive(Clone)]
pub enum Step {
    StartMaster,
    AllStarted(Epoch),
    Tick(Epoch),
    Plan(Epoch, PlanRequest),
    Unpause(Epoch, Duration),
    Join(Who),
    Pull(Who),
    Request(Who, Status),
    Reply(Who, u64, Option<Orders>),
    Closed(Who),
    UnitEnds(Who, AttemptId, Unit),
    Fault,
    Heal,
}

const LOSSY_NETWORK: u32 = 1 << 31;
const REPLY_PATIENCE: Duration = Duration::from_millis(80);

pub struct World {
    pub random: ChaCha8Rng,
    pub scenario: Scenario,
    pub now: Duration,
    pub healed_at: Duration,
    /// Every run that ends before this fails.
    outage_until: Duration,
    pub master: Option<Master>,
    pub epochs: u32,
    pub workers: Vec<Worker>,
    pub journal: Vec<JournalLine>,
    pub damaged: BTreeSet<(AttemptId, Unit)>,
    pub oracle: Oracle,
    pub is_over: bool,
    pub tells_story: bool,
    agenda: BTreeMap<(Duration, u64), Step>,
    scheduled: u64,
}

impl World {
    pub fn new(seed: u64, tells_story: bool) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let scenario = Scenario::draw(&mut random);
        if tells_story {
            println!("{scenario:?}");
        }
        // The last worker comes only with the healing, since all the others may be blacklisted by then.
        let mut worker = |place| {
            let mut worker = Worker::default();
            (worker.slots, worker.is_alive) = (random.random_range(1..=3), place < scenario.nodes);
            worker.unit_time =
                Duration::from_millis(if scenario.is_long { 1500 } else { 20 << random.random_range(0..5) });
            worker
        };
        let mut workers: Vec<_> = (0..=scenario.nodes).map(&mut worker).collect();
        // A node that fails from the start is blacklisted early enough for its trials.
        workers[0].vice = if scenario.is_long { Vice::Fails } else { Vice::None };
        let healed_at = Duration::from_millis(random.random_range(200..4000));
        let healed_at = if scenario.is_long { healed_at * 5 } else { healed_at };
        let (now, master, epochs, journal, damaged, oracle, is_over, agenda, scheduled) = Default::default();
        Self {
            random,
            scenario,
            now,
            healed_at,
            outage_until: Duration::ZERO,
            master,
            epochs,
            workers,
            journal,
            damaged,
            oracle,
            is_over,
            tells_story,
            agenda,
            scheduled,
        }
    }

    pub fn run(mut self) -> Coverage {
        self.start_master();
        (0..self.workers.len()).for_each(|worker| self.rejoin_later(worker));
        self.schedule(Duration::ZERO, Step::Fault);
        self.schedule(self.healed_at, Step::Heal);
        while !self.is_over {
            let ((at, _), step) = self.agenda.pop_first().expect("something is always due");
            self.now = at;
            assert!(
                at < self.healed_at + Duration::from_secs(900) && self.scheduled < 200_000,
                "the job hangs"
            );
            match self.held_until(&step) {
                until if until > at => self.schedule(until - at, step),
                _ => self.take(step),
            }
        }
        self.oracle.coverage
    }

    pub fn schedule(&mut self, after: Duration, step: Step) {
        self.scheduled += 1;
        self.agenda.insert((self.now + after, self.scheduled), step);
    }

    pub fn delay(&mut self, most_millis: u64) -> Duration {
        Duration::from_micros(self.random.random_range(1..most_millis * 1000))
    }

    pub fn loses_message(&mut self) -> bool {
        self.scenario.kinds & LOSSY_NETWORK != 0 && self.now < self.healed_at && self.random.random_bool(0.2)
    }

    fn send(&mut self, message: Step) {
        for _ in 0..u8::from(!self.loses_message()) + u8::from(self.loses_message()) {
            let is_late = self.loses_message();
            let latency = self.delay(if is_late { 300 } else { 3 });
            self.schedule(latency, message.clone());
        }
    }

    /// A stopped process does nothing until it is continued.
    fn held_until(&self, step: &Step) -> Duration {
        let master = self.master.as_ref().map_or(Duration::ZERO, |master| master.paused_until);
        match step {
            Step::Pull((worker, _)) | Step::Reply((worker, _), ..) | Step::UnitEnds((worker, _), ..) => {
                self.workers[*worker].stalled_until
            }
            Step::Join((worker, _)) => master.max(self.workers[*worker].stalled_until),
            Step::AllStarted(_) | Step::Tick(_) | Step::Plan(..) | Step::Request(..) | Step::Closed(_) => {
                master
            }
            Step::StartMaster | Step::Unpause(..) | Step::Fault | Step::Heal => Duration::ZERO,
        }
    }

    fn take(&mut self, step: Step) {
        let epoch = self.master.as_ref().map(|master| master.epoch);
        let is_current =
            |(worker, session): Who| self.workers[worker].session == session && self.workers[worker].is_alive;
        match step {
            Step::StartMaster => self.start_master(),
            Step::AllStarted(of) if Some(of) == epoch => self.feed(Event::Starting(0)),
            Step::Tick(of) if Some(of) == epoch => {
                self.master.iter_mut().for_each(|master| master.tick_due = None);
                self.feed(Event::Tick);
            }
            Step::Plan(of, request) if Some(of) == epoch => self.plan(request),
            Step::Unpause(of, pause) if Some(of) == epoch => {
                self.master.iter_mut().for_each(|master| master.paused += pause);
                self.feed(Event::Paused(pause));
            }
            Step::Join(who) if is_current(who) => self.join(who),
            Step::Pull(who) if is_current(who) && self.workers[who.0].next_pull <= self.now => {
                self.pull(who, false)
            }
            Step::Request(who, status) => self.answer(who, status),
            Step::Reply(who, sequence, orders) if is_current(who) => self.on_reply(who, sequence, orders),
            Step::Closed(who) if self.is_connected(who) => {
                self.feed(Event::Disconnected { node: NodeId(who.0 as u32) })
            }
            Step::UnitEnds(who, attempt, unit) if is_current(who) => self.end_unit(who, attempt, unit),
            Step::Fault if self.now < self.healed_at => self.inject(),
            Step::Heal => {
                for worker in 0..self.workers.len() {
                    self.workers[worker].vice = Vice::None;
                    if !std::mem::replace(&mut self.workers[worker].is_alive, true) {
                        self.rejoin_later(worker);
                    }
                }
            }
            _ => {}
        }
    }

    fn inject(&mut self) {
        let next = self.delay(400);
        self.schedule(next, Step::Fault);
        let (place, length) = (
            self.random.random_range(0..self.scenario.nodes),
            self.delay(4000).min(self.healed_at - self.now),
        );
        let (kind, who) = (self.random.random_range(0..12), (place, self.workers[place].session));
        let (is_checked, worker) = (self.scenario.is_checked(), &mut self.workers[place]);
        match kind {
            _ if self.scenario.kinds & 1 << kind == 0 => {}
            0 => worker.vice = Vice::Fails,
            1 if is_checked => worker.vice = Vice::Errs,
            2 => worker.vice = Vice::Lies,
            3 => worker.vice = Vice::Damages,
            4 => worker.stalled_until = worker.stalled_until.max(self.now + length),
            5 => {
                worker.unit_time =
                    (worker.unit_time * 4).min(Duration::from_millis(700)).max(worker.unit_time)
            }
            // A crash; a crash of the whole machine, which closes no connection; and SIGTERM.
            6..=8 => {
                if kind == 8 && worker.is_joined {
                    self.pull(who, true);
                }
                self.workers[place].is_alive = self.random.random();
                self.rejoin_later(place);
                if kind != 7 {
                    self.schedule(Duration::from_millis(4), Step::Closed(who));
                }
            }
            9 if self.master.is_some() && self.random.random() => self.kill_master(),
            10 => {
                let Some(master) = self.master.as_mut().filter(|master| master.paused_until < self.now)
                else {
                    return;
                };
                master.paused_until = self.now + length + Duration::from_nanos(1);
                let epoch = master.epoch;
                self.schedule(length, Step::Unpause(epoch, length));
                self.oracle.saw("pause");
            }
            11 => {
                self.outage_until = self.outage_until.max(self.now + length);
                self.oracle.saw("outage");
            }
            _ => {}
        }
    }

    pub fn rejoin_later(&mut self, worker: usize) {
        self.workers[worker].forget();
        let pause = self.delay(100);
        self.schedule(pause, Step::Join((worker, self.workers[worker].session)));
    }

    fn is_connected(&self, (worker, session): Who) -> bool {
        self.master.as_ref().is_some_and(|master| master.sessions.get(&worker) == Some(&session))
    }

    fn join(&mut self, who: Who) {
        let (node, slots) = (NodeId(who.0 as u32), self.workers[who.0].slots as u32);
        let Some(master) = &self.master else { return self.rejoin_later(who.0) };
        let epoch = master.epoch;
        if !master.scheduler.is_banned(node) {
            self.oracle.heard.insert(node, self.listened());
            self.feed(Event::Joined { node, slots, capacity: slots.into() });
            let Some(master) = self.master.as_mut().filter(|master| master.epoch == epoch) else { return };
            master.sessions.insert(who.0, who.1);
            self.workers[who.0].is_joined = true;
            self.pull(who, false);
        }
    }

    pub fn ring(&mut self, place: usize) {
        let worker = &mut self.workers[place];
        worker.has_news = true;
        if worker.is_joined && worker.in_flight.is_none() {
            self.pull_after(place, Duration::ZERO);
        }
    }

    fn pull_after(&mut self, place: usize, pause: Duration) {
        self.workers[place].next_pull = self.now + pause;
        self.schedule(pause, Step::Pull((place, self.workers[place].session)));
    }

    fn pull(&mut self, who: Who, leaving: bool) {
        let Some(master) = &self.master else { return };
        let worker = &mut self.workers[who.0];
        let status = worker.status(self.now, master.scheduler.shares_cursor(), leaving);
        (worker.in_flight, worker.has_news) = (Some(status.clone()), false);
        self.send(Step::Request(who, status));
        self.pull_after(who.0, REPLY_PATIENCE);
    }

    fn answer(&mut self, who: Who, status: Status) {
        let (node, sequence) = (NodeId(who.0 as u32), status.sequence);
        if self.is_connected(who) {
            if self.oracle.sequences.get(&node).is_none_or(|&latest| latest < sequence) {
                self.oracle.sequences.insert(node, sequence);
                self.oracle.heard.insert(node, self.listened());
            }
            self.feed(Event::Heard { node, status });
        }
        let orders = self
            .master
            .as_ref()
            .filter(|_| self.is_connected(who))
            .map(|master| master.scheduler.orders(node));
        self.send(Step::Reply(who, sequence, orders));
    }

    fn on_reply(&mut self, who: Who, sequence: u64, orders: Option<Orders>) {
        let Some(sent) = self.workers[who.0].in_flight.take_if(|sent| sent.sequence == sequence) else {
            return;
        };
        let Some((orders, master)) = orders.zip(self.master.as_ref()) else {
            return self.rejoin_later(who.0);
        };
        let worker = &mut self.workers[who.0];
        worker.follow(&sent, orders);
        let pause = if worker.has_news { Duration::ZERO } else { master.scheduler.pull_interval() };
        self.pull_after(who.0, pause);
        self.start_units(who);
    }

    fn start_units(&mut self, who: Who) {
        while let Some((attempt, unit)) = self.workers[who.0].start_unit(self.now) {
            let time = self.workers[who.0].unit_time.mul_f64(self.random.random_range(0.5..1.5));
            self.schedule(time, Step::UnitEnds(who, attempt, unit));
        }
    }

    fn end_unit(&mut self, who: Who, attempt: AttemptId, unit: Unit) {
        let (worker, first) = (&mut self.workers[who.0], StageIndex(0));
        let Some((run, master)) =
            worker.runs.iter_mut().find(|run| run.assignment.attempt == attempt).zip(self.master.as_ref())
        else {
            return;
        };
        let since = run
            .running
            .extract_if(.., |(other, _)| *other == unit)
            .next()
            .map_or(self.now, |(_, since)| since);
        let (stage, reads) = (run.assignment.stage, &master.manifests[&run.assignment.manifest]);
        let checks = self.scenario.stages[stage.index()].0 == Role::Check;
        let read = (0..)
            .zip(reads)
            .filter(|&(other, _)| !checks || other == unit)
            .map(|(other, piece)| (other, piece.attempt));
        let damaged: Vec<_> =
            read.clone().filter(|&(other, by)| self.damaged.contains(&(by, other))).collect();
        let is_wrong = checks && reads[unit as usize].checksum != truth(unit);
        let lies = checks && worker.vice == Vice::Lies && !is_wrong && damaged.is_empty();
        if lies || stage == first && matches!(worker.vice, Vice::Errs | Vice::Damages) {
            self.oracle.misdeeds.entry(NodeId(who.0 as u32)).or_default().insert(attempt);
        }
        let is_unlucky = self.now < self.healed_at && self.random.random_bool(self.scenario.flakiness);
        if is_unlucky {
            self.oracle.saw("flaky");
        }
        if is_unlucky
            || self.now < self.outage_until
            || worker.vice == Vice::Fails
            || stage == first && Some(unit) == self.scenario.poison
        {
            run.unstarted = Default::default();
            run.unreported.failures.push((unit, Error::failed("it failed")));
            self.oracle.failed_units.entry(attempt).or_default().insert(unit);
        } else if is_wrong || lies || !damaged.is_empty() {
            let (wrong, pieces) = if damaged.is_empty() { (true, read.collect()) } else { (false, damaged) };
            self.oracle.rejected.extend(pieces.iter().map(|&(unit, by)| (by, unit)));
            run.unreported.rejections.push(Rejection { unit, stage: first, pieces, wrong });
        } else {
            let checksum = truth(unit) + u64::from(stage == first && worker.vice == Vice::Errs);
            self.oracle.computed.insert((attempt, unit), checksum);
            self.damaged.extend((stage == first && worker.vice == Vice::Damages).then_some((attempt, unit)));
            let (piece, seconds) = (
                Piece { blocks: u64::from(!self.scenario.is_checked()), ..Piece::in_place(checksum) },
                (self.now - since).as_secs_f32(),
            );
            run.unreported.finished.push(Finished { unit, piece, bytes: 1, seconds, ..Finished::default() });
        }
        let runs_dry = run.unstarted.len() <= worker.slots as u64;
        self.start_units(who);
        if runs_dry {
            self.ring(who.0);
        }
    }
}
