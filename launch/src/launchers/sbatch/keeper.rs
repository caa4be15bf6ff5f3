//! Keeps as many allocations queued or running as the job has use for, and queues the successor of each in time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::causes::StopReason;
use marla_common::error::RESUME;
use marla_common::text::counted;
use marla_common::{Error, Result};
use tokio::time::timeout;

use super::canceller::Canceller;
use super::{AllocationRequest, UNSUBMITTED, submission};

use crate::Serving;
use crate::context::LaunchContext;
use crate::slurm::{self, QueueEntry, SlurmJob};

const TICK: Duration = Duration::from_millis(250);
/// The controller is shared: while nothing changes, it is asked less and less often.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After Slurm has refused one more allocation, it is not asked again for so long, unless one of the others ends.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(300);
const FAILURES_IN_A_ROW: u32 = 3;
const JOBS_REPLACEMENTS: u32 = 20;

struct SubmittedAllocation {
    /// The number by which its workers tell the master where they are from.
    serial: u32,
    job: SlurmJob,
    listed: Option<QueueEntry>,
    submitted_at: Instant,
    running_since: Option<Instant>,
    /// When its workers must leave, if it runs and has a time limit.
    end: Option<Instant>,
    /// Whether it ends so soon that its successor may be queued beside it.
    is_ending: bool,
    /// Whether the master has been told to wait for its workers.
    is_expected: bool,
    workers: usize,
    has_had_workers: bool,
    /// Whether it has been told to end. It then no longer counts towards `--allocations`.
    is_released: bool,
}

impl SubmittedAllocation {
    /// The name that the master waits for in place of the workers' own, which are not known until they join.
    fn placeholder(&self) -> String {
        format!("allocation {}", self.serial)
    }
}

pub struct Keeper {
    request: AllocationRequest,
    context: Arc<LaunchContext>,
    canceller: Canceller,
    allocations: Vec<SubmittedAllocation>,
    submitted: u32,
    submissions_left: u32,
    failures: u32,
    /// What the next allocation will probably be like: as long as the latest, and queued for as long.
    length: Option<Duration>,
    queue_wait: Duration,
    /// When the job last ran out of tasks to give out, if it still has none.
    without_tasks_since: Option<Instant>,
    /// How long after that its idle allocations are cancelled.
    hold: Duration,
    /// When Slurm last refused an allocation, and how many it listed then.
    refusal: Option<(Instant, usize)>,
    pause: Duration,
    next_poll: Instant,
}

impl Keeper {
    pub fn new(request: AllocationRequest, context: Arc<LaunchContext>) -> Result<Self> {
        // A job's allocations are kept for one lease: a place in Slurm's queue is worth keeping between two stages.
        let (hold, replacements) = match context.launch.serving {
            Serving::Job => (context.launch.lease, JOBS_REPLACEMENTS),
            Serving::Pool { hold } => (hold, u32::MAX),
        };
        Ok(Self {
            canceller: Canceller::start()?,
            submissions_left: request.at_once.saturating_add(request.replacements.unwrap_or(replacements)),
            hold,
            request,
            context,
            allocations: Vec::new(),
            submitted: 0,
            failures: 0,
            length: None,
            queue_wait: Duration::ZERO,
            without_tasks_since: None,
            refusal: None,
            pause: FIRST_PAUSE,
            next_poll: Instant::now(),
        })
    }

    pub async fn run(mut self) {
        let context = self.context.clone();
        while !context.launch.master.job().is_closing {
            // A step is never interrupted, because a job could not be cancelled if sbatch's answer were lost.
            if let Err(error) = self.step().await {
                context.launch.master.stop(error);
                break;
            }
            let _ = timeout(TICK, context.closing()).await;
        }
        context.closing().await;
        let jobs = self.jobs();
        self.canceller.cancel_all(&jobs, context.launch.always_say).await;
    }

    fn say(&self, text: &str) {
        (self.context.launch.say)(text);
    }

    fn poll_soon(&mut self) {
        (self.pause, self.next_poll) = (FIRST_PAUSE, self.next_poll.min(Instant::now() + FIRST_PAUSE));
    }

    fn jobs(&self) -> Vec<SlurmJob> {
        self.allocations.iter().map(|allocation| allocation.job.clone()).collect()
    }

    fn live(&self) -> usize {
        self.allocations.iter().filter(|allocation| !allocation.is_released).count()
    }

    /// `--allocations`, and a successor for each of those that is ending.
    fn wanted(&self) -> usize {
        let ending = self.allocations.iter().filter(|it| it.is_ending && !it.is_released).count();
        let at_once = self.request.at_once as usize;
        at_once + ending.min(at_once)
    }

