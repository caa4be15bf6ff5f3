//! Workers joining, pulling and leaving.

use std::time::Duration;

use marla_common::NodeId;
use marla_common::cluster::EmulatedNode;
use marla_common::defaults::FLUSH_WITHIN;
use marla_common::events::LogEvent;
use marla_common::options::{DEFAULT_WAIT, MOST_CORES};
use marla_common::text::{counted, size};
use marla_common::wire::{self, Admission, Build, Hello, Pull, Reply, Session, Welcome};
use marla_scheduler::Event;
use tokio::sync::{mpsc, oneshot};

use crate::state::State;
use crate::timesheet::Timesheet;

pub enum Pulled {
    /// `None` means that the master may not answer now.
    Answer(Option<Reply>),
    /// The worker is idle, and the job's units come one by one. So the answer waits for the next, but only this long.
    /// That saves the unit the time of a byte of news and another pull.
    Hold(oneshot::Receiver<()>, Duration),
}

impl State {
    /// `None` means that the master may not answer now. The worker then tries again.
    pub fn join(&mut self, hello: Hello, is_same_build: bool) -> Option<(Admission, mpsc::Receiver<u8>)> {
        let (news, receiver) = mpsc::channel(2);
        self.may_answer().then(|| (self.admit(hello, is_same_build, news), receiver))
    }

    fn admit(&mut self, hello: Hello, is_same_build: bool, news: mpsc::Sender<u8>) -> Admission {
        if hello.release != wire::RELEASE {
            (self.notify)(&format!(
                "refused {}: it runs marla {}, and this is {}",
                hello.name,
                hello.release,
                wire::RELEASE
            ));
            return Admission::OtherRelease(wire::RELEASE.into());
        }
        if !is_same_build {
            (self.notify)(&format!("refused {}: it runs another build of marla", hello.name));
            return Admission::OtherBuild;
        }
        if self.is_closing {
            return Admission::JobOver;
        }
        let node = self.node_id(&hello.name);
        if self.scheduler.is_banned(node) {
            (self.notify)(&format!("refused {}: it is blacklisted for this job", hello.name));
            self.no_longer_starting(&hello.name);
            return Admission::Blacklisted;
        }
        if self.roster.links().get(&node).is_some_and(|link| link.hello.process != hello.process) {
            return Admission::NameTaken;
        }
        let planner = self.planner.clone();
        let options = &planner.job.options;
        let emulated = options.cluster.as_ref().and_then(|cluster| cluster.node(&hello.name));
        let cores = options.cores.filter(|_| !hello.cores_given).unwrap_or(hello.cores).clamp(1, MOST_CORES);
        let most = options.slots(cores, hello.memory);
        // In a pool a run takes whichever device the other jobs have left free, so its worker must know of all.
        let most_shares = if options.pool.is_some() { MOST_CORES } else { most };
        let (slots, gpu_shares) =
            match options.gpus_per_run.map(|each| self.gpus_for(&hello, each, most_shares)) {
                None => (most, Vec::new()),
                Some(Ok(shares)) => (most.min(shares.len() as u32), shares),
                Some(Err(why)) => {
                    self.refuse_for_lack_of_gpus(&hello.name, &why);
                    return Admission::NoGpus(why);
                }
            };
        let is_too_small = options.cores_per_run > Some(cores) || options.memory_per_run > Some(hello.memory);
        if is_too_small && self.roster.note_small_node() {
            let (name, cores, memory) = (&hello.name, counted(cores.into(), "core"), size(hello.memory));
            (self.notify)(&format!(
                "{name} has {cores} and {memory}, less than one run needs; such nodes run one at a time"
            ));
        }
        let capacity = emulated.map_or(f64::from(hello.cores) * hello.clock, EmulatedNode::capacity);
        let pace = emulated.map(|node| node.pace_with(slots));
        self.feed(Event::Joined { node, slots, capacity });
        self.log(LogEvent::Joined {
            node,
            cores,
            slots: (slots != cores).then_some(slots),
            kernel: hello.kernel.clone(),
            local: hello.build == Some(Build::Masters),
            processors: hello.processors.filter(|_| emulated.is_none()),
            is_successor: self.allocation_ends.is_succeeding && hello.launched.is_some(),
        });
        let name = hello.name.clone();
        let session = self.roster.connect(node, hello, slots, gpu_shares.clone(), news);
        // With faults the job waits until the worker has also asked for a task. Otherwise the others might finish a
        // short job before that, and whether a fault fires would be a matter of luck.
        if options.faults.is_empty() {
            self.no_longer_starting(&name);
        }
        self.wake_driver();
        // Under --sync no finished unit waits, and a fault that is set at a share of the job must hear of each in time.
        let gathers =
            planner.flushes && !options.flushes_everything() && !self.injection.waits_for_progress();
        Admission::Welcome(Welcome {
            job: planner.store.id,
            session,
            slots,
            gpu_shares,
            shares_cursor: self.scheduler.shares_cursor(),
            wait: options.rules.wait.unwrap_or(DEFAULT_WAIT),
            flushes: planner.flushes,
            flush_within: if gathers { FLUSH_WITHIN } else { Duration::ZERO },
            pace,
            carries_values: self.carries_values(),
        })
    }

