//! One session with one master: the pull loop, which is also the heartbeat.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::contact::Contact;
use marla_common::fault::FaultKind;
use marla_common::input_reads::InputReads;
use marla_common::usage::Usage;
use marla_common::wire::{self, ArmedFault, Pull, Reply};
use marla_common::{Result, lock};
use marla_scheduler::worker::{WorkerEvent, WorkerMachine};
use marla_storage::usage;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::{Signal, getpid, kill_process};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::AllocationEnd;
use crate::client::{Client, News};
use crate::driver::Driver;

/// How long a leaving worker gives its last report, and then its programs, to end.
const LAST_REPORT: Duration = Duration::from_secs(1);
pub const DRAIN: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq)]
pub enum End {
    JobOver,
    Blacklisted,
    /// The connection closed, or the master no longer knows this session.
    Disconnected,
    /// A signal asked the worker to leave.
    Asked,
    /// Its allocation has too little time left for another unit.
    OutOfTime,
    Hung,
}

/// The `mute` faults of a worker process. A mute goes on when the session in which it began has ended.
#[derive(Default)]
pub struct Mutes {
    begun: BTreeSet<usize>,
    until: Option<Instant>,
}

impl Mutes {
    pub async fn wait(&self) {
        if let Some(until) = self.until {
            tokio::time::sleep_until(until.into()).await;
        }
    }
}

pub struct Session<'a> {
    client: Client,
    contact: &'a Contact,
    driver: Arc<Driver>,
    mutes: &'a mut Mutes,
    allocation_end: &'a AllocationEnd,
    reads: InputReads,
    usage_before: Usage,
    random: ChaCha8Rng,
    hangs: bool,
}

impl<'a> Session<'a> {
    pub fn new(
        client: Client,
        contact: &'a Contact,
        driver: Arc<Driver>,
        mutes: &'a mut Mutes,
        allocation_end: &'a AllocationEnd,
    ) -> Self {
        let session = driver.context.welcome.session;
        let random = ChaCha8Rng::seed_from_u64(session.serial ^ u64::from(session.node.0) << 32);
        Self {
            client,
            contact,
            driver,
            mutes,
            allocation_end,
            reads: InputReads::default(),
            usage_before: usage::so_far(),
            random,
            hangs: false,
        }
    }

    /// Fails only if a slot's thread cannot be started.
    pub async fn serve(
        mut self,
        mut news: News,
        wanted_slots: &mut watch::Receiver<Option<u32>>,
        asked_to_leave: impl Future<Output = ()>,
    ) -> Result<End> {
        let driver = self.driver.clone();
        let listen = async {
            loop {
                match news.next().await {
                    Some(wire::OVER) => return End::JobOver,
                    Some(_) => driver.pull_now.notify_one(),
                    None => return End::Disconnected,
                }
            }
        };
        let follow_slots = async {
            loop {
                let count = wanted_slots.borrow_and_update().unwrap_or(driver.context.welcome.slots);
                driver.set_slots(count)?;
                if wanted_slots.changed().await.is_err() {
                    return Ok(End::Asked);
                }
            }
        };
        // In this order, so that the slots exist before the first pull.
        let end = tokio::select! {
            biased;
            end = listen => Ok(end),
            () = asked_to_leave => Ok(End::Asked),
            () = driver.out_of_time.notified() => Ok(End::OutOfTime),
            end = follow_slots => end,
            end = self.pull_loop() => Ok(end),
        };
        driver.leave();
        driver.context.faults.arm(Vec::new());
        if self.hangs {
            return Ok(End::Hung);
        }
        let has_last_report = match end {
            Ok(End::Asked | End::OutOfTime) | Err(_) => true,
            Ok(End::JobOver) => driver.ask(WorkerMachine::holds_attempts),
            Ok(_) => false,
        };
        if has_last_report {
            let _ = timeout(LAST_REPORT, driver.flushed()).await;
            let pull = self.message();
            let _ = self.client.pull(&pull, LAST_REPORT).await;
        }
        drop(news);
        let _ = timeout(DRAIN, driver.drained()).await;
        end
    }