    async fn step(&mut self) -> Result<()> {
        let master = self.context.launch.master.clone();
        self.count_workers();
        self.look_for_endings();
        let has_given_out_all = master.job().has_given_out_all;
        // When work comes to a pool that has given allocations back, it must not wait for the next poll.
        if self.without_tasks_since.is_some() && !has_given_out_all && self.live() < self.wanted() {
            self.next_poll = Instant::now();
        }
        let is_due = Instant::now() >= self.next_poll;
        if is_due {
            self.poll_queue().await?;
        }
        self.without_tasks_since =
            has_given_out_all.then(|| self.without_tasks_since.unwrap_or_else(Instant::now));
        match self.without_tasks_since {
            Some(since) if since.elapsed() >= self.hold => self.release_unneeded().await,
            None if is_due => self.submit_missing().await?,
            _ => {}
        }
        self.expect_workers();
        self.tell_what_is_coming();
        if self.live() == 0 && self.submissions_left == 0 && !master.job().has_workers {
            let used = counted(self.submitted.into(), "allocation");
            return Err(Error::stopped(format!("the job has used its {used}"))
                .because(StopReason::OutOfTime)
                .hint(format!("{RESUME}; --replacements allows more")));
        }
        Ok(())
    }

    fn count_workers(&mut self) {
        let launch = &self.context.launch;
        let mut has_changed = false;
        for allocation in &mut self.allocations {
            let workers = launch.master.allocation(allocation.serial).workers;
            has_changed |= std::mem::replace(&mut allocation.workers, workers) != workers;
            allocation.has_had_workers |= workers > 0;
            let are_all_here = allocation.listed.as_ref().is_some_and(|listed| workers >= listed.nodes);
            let are_overdue = allocation.running_since.is_some_and(|since| since.elapsed() > launch.patience);
            if are_all_here || are_overdue && allocation.has_had_workers {
                launch.master.give_up_on(&allocation.placeholder());
            }
        }
        if has_changed {
            self.poll_soon();
        }
    }

    fn look_for_endings(&mut self) {
        let master = &self.context.launch.master;
        for allocation in self.allocations.iter_mut().filter(|it| !it.is_ending && !it.is_released) {
            let Some((end, length)) = allocation.end.zip(self.length) else { continue };
            let left = end.saturating_duration_since(Instant::now());
            allocation.is_ending = master.needs_successor(left, length, self.queue_wait);
            if allocation.is_ending {
                // Allocations are submitted only after a poll.
                self.next_poll = Instant::now();
            }
        }
    }

    /// The master keeps some tasks for the workers that it expects, such as retries. So it is told of a successor, which
    /// may be pending for hours, only once the allocation before it has no workers any more.
    fn expect_workers(&mut self) {
        let is_of_use =
            |it: &&mut SubmittedAllocation| !it.is_released && (it.workers > 0 || !it.has_had_workers);
        for allocation in self.allocations.iter_mut().filter(is_of_use).take(self.request.at_once as usize) {
            if !std::mem::replace(&mut allocation.is_expected, true) && !allocation.has_had_workers {
                self.context.launch.master.expect(&[allocation.placeholder()]);
            }
        }
    }

    /// This is repeated at every step, since the master may have less and less time itself.
    fn tell_what_is_coming(&self) {
        let has_pending = self.allocations.iter().any(|it| !it.is_released && !it.has_had_workers);
        let coming = self.length.filter(|_| has_pending || self.submissions_left > 0);
        self.context.launch.master.set_coming(coming);
    }

    /// Asks Slurm what has become of the allocations.
    async fn poll_queue(&mut self) -> Result<()> {
        self.next_poll = Instant::now() + self.pause;
        self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
        let queue = match slurm::list(&self.jobs()).await {
            Ok(queue) => queue,
            // The controller may be restarting; the workers do not need it.
            Err(error) => {
                self.context.say(&format!("cannot ask Slurm about the allocations: {error}"));
                return Ok(());
            }
        };
        let mut result = Ok(());
        for mut allocation in std::mem::take(&mut self.allocations) {
            match queue.iter().find(|listed| listed.number == allocation.job.number && !listed.has_ended()) {
                Some(listed) => {
                    self.on_listed(&mut allocation, listed).await;
                    self.allocations.push(allocation);
                }
                None if allocation.is_released => {}
                None => result = result.and(self.on_ended(&allocation).await),
            }
        }
        result
    }

