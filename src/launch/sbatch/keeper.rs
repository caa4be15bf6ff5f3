//! Keeps as many allocations queued or running as the job has use for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::error::RESUME;
use marla_common::text::counted;
use marla_common::{Error, Result};

use tokio::time::timeout;

use super::canceller::Canceller;
use super::{Request, UNSUBMITTED, submission};

use crate::launch::remote::Remote;
use crate::launch::slurm::{self, JobId, Listed};

const TICK: Duration = Duration::from_millis(250);
/// The controller is shared: while nothing changes, it is asked less and less often.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const FAILURES_IN_A_ROW: u32 = 3;

struct Allocation {
    /// What its workers tell the master.
    serial: u32,
    job: JobId,
    listed: Option<Listed>,
    running_since: Option<Instant>,
    workers: usize,
    has_served: bool,
    /// It has been told to end, and no longer counts.
    is_released: bool,
}

impl Allocation {
    /// Stands for its workers, whose names are not known, until they have joined.
    fn placeholder(&self) -> String {
        format!("allocation {}", self.serial)
    }
}

pub struct Keeper {
    request: Request,
    remote: Arc<Remote>,
    canceller: Canceller,
    allocations: Vec<Allocation>,
    submitted: u32,
    /// How many more may be submitted.
    allowance: u32,
    failures: u32,
    /// Since when the job has had no task to give out.
    sated_since: Option<Instant>,
    pause: Duration,
    next_look: Instant,
}

impl Keeper {
    pub fn new(request: Request, remote: Arc<Remote>) -> Result<Self> {
        Ok(Self {
            canceller: Canceller::start()?,
            allowance: request.at_once.saturating_add(request.replacements),
            request,
            remote,
            allocations: Vec::new(),
            submitted: 0,
            failures: 0,
            sated_since: None,
            pause: FIRST_PAUSE,
            next_look: Instant::now(),
        })
    }

    pub async fn run(mut self) {
        let remote = self.remote.clone();
        while !remote.launch.master.is_closing() {
            // Never cut short: a job whose number was not heard could not be cancelled.
            if let Err(error) = self.step().await {
                remote.launch.master.stop(error);
                break;
            }
            let _ = timeout(TICK, remote.closing()).await;
        }
        remote.closing().await;
        let jobs = self.jobs();
        self.canceller.cancel_all(&jobs).await;
    }

    fn say(&self, text: &str) {
        (self.remote.launch.say)(text);
    }

    fn look_soon(&mut self) {
        (self.pause, self.next_look) = (FIRST_PAUSE, self.next_look.min(Instant::now() + FIRST_PAUSE));
    }

    fn jobs(&self) -> Vec<JobId> {
        self.allocations.iter().map(|allocation| allocation.job.clone()).collect()
    }

    fn live(&self) -> usize {
        self.allocations.iter().filter(|allocation| !allocation.is_released).count()
    }

    async fn step(&mut self) -> Result<()> {
        let master = self.remote.launch.master.clone();
        self.count_workers();
        let is_due = Instant::now() >= self.next_look;
        if is_due {
            self.look().await?;
        }
        self.sated_since = master.has_given_out_all().then(|| self.sated_since.unwrap_or_else(Instant::now));
        match self.sated_since {
            // Not at once: a place in Slurm's queue is worth keeping across the pause between two stages.
            Some(since) if since.elapsed() >= self.remote.launch.lease => self.release_unneeded().await,
            None if is_due => self.fill().await?,
            _ => {}
        }
        if self.live() == 0 && self.allowance == 0 && !master.has_workers() {
            let used = counted(self.submitted.into(), "allocation");
            return Err(Error::stopped(format!("the job has used its {used}"))
                .hint(format!("{RESUME}; --replacements allows more")));
        }
        Ok(())
    }

    fn count_workers(&mut self) {
        let launch = &self.remote.launch;
        let mut has_changed = false;
        for allocation in &mut self.allocations {
            let workers = launch.master.workers_in(allocation.serial);
            has_changed |= std::mem::replace(&mut allocation.workers, workers) != workers;
            allocation.has_served |= workers > 0;
            let are_all_here = allocation.listed.as_ref().is_some_and(|listed| workers >= listed.nodes);
            let are_overdue = allocation.running_since.is_some_and(|since| since.elapsed() > launch.patience);
            if are_all_here || are_overdue && allocation.has_served {
                launch.master.give_up_on(&allocation.placeholder());
            }
        }
        if has_changed {
            self.look_soon();
        }
    }

