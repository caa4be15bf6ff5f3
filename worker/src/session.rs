//! One stay with one master: the pull loop, which is also the heartbeat.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use marla_common::contact::Contact;
use marla_common::fault::FaultKind;
use marla_common::lock;
use marla_common::wire::{self, ArmedFault, Pull, Reply, Status};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::{Signal, getpid, kill_process};
use tokio::time::{sleep, timeout};

use crate::client::{Client, News};
use crate::pool::Pool;

/// How long a leaving worker gives its last report, and then its programs, to end.
const LAST_REPORT: Duration = Duration::from_secs(1);
const DRAIN: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq)]
pub enum End {
    JobOver,
    Blacklisted,
    /// The connection closed, or the master no longer knows this session.
    Disconnected,
    /// A signal asked the worker to leave.
    Asked,
    Hung,
}

/// The `mute` faults of a worker process. One outlasts the session in which it began.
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
    pool: Pool,
    mutes: &'a mut Mutes,
    local_bytes: u64,
    random: ChaCha8Rng,
    hangs: bool,
}

impl<'a> Session<'a> {
    pub fn new(client: Client, contact: &'a Contact, pool: Pool, mutes: &'a mut Mutes) -> Self {
        let session = pool.shared.welcome.session;
        let random = ChaCha8Rng::seed_from_u64(session.serial ^ u64::from(session.node.0) << 32);
        Self { client, contact, pool, mutes, local_bytes: 0, random, hangs: false }
    }

    pub async fn serve(mut self, mut news: News, asked_to_leave: impl Future<Output = ()>) -> End {
        let shared = self.pool.shared.clone();
        let listen = async {
            loop {
                match news.next().await {
                    Some(wire::OVER) => return End::JobOver,
                    Some(_) => shared.bell.notify_one(),
                    None => return End::Disconnected,
                }
            }
        };
        let end = tokio::select! {
            biased;
            end = listen => end,
            () = asked_to_leave => End::Asked,
            end = self.pull_loop() => end,
        };
        self.pool.cancel_all();
        if self.hangs {
            return End::Hung;
        }
        if end == End::Asked || end == End::JobOver && self.pool.has_work() {
            let pull = self.message(true);
            let _ = self.client.pull(&pull, LAST_REPORT).await;
        }
        drop(news);
        let _ = timeout(DRAIN, self.pool.drained()).await;
        end
    }

    fn message(&mut self, leaving: bool) -> Pull {
        let status = self.pool.status(leaving);
        let shared = &self.pool.shared;
        self.local_bytes +=
            shared.copies.get().into_iter().flatten().map(|copies| copies.take_served()).sum::<u64>();
        Pull {
            session: shared.welcome.session,
            status,
            fired: shared.faults.totals(),
            local_bytes: self.local_bytes,
            core_time: self.pool.core_time(),
        }
    }

    async fn pull_loop(&mut self) -> End {
        let mut answered = Instant::now();
        loop {
            let (pull, sent_at) = (self.message(false), Instant::now());
            let pause = match self.send(&pull).await {
                Some(Reply::Continue { orders, faults, job_time, pull_within }) => {
                    answered = Instant::now();
                    *lock(&self.pool.shared.job_start) = answered.checked_sub(job_time).unwrap_or(answered);
                    let is_urgent = self.follow(&pull.status, orders, &faults, sent_at).await;
                    if is_urgent { continue } else { pull_within }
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
            let _ = timeout(pause, self.pool.shared.bell.notified()).await;
        }
    }

    /// A silent master is stayed with, since it may only be paused, until it is gone or replaced, or patience ends.
    async fn is_abandoned(&self, answered: Instant) -> bool {
        let (dir, epoch) = (self.pool.shared.dir.clone(), self.contact.epoch);
        let is_replaced =
            move || dir.read_contact().is_ok_and(|contact| contact.is_none_or(|other| other.epoch != epoch));
        let look = timeout(self.contact.lease / 8, tokio::task::spawn_blocking(is_replaced));
        matches!(look.await, Ok(Ok(true)))
            || answered.elapsed() > self.contact.lease + self.pool.shared.welcome.wait
    }

    /// Under the `drop` fault, a lost request is as likely to be lost on the way back as on the way there.
    async fn send(&mut self, pull: &Pull) -> Option<Reply> {
        let faults = &self.pool.shared.faults;
        let mut drops = faults.acting_on(self.pool.ordinal).into_iter();
        let lost =
            drops.find(|(_, kind)| matches!(kind, FaultKind::Drop(share) if self.random.random_bool(*share)));
        lost.inspect(|(place, _)| faults.count(*place));
        if lost.is_some() && self.random.random() {
            return None;
        }
        self.client.pull(pull, self.contact.lease / 3).await.ok().filter(|_| lost.is_none())
    }

    async fn follow(
        &mut self,
        sent: &Status,
        orders: wire::Orders,
        faults: &[ArmedFault],
        sent_at: Instant,
    ) -> bool {
        if faults.iter().any(|fault| fault.kind == FaultKind::Crash) {
            let _ = kill_process(getpid(), Signal::KILL);
        }
        if faults.iter().any(|fault| fault.kind == FaultKind::Hang) {
            self.hangs = true;
            self.pool.cancel_all();
            return std::future::pending().await;
        }
        self.pool.shared.faults.arm(faults.to_vec());
        let mut is_urgent = self.pool.follow(sent, orders);
        self.pool.shared.lease.renew(sent_at + self.contact.lease);
        for fault in faults {
            if let FaultKind::Mute(time) = fault.kind
                && self.mutes.begun.insert(fault.place)
            {
                self.mutes.until = Some(Instant::now() + time);
                self.mutes.wait().await;
                is_urgent = true;
            }
        }
        is_urgent
    }
}