    async fn on_listed(&mut self, allocation: &mut SubmittedAllocation, listed: &QueueEntry) {
        let (number, before) = (listed.number, allocation.listed.replace(listed.clone()));
        // A limit that is raised later says nothing about the next allocation.
        if before.as_ref().is_none_or(|before| before.length.is_none()) {
            self.length = listed.length.or(self.length);
        }
        allocation.end = listed.usable_for.map(|left| Instant::now() + left);
        self.context.launch.master.set_end_of(allocation.serial, allocation.end);
        let is_news = before.is_none_or(|before| before.reason != listed.reason) && listed.reason != "None";
        if listed.state == "PENDING" && is_news {
            self.say(&format!("Slurm job {number} is pending ({})", listed.reason));
        } else if listed.state == "RUNNING" && allocation.running_since.is_none() {
            allocation.running_since = Some(Instant::now());
            self.queue_wait = allocation.submitted_at.elapsed();
        }
        match listed.usable_for.filter(|_| !allocation.is_released) {
            Some(Duration::ZERO) if allocation.has_had_workers => {
                self.say(&format!("Slurm job {number} is about to reach its time limit"));
                self.failures = 0;
                // This signal goes only to the workers, which report what they have finished and leave.
                self.release(allocation, &["--signal=TERM"]).await;
            }
            Some(left) => self.next_poll = self.next_poll.min(Instant::now() + left.max(FIRST_PAUSE)),
            None => {}
        }
    }

    async fn on_ended(&mut self, allocation: &SubmittedAllocation) -> Result<()> {
        let (number, master) = (allocation.job.number, &self.context.launch.master);
        master.expect(&[UNSUBMITTED.to_owned()]);
        master.give_up_on(&allocation.placeholder());
        self.poll_soon();
        if allocation.has_had_workers {
            self.failures = 0;
            self.say(&format!("Slurm job {number} has ended"));
            return Ok(());
        }
        // The same request would get no GPUs the next time either.
        self.context.launch.master.lack_of_gpus().map_or(Ok(()), Err)?;
        let words = submission::last_words(&self.context.launch.dir, number).await;
        self.on_failure(&format!("Slurm job {number} ended before any of its workers joined{words}"))
    }

    fn on_failure(&mut self, what: &str) -> Result<()> {
        self.failures += 1;
        if self.failures < FAILURES_IN_A_ROW {
            self.say(what);
            return Ok(());
        }
        Err(Error::stopped(format!("{FAILURES_IN_A_ROW} allocations in a row failed. {what}"))
            .hint(format!("marla doctor with the same --slurm checks the nodes; {RESUME}")))
    }

    async fn release(&mut self, allocation: &mut SubmittedAllocation, flags: &[&str]) {
        allocation.is_released = true;
        self.context.launch.master.give_up_on(&allocation.placeholder());
        let mut scancel = slurm::command("scancel");
        scancel.arg("--quiet").args(flags).args(allocation.job.arguments());
        if let Err(error) = slurm::output(&mut scancel, b"").await {
            self.say(&error.message);
        }
    }

    /// Cancels the allocations that are pending or idle. They are submitted again if there is work for them later.
    async fn release_unneeded(&mut self) {
        for mut allocation in std::mem::take(&mut self.allocations) {
            if !allocation.is_released && self.context.launch.master.allocation(allocation.serial).is_idle {
                self.say(&format!("cancelling Slurm job {}: no task is left for it", allocation.job.number));
                self.release(&mut allocation, &[]).await;
                self.submissions_left = self.submissions_left.saturating_add(1);
            }
            self.allocations.push(allocation);
        }
    }

    async fn submit_missing(&mut self) -> Result<()> {
        let master = self.context.launch.master.clone();
        let may_ask = self.live() == 0
            || self.refusal.is_none_or(|(time, held)| {
                time.elapsed() > PAUSE_AFTER_REFUSAL || self.allocations.len() < held
            });
        while may_ask && self.live() < self.wanted() && self.submissions_left > 0 && !master.job().is_closing
        {
            match self.submit().await {
                Ok(()) => self.poll_soon(),
                Err(error) if self.submitted == 0 => {
                    return Err(
                        error.hint("--slurm takes arguments for sbatch, as in --slurm \"-N 4 -t 60\"")
                    );
                }
                // Slurm may limit the jobs of one user. The allocations that there are can do the work.
                Err(error) if self.live() > 0 => {
                    if self.refusal.replace((Instant::now(), self.allocations.len())).is_none() {
                        self.context.say(&error.message);
                    }
                    break;
                }
                Err(error) => {
                    self.next_poll = Instant::now() + self.context.launch.lease;
                    master.expect(&[UNSUBMITTED.to_owned()]);
                    return self.on_failure(&error.message);
                }
            }
        }
        self.expect_workers();
        master.give_up_on(UNSUBMITTED);
        Ok(())
    }

    async fn submit(&mut self) -> Result<()> {
        let serial = self.submitted + 1;
        let job = submission::submit(&self.context, serial, &self.request.arguments).await?;
        self.canceller.remember(&job).await;
        self.say(&format!("submitted Slurm job {}", job.number));
        let allocation = SubmittedAllocation {
            serial,
            job,
            listed: None,
            submitted_at: Instant::now(),
            running_since: None,
            end: None,
            is_ending: false,
            is_expected: false,
            workers: 0,
            has_had_workers: false,
            is_released: false,
        };
        self.allocations.push(allocation);
        self.expect_workers();
        (self.submitted, self.submissions_left) = (serial, self.submissions_left - 1);
        Ok(())
    }
}
