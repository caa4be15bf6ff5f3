//! A master's side of a pool: it announces its job, keeps saying what it could use, and learns which nodes may come.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::error::RESUME;
use marla_common::text::{counted, shown, time};
use marla_common::{Epoch, Error, Result};
use marla_launch::{LaunchContext, WorkerSet, Workers};
use marla_master::{Handle, Job, Notify};
use marla_scheduler::pool::{Demand, DemandMeter, Ticket};
use marla_storage::pool_dir::PoolDir;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, sleep_until, timeout};

use crate::announcement::Announcement;
use crate::connection::{Inbox, Outbox};
use crate::contact::{PoolContact, Reached, in_background, not_running, pause, reach};
use crate::messages::{Caller, FromMaster, Outlook, Progress, ToMaster};

/// The master expects a worker of this name while it has none, so that it is this file that decides when to give up.
const ANY_NODE: &str = "a node of the pool";
const PROGRESS_EVERY: Duration = Duration::from_millis(500);
/// The demand is read at most this often, and takes at most one part in `REST` of the master's time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(3);
const REST: u32 = 50;
/// A pool that has just been started, or has just been given work, may need this long to ask for nodes.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const FAREWELL: Duration = Duration::from_secs(1);

/// The master starts none of these. The pool's agents do.
struct PoolWorkers {
    are_local: bool,
}

impl WorkerSet for PoolWorkers {
    fn start(self: Box<Self>, _: &Arc<LaunchContext>, _: &mut JoinSet<()>) {}

    fn are_local(&self) -> bool {
        self.are_local
    }

    fn include_this_machine(&self) -> bool {
        self.are_local
    }

    fn are_none(&self) -> bool {
        false
    }
}

/// The workers of a job in this pool. A pool that has yet to start may turn out to have nodes anywhere.
pub fn workers_of(dir: &PoolDir) -> Result<Workers> {
    let are_local = PoolContact::read(dir)?.is_some_and(|(_, contact)| contact.is_on_loopback());
    Ok(Box::new(PoolWorkers { are_local }))
}

/// A job that is to take its slots from a pool.
pub struct Member {
    dir: PoolDir,
    announcement: Announcement,
    wait: Duration,
}

struct Membership {
    member: Member,
    master: Handle,
    say: Notify,
    always_say: fn(&str),
    /// The pool's nodes that the master has been told to expect.
    expected: BTreeSet<String>,
    /// Since when the job has had work and no hope of a node, and whether the user has been told.
    deserted: Option<(Instant, bool)>,
}

impl Member {
    /// `None` for a job without a pool.
    pub fn of(job: &Job, epoch: Epoch, patience: Duration) -> Result<Option<Self>> {
        let Some(pool) = &job.options.pool else { return Ok(None) };
        let announcement = Announcement::of(job, pool, epoch, patience)?;
        let wait = job.options.rules.wait.unwrap_or(Duration::MAX);
        Ok(Some(Self { dir: PoolDir::at(pool.folder.to_path_buf()), announcement, wait }))
    }

    /// Keeps the job in the pool, or in the next one that runs in its folder. The future ends soon after the job does.
    pub fn start(
        self,
        master: Handle,
        say: Notify,
        always_say: fn(&str),
    ) -> impl Future<Output = ()> + use<> {
        master.expect([ANY_NODE.to_owned()]);
        let mut membership =
            Membership { member: self, master, say, always_say, expected: BTreeSet::new(), deserted: None };
        let task: JoinHandle<()> = tokio::spawn(async move {
            if let Err(error) = membership.take_part().await {
                membership.master.stop(error);
            }
        });
        async { drop(timeout(FAREWELL, task).await) }
    }
}