    fn message(&mut self) -> Pull {
        self.driver.feed(WorkerEvent::TimeLeft(self.allocation_end.time_left()));
        let (status, context) = (self.driver.status(), &self.driver.context);
        tracing::trace!(
            sequence = status.sequence,
            wants_task = status.wants_task,
            slots = status.slots,
            "pull"
        );
        self.reads = self.reads.with(context.stages.take_reads(), u64::saturating_add);
        Pull {
            session: context.welcome.session,
            status,
            fired: context.faults.totals(),
            reads: self.reads,
            core_time: self.driver.core_time(),
            usage: usage::so_far().since(self.usage_before),
            notes: context.notes.take(),
        }
    }

    async fn pull_loop(&mut self) -> End {
        let mut answered = Instant::now();
        loop {
            let (pull, sent_at) = (self.message(), Instant::now());
            let pause = match self.send(&pull).await {
                Some(Reply::Continue { orders, faults, job_time, pull_within }) => {
                    answered = Instant::now();
                    *lock(&self.driver.context.job_start) =
                        answered.checked_sub(job_time).unwrap_or(answered);
                    self.follow(orders, &faults, sent_at).await;
                    pull_within
                }
                Some(Reply::Unknown) => return End::Disconnected,
                Some(Reply::Blacklisted) => return End::Blacklisted,
                Some(Reply::JobOver) => return End::JobOver,
                None if answered.elapsed() > self.contact.lease && self.is_abandoned(answered).await => {
                    return End::Disconnected;
                }
                None => {
                    sleep(RETRY.max(answered.elapsed() / 16).min(self.contact.lease / 8)).await;
                    continue;
                }
            };
            tokio::select! {
                biased;
                () = self.driver.pull_now.notified() => {}
                () = self.driver.context.notes.added.notified() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Whether to give up on a master that has been silent since `answered`. It may only be paused, so the worker stays
    /// until its contact file is gone or replaced, or `--wait` has passed.
    async fn is_abandoned(&self, answered: Instant) -> bool {
        let (dir, epoch) = (self.driver.context.stages.dir.clone(), self.contact.epoch);
        let is_replaced =
            move || dir.read_contact().is_ok_and(|contact| contact.is_none_or(|other| other.epoch != epoch));
        let look = timeout(self.contact.lease / 8, tokio::task::spawn_blocking(is_replaced));
        matches!(look.await, Ok(Ok(true)))
            || answered.elapsed() > self.contact.lease + self.driver.context.welcome.wait
    }

    /// Under the `drop` fault, a lost request is as likely to be lost on the way back as on the way there.
    async fn send(&mut self, pull: &Pull) -> Option<Reply> {
        let faults = &self.driver.context.faults;
        let mut drops = faults.acting_on(self.driver.ask(WorkerMachine::ordinal)).into_iter();
        let lost = drops
            .find(|fault| matches!(fault.kind, FaultKind::Drop(share) if self.random.random_bool(share)));
        lost.inspect(|fault| faults.count(fault.place));
        if lost.is_some() && self.random.random() {
            return None;
        }
        self.client.pull(pull, self.contact.lease / 3).await.ok().filter(|_| lost.is_none())
    }

    async fn follow(&mut self, orders: wire::Orders, faults: &[ArmedFault], sent_at: Instant) {
        if faults.iter().any(|fault| fault.kind == FaultKind::Crash) {
            let _ = kill_process(getpid(), Signal::KILL);
        }
        if faults.iter().any(|fault| fault.kind == FaultKind::Hang) {
            self.hangs = true;
            self.driver.leave();
            return std::future::pending().await;
        }
        self.driver.context.faults.arm(faults.to_vec());
        self.driver.follow(orders);
        self.driver.context.lease.renew(sent_at + self.contact.lease);
        for fault in faults {
            if let FaultKind::Mute(time) = fault.kind
                && self.mutes.begun.insert(fault.place)
            {
                self.mutes.until = Some(Instant::now() + time);
                self.mutes.wait().await;
                self.driver.pull_now.notify_one();
            }
        }
    }
}