    /// Returns whether the job was still waiting for a worker of this name to join.
    pub fn no_longer_starting(&mut self, name: &str) -> bool {
        let was_starting = self.roster.stop_expecting(name);
        if was_starting {
            self.feed(Event::Starting(self.roster.starting().len() as u32));
            if let Some(error) = self.lack_of_gpus().filter(|_| self.roster.starting().is_empty()) {
                self.fail(error);
            }
            self.wake_driver();
        }
        was_starting
    }

    /// Logs all that the workers' clocks have measured so far.
    pub fn log_timesheets(&mut self) {
        for node in Vec::from_iter(self.roster.links().keys().copied()) {
            self.update_timesheet(node, |sheet, now| sheet.take(node, now));
        }
    }

    /// `update` is given the master's age, and what it returns is logged.
    pub fn update_timesheet(
        &mut self,
        node: NodeId,
        update: impl FnOnce(&mut Timesheet, f64) -> Vec<LogEvent>,
    ) {
        let now = self.age();
        let events = self.roster.link_mut(node).map(|link| update(&mut link.timesheet, now));
        events.into_iter().flatten().for_each(|event| self.log(event));
    }

    pub fn unlink(&mut self, node: NodeId) {
        self.update_timesheet(node, |sheet, now| sheet.take(node, now));
        self.roster.disconnect(node);
        self.injection.on_gone(&self.fold.current().nodes[node.index()].name);
    }

    pub fn on_closed(&mut self, session: Session) {
        self.roster.on_stream_closed();
        if self.roster.is_current(session) {
            self.feed(Event::Disconnected { node: session.node });
        }
        self.wake_driver();
    }

    pub fn pull(
        &mut self,
        Pull { session, mut status, fired, reads, core_time, usage, notes }: Pull,
    ) -> Pulled {
        let loses = self.loses_request();
        // A request that the `drop` fault loses is as likely to be lost on the way back as on the way here.
        if !self.may_answer() || loses && self.injection.happens(0.5) {
            return Pulled::Answer(None);
        }
        let (node, seen) = (session.node, status.seen);
        let is_idle = status.wants_task && status.attempts.iter().all(|progress| progress.ended);
        if let Some(exchange) = &self.planner.job.exchange {
            notes.into_iter().for_each(|(unit, note)| exchange.on_note(unit, note));
        }
        if self.roster.is_current(session)
            && let Some(link) = self.roster.link_mut(node)
        {
            link.slots = status.slots;
            status.time_left = self.allocation_ends.time_left(status.time_left, link.allocation());
            link.take_totals(node, &fired, reads).into_iter().for_each(|event| self.log(event));
            self.update_timesheet(node, |sheet, now| sheet.add_totals(node, now, core_time, usage));
            self.log_heard(node, &status);
            self.feed_from(Some(node), Event::Heard { node, status });
            if !self.planner.job.options.faults.is_empty() {
                let name = self.name(node).to_owned();
                self.no_longer_starting(&name);
            }
        }
        let may_hold =
            is_idle && !loses && !self.is_closing && self.carries_values() && self.roster.is_current(session);
        let has_no_orders =
            |orders: wire::Orders| orders.held.is_empty() && orders.latest == seen && !orders.leave;
        if may_hold && has_no_orders(self.scheduler.orders(node)) {
            return Pulled::Hold(self.roster.links()[&node].hold_pull(), self.scheduler.pull_interval());
        }
        Pulled::Answer(Some(self.reply(session)).filter(|_| !loses))
    }

    /// A worker that still has nothing to do is told to pull again at once, so that a pull of its is always held.
    pub fn answer_held_pull(&mut self, session: Session) -> Option<Reply> {
        let mut reply = self.may_answer().then(|| self.reply(session))?;
        if let Reply::Continue { orders, pull_within, .. } = &mut reply
            && orders.held.is_empty()
        {
            *pull_within = Duration::ZERO;
        }
        Some(reply)
    }

    fn orders_with_values(&self, node: NodeId) -> wire::Orders {
        let mut orders = self.scheduler.orders(node);
        if let Some(exchange) = &self.planner.job.exchange {
            for wire::Assignment { units, values, .. } in &mut orders.new {
                *values = units.iter().filter_map(|unit| Some((unit, exchange.input(unit)?))).collect();
            }
        }
        orders
    }

    fn reply(&mut self, session: Session) -> Reply {
        let node = session.node;
        if self.is_closing {
            Reply::JobOver
        } else if self.roster.is_current(session) {
            // A fault that waits for a share of the job needs to hear of progress in time.
            let soon =
                if self.injection.waits_for_progress() { Duration::from_millis(10) } else { Duration::MAX };
            let name = self.name(node).to_owned();
            let (faults, job_time) = (self.deliver_faults(&name), self.job_time());
            Reply::Continue {
                orders: self.orders_with_values(node),
                faults,
                job_time,
                pull_within: self.scheduler.pull_interval().min(soon),
            }
        } else if node.index() < self.roster.names().len() && self.scheduler.is_banned(node) {
            Reply::Blacklisted
        } else {
            Reply::Unknown
        }
    }
}