impl Membership {
    async fn take_part(&mut self) -> Result<()> {
        while let Some((inbox, outbox)) = self.find_pool().await? {
            let Some(how) = self.attend(inbox, outbox).await? else { break };
            (self.say)(&format!("the pool in {} {how}", shown(self.member.dir.path())));
            self.master.expect([ANY_NODE.to_owned()]);
            self.follow(&Outlook::default());
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// `None` if the job has ended meanwhile.
    async fn find_pool(&mut self) -> Result<Option<(Inbox, Outbox)>> {
        let (since, mut has_said) = (Instant::now(), false);
        while !self.master.is_closing() {
            let Member { dir, announcement, wait } = &self.member;
            let obstacle = match reach(dir).await? {
                Reached::Pool(call) => {
                    let ticket = Ticket(RandomState::new().hash_one(announcement.process));
                    let (dir, announcement) = (dir.clone(), announcement.clone());
                    in_background(move || announcement.write(&dir, ticket)).await?;
                    return Ok(Some(call.greet(Caller::Master(ticket))));
                }
                Reached::NotRunning => not_running(dir),
                Reached::Silent(why) => why,
            };
            if since.elapsed() >= *wait {
                let hint = format!("{}; then {RESUME}", obstacle.hint.as_deref().unwrap_or_default());
                return Err(obstacle.hint(hint));
            }
            if since.elapsed() > QUIET_WAIT / 4 && !std::mem::replace(&mut has_said, true) {
                let hint = obstacle.hint.as_deref().unwrap_or_default();
                (self.say)(&format!("{obstacle}; waiting for up to {} (--wait); {hint}", time(*wait)));
            }
            pause(since).await;
        }
        Ok(None)
    }

    /// Returns what became of the pool, or `None` if it is the job that has ended.
    async fn attend(&mut self, mut inbox: Inbox, outbox: Outbox) -> Result<Option<&'static str>> {
        let (changes, mut meter, mut told) =
            (self.master.changes(), DemandMeter::default(), Demand::default());
        let (mut outlook, mut progress_due) = (None::<Outlook>, Instant::now());
        while !self.master.is_closing() {
            let began = Instant::now();
            if let Some(outlook) = &outlook {
                let mut demand = self.master.demand(&mut meter);
                // Far more units than slots are all the same to the pool, so most of a job's progress needs no message.
                demand.units = demand.units.min(2 * outlook.most_slots + 1);
                self.await_nodes(outlook, demand.units > 0)?;
                if demand != told {
                    outbox.send(&FromMaster::Demand(demand.clone()));
                    told = demand;
                }
            }
            if began >= progress_due {
                progress_due = began + PROGRESS_EVERY;
                outbox.send(&self.progress());
            }
            let next_reading =
                Instant::now() + SHORTEST_PAUSE.max(began.elapsed() * REST).min(PROGRESS_EVERY);
            let change = async {
                sleep_until(next_reading.into()).await;
                changes.notified().await;
            };
            let message = tokio::select! {
                message = inbox.next::<ToMaster>() => message,
                () = change => continue,
            };
            match message {
                Some(ToMaster::Outlook(new)) => self.follow(outlook.insert(new)),
                Some(ToMaster::Strikes(node, count)) => {
                    if self.master.inherit_strikes(&node, count) {
                        let strikes = counted(count.into(), "strike");
                        (self.say)(&format!(
                            "the pool remembers {strikes} for {node}, from an earlier run of the same commands"
                        ));
                    }
                }
                Some(ToMaster::Said(line)) => (self.always_say)(&line),
                Some(ToMaster::Refused(error)) => return Err(error),
                Some(ToMaster::Over) => return Ok(Some("has stopped")),
                None => return Ok(Some("has died, or is out of reach")),
            }
        }
        outbox.send(&self.progress());
        drop(outbox);
        inbox.closed().await;
        Ok(None)
    }

    fn progress(&self) -> FromMaster {
        let progress = self.master.progress().map(|it| it.stage).map_or(Progress::default(), |stage| {
            Progress { stage: Some(stage.name), units: stage.units, finished_units: stage.finished_units }
        });
        FromMaster::Progress(progress, self.master.findings())
    }

    /// The master expects each node that it has not tried yet. So a unit that fails is kept for one of those, and does
    /// not use up its attempts on the one node where the job happens to have a slot.
    fn follow(&mut self, outlook: &Outlook) {
        let untried: BTreeSet<_> =
            outlook.nodes.iter().filter(|name| !self.master.has_joined(name)).cloned().collect();
        self.master.expect(untried.difference(&self.expected).cloned());
        self.expected.difference(&untried).for_each(|name| _ = self.master.give_up_on(name));
        self.expected = untried;
        self.master.set_coming(outlook.coming);
        self.master.set_pool_slots(outlook.most_slots, outlook.is_growing);
    }

    /// Fails once the job has had work, and no node to hope for, for as long as `--wait`.
    fn await_nodes(&mut self, outlook: &Outlook, has_work: bool) -> Result<()> {
        let counts_nodes = self.member.announcement.needs.is_everywhere && !self.master.has_quorum();
        match (
            !self.master.has_workers() || counts_nodes && outlook.is_growing,
            self.master.is_expecting(ANY_NODE),
        ) {
            (true, false) => self.master.expect([ANY_NODE.to_owned()]),
            (false, true) => _ = self.master.give_up_on(ANY_NODE),
            _ => {}
        }
        let Some(obstacle) = outlook.obstacle.as_ref().filter(|_| has_work && !self.master.has_workers())
        else {
            self.deserted = None;
            return Ok(());
        };
        self.master.lack_of_gpus().map_or(Ok(()), Err)?;
        let (since, has_said) = self.deserted.get_or_insert((Instant::now(), false));
        let (place, wait) = (shown(self.member.dir.path()), self.member.wait);
        if since.elapsed() >= wait.max(QUIET_WAIT) {
            let hint =
                format!("marla status {place} shows its nodes, and marla agent {place} adds one; {RESUME}");
            return Err(Error::stopped(format!("the pool in {place} {obstacle}")).hint(hint));
        }
        if since.elapsed() >= QUIET_WAIT && !std::mem::replace(has_said, true) {
            (self.say)(&format!("the pool in {place} {obstacle}; waiting for up to {} (--wait)", time(wait)));
        }
        Ok(())
    }
}