    /// Asks Slurm what has become of the allocations.
    async fn look(&mut self) -> Result<()> {
        self.next_look = Instant::now() + self.pause;
        self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
        let queue = match slurm::list(&self.jobs()).await {
            Ok(queue) => queue,
            // The controller may be restarting; the workers do not need it.
            Err(error) => {
                self.remote.say(&format!("cannot ask Slurm about the allocations: {error}"));
                return Ok(());
            }
        };
        let mut result = Ok(());
        for mut allocation in std::mem::take(&mut self.allocations) {
            match queue.iter().find(|listed| listed.number == allocation.job.number) {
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

    async fn on_listed(&mut self, allocation: &mut Allocation, listed: &Listed) {
        let (number, before) = (listed.number, allocation.listed.replace(listed.clone()));
        let is_news = before.is_none_or(|before| before.reason != listed.reason) && listed.reason != "None";
        if listed.state == "PENDING" && is_news {
            self.say(&format!("Slurm job {number} is pending ({})", listed.reason));
        } else if listed.state == "RUNNING" {
            allocation.running_since.get_or_insert_with(Instant::now);
        }
        match listed.usable_for.filter(|_| !allocation.is_released) {
            Some(Duration::ZERO) if allocation.has_served => {
                self.say(&format!("Slurm job {number} is about to reach its time limit"));
                self.failures = 0;
                // To the workers alone, which report what they have finished and leave.
                self.release(allocation, &["--signal=TERM"]).await;
            }
            Some(left) => self.next_look = self.next_look.min(Instant::now() + left.max(FIRST_PAUSE)),
            None => {}
        }
    }

    async fn on_ended(&mut self, allocation: &Allocation) -> Result<()> {
        let (number, master) = (allocation.job.number, &self.remote.launch.master);
        master.expect([UNSUBMITTED.to_owned()]);
        master.give_up_on(&allocation.placeholder());
        self.look_soon();
        if allocation.has_served {
            self.failures = 0;
            self.say(&format!("Slurm job {number} has ended"));
            return Ok(());
        }
        let words = submission::last_words(&self.remote.launch.dir, number).await;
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

    async fn release(&mut self, allocation: &mut Allocation, flags: &[&str]) {
        allocation.is_released = true;
        self.remote.launch.master.give_up_on(&allocation.placeholder());
        let mut scancel = slurm::command("scancel");
        scancel.arg("--quiet").args(flags).args(allocation.job.arguments());
        if let Err(error) = slurm::output(&mut scancel, b"").await {
            self.say(&error.message);
        }
    }

    /// Gives back what is pending or idle. They are asked for again if there comes to be work for them.
    async fn release_unneeded(&mut self) {
        for mut allocation in std::mem::take(&mut self.allocations) {
            if !allocation.is_released && self.remote.launch.master.is_idle(allocation.serial) {
                self.say(&format!("cancelling Slurm job {}: no task is left for it", allocation.job.number));
                self.release(&mut allocation, &[]).await;
                self.allowance = self.allowance.saturating_add(1);
            }
            self.allocations.push(allocation);
        }
    }

    async fn fill(&mut self) -> Result<()> {
        let master = self.remote.launch.master.clone();
        while self.live() < self.request.at_once as usize && self.allowance > 0 && !master.is_closing() {
            match self.submit().await {
                Ok(()) => self.look_soon(),
                Err(error) if self.submitted == 0 => {
                    return Err(
                        error.hint("--slurm takes arguments for sbatch, as in --slurm \"-N 4 -t 60\"")
                    );
                }
                // Such as a limit on one user's jobs: those that there are can do the work.
                Err(error) if self.live() > 0 => {
                    self.remote.say(&error.message);
                    break;
                }
                Err(error) => {
                    self.next_look = Instant::now() + self.remote.launch.lease;
                    master.expect([UNSUBMITTED.to_owned()]);
                    return self.on_failure(&error.message);
                }
            }
        }
        master.give_up_on(UNSUBMITTED);
        Ok(())
    }

    async fn submit(&mut self) -> Result<()> {
        let serial = self.submitted + 1;
        let job = submission::submit(&self.remote, serial, &self.request.arguments).await?;
        self.canceller.remember(&job).await;
        self.say(&format!("submitted Slurm job {}", job.number));
        let allocation = Allocation {
            serial,
            job,
            listed: None,
            running_since: None,
            workers: 0,
            has_served: false,
            is_released: false,
        };
        self.remote.launch.master.expect([allocation.placeholder()]);
        self.allocations.push(allocation);
        (self.submitted, self.allowance) = (serial, self.allowance - 1);
        Ok(())
    }
}
