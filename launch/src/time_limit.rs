//! Asking the batch system when the allocation ends that this process runs in.
//!
//! Only a master and a worker that was started by hand ask. A master passes what it learns on to the workers that it has
//! started, so that a thousand nodes do not all ask the controller.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use marla_common::Error;
use marla_common::causes::StopReason;
use marla_storage::system::variable;
use tokio::time::sleep_until;

use crate::RunningMaster;
use crate::slurm::{self, SlurmJob};

/// A limit may be changed at any time, so the batch system is asked again this often, and once more at the end.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);

/// How much of `left` marla uses. The rest is for reporting finished work and leaving: 30 s, or a tenth of a short limit.
pub fn usable_time(left: Duration, limit: Duration) -> Duration {
    left.saturating_sub(Duration::from_secs(30).min(limit / 10))
}

/// Reads `[DAYS-][HOURS:][MINUTES:]SECONDS`.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let fields = text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    let seconds = fields.map(|(field, unit)| Some(u64::from(field.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

#[derive(Debug, PartialEq)]
enum Answer {
    UsableFor(Duration),
    NoLimit,
    /// The batch system cannot be asked, or what it says makes no sense.
    Unknown,
}

/// The batch job that this process runs in.
pub struct OwnAllocation {
    job: BatchJob,
    /// When marla should stop using it, as far as is known.
    end: Option<Instant>,
    pause: Duration,
}

enum BatchJob {
    Slurm(SlurmJob),
    Pbs(String),
    Lsf(String),
    Sge(String),
}

impl OwnAllocation {
    pub fn find() -> Option<Self> {
        let id =
            |name: &str| variable(name).filter(|id| id.starts_with(|first: char| first.is_ascii_digit()));
        let job = (id("SLURM_JOB_ID").and_then(|id| SlurmJob::parse(&id)).map(BatchJob::Slurm))
            .or_else(|| id("PBS_JOBID").map(BatchJob::Pbs))
            .or_else(|| id("LSB_BATCH_JID").or_else(|| id("LSB_JOBID")).map(BatchJob::Lsf))
            .or_else(|| variable("SGE_JOB_SPOOL_DIR").and(id("JOB_ID")).map(BatchJob::Sge))?;
        Some(Self { job, end: None, pause: SHORTEST_PAUSE })
    }

    /// Asks the batch system, and returns when marla should stop, if ever. Without an answer the last one stands.
    pub async fn ask(&mut self) -> Option<Instant> {
        let answer = match self.job.ask().await {
            Answer::Unknown if self.end.is_none() => self.job.answer_in_environment(),
            answer => answer,
        };
        self.pause =
            if answer == Answer::Unknown { (self.pause * 2).min(LONGEST_PAUSE) } else { LONGEST_PAUSE };
        match answer {
            Answer::UsableFor(left) => self.end = Instant::now().checked_add(left),
            Answer::NoLimit => self.end = None,
            Answer::Unknown => {}
        }
        self.end
    }

    /// Keeps `tell` informed of the end, and resolves when it has come.
    pub async fn run_out(&mut self, tell: impl Fn(Option<Instant>)) {
        loop {
            let (expected, next) = (self.end, Instant::now() + self.pause);
            sleep_until(expected.map_or(next, |end| end.min(next)).into()).await;
            let end = self.ask().await;
            let is_due = |end: Instant| end <= Instant::now();
            // Some batch systems update their figures only now and then. Once the end has come, only a limit that has
            // clearly been raised puts it off.
            let slack = if expected.is_some_and(is_due) { self.job.roughness() } else { Duration::ZERO };
            if end.is_some_and(|end| end <= Instant::now() + slack) {
                return tell(Some(Instant::now()));
            }
            tell(end);
        }
    }

    pub fn name(&self) -> String {
        match &self.job {
            BatchJob::Slurm(job) => format!("Slurm job {}", job.number),
            BatchJob::Pbs(id) => format!("PBS job {id}"),
            BatchJob::Lsf(id) => format!("LSF job {id}"),
            BatchJob::Sge(id) => format!("Grid Engine job {id}"),
        }
    }
}

impl BatchJob {
    async fn ask(&self) -> Answer {
        let said = async |program: &str, arguments: &[&str]| {
            slurm::output(slurm::command(program).args(arguments), b"").await.ok()
        };
        let answer = match self {
            Self::Slurm(job) => {
                let listed = slurm::list(std::slice::from_ref(job)).await.unwrap_or_default();
                let own = listed.into_iter().find(|listed| listed.number == job.number);
                own.map(|own| own.usable_for.map_or(Answer::NoLimit, Answer::UsableFor))
            }
            Self::Pbs(id) => said("qstat", &["-f", id]).await.and_then(|text| from_pbs(&text)),
            Self::Lsf(id) => {
                said("bjobs", &["-noheader", "-o", "time_left", id]).await.and_then(|text| from_lsf(&text))
            }
            Self::Sge(id) => {
                said("qstat", &["-j", id]).await.and_then(|text| from_sge(&text, age_of_session()?))
            }
        };
        answer.unwrap_or(Answer::Unknown)
    }

    /// Slurm sets this variable from release 23.02 on. It does not follow a change of the limit, and it needs the node's
    /// clock to be right, so it serves only where squeue does not work, as in a container.
    fn answer_in_environment(&self) -> Answer {
        let moment = |name: &str| variable(name)?.parse().ok().map(Duration::from_secs);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        match (self, moment("SLURM_JOB_START_TIME"), moment("SLURM_JOB_END_TIME")) {
            // If the end has passed and the job still runs, its limit has been raised.
            (Self::Slurm(_), Some(start), Some(end)) if end > now => {
                Answer::UsableFor(usable_time(end - now, end.saturating_sub(start)))
            }
            _ => Answer::Unknown,
        }
    }

    /// By how much an answer may overstate the time left.
    fn roughness(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Slurm(_) | Self::Sge(_) => 2,
            Self::Lsf(_) => 60,
            Self::Pbs(_) => 120,
        })
    }
}

/// Reads `qstat -f` of PBS or Torque. A job that has only just started has no time used yet.
fn from_pbs(text: &str) -> Option<Answer> {
    let field =
        |name: &str| text.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" = "));
    field("job_state").filter(|&state| state == "R")?;
    let Some(limit) = field("Resource_List.walltime") else { return Some(Answer::NoLimit) };
    let (limit, used) =
        (parse_duration(limit)?, parse_duration(field("resources_used.walltime").unwrap_or("0"))?);
    Some(Answer::UsableFor(usable_time(limit.saturating_sub(used), limit)))
}

/// Reads the `time_left` of `bjobs`: hours and minutes, then `L` if they count down to a limit and not to an estimate.
fn from_lsf(text: &str) -> Option<Answer> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [left, "L"] => {
            let left = parse_duration(&format!("{left}:0"))?;
            Some(Answer::UsableFor(usable_time(left, left)))
        }
        ["-"] | [_, "E" | "X"] => Some(Answer::NoLimit),
        _ => None,
    }
}

/// Reads `qstat -j` of Grid Engine, which shows the limits that the job asked for, but neither the queue's nor the time
/// that has been used. The soft limit is the earlier one, and its signal stops marla too.
fn from_sge(text: &str, used: Duration) -> Option<Answer> {
    let requests = text.lines().find_map(|line| line.strip_prefix("hard resource_list:")).unwrap_or_default();
    let limit =
        |request: &str| parse_duration(request.strip_prefix("h_rt=").or(request.strip_prefix("s_rt="))?);
    let limit = requests.trim().split(',').filter_map(limit).min();
    Some(
        limit.map_or(Answer::NoLimit, |limit| {
            Answer::UsableFor(usable_time(limit.saturating_sub(used), limit))
        }),
    )
}

/// Grid Engine starts a job's script in a session of its own, so the age of that session is the time used.
fn age_of_session() -> Option<Duration> {
    const TICKS_PER_SECOND: f64 = 100.0;
    // The fields are numbered as in proc(5). The second, the program's name, may itself hold spaces.
    let field = |process: &str, number: usize| -> Option<u64> {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
    };
    let started = field(&field("self", 6)?.to_string(), 22)? as f64 / TICKS_PER_SECOND;
    let uptime: f64 = std::fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Duration::try_from_secs_f64(uptime - started).ok()
}

/// If marla runs in a batch job, tells the master when that ends, and stops it shortly before. Waiting for the batch
/// system's signal would be too late: it also kills the workers, before they report their last results.
pub async fn stop_before_time_limit(master: Arc<dyn RunningMaster>) {
    let Some(mut allocation) = OwnAllocation::find() else { return };
    // The first question comes after a pause, so a short job does not trouble the controller at all.
    allocation.run_out(|end| master.set_own_end(end)).await;
    let message = format!("{} is about to reach its time limit", allocation.name());
    master.stop(
        Error::stopped(message)
            .because(StopReason::OutOfTime)
            .hint("submit or requeue the same script to resume"),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usable(seconds: u64) -> Option<Answer> {
        Some(Answer::UsableFor(Duration::from_secs(seconds)))
    }

    #[test]
    fn pbs_tells_the_limit_and_the_time_used() {
        let job = "Job Id: 7.server\n    job_state = R\n    Resource_List.ncpus = 8\n";
        let limited = format!("{job}    Resource_List.walltime = 100:00:00\n");
        assert_eq!(from_pbs(&format!("{limited}    resources_used.walltime = 99:00:00\n")), usable(3570));
        assert_eq!(from_pbs(&limited), usable(359_970));
        assert_eq!([from_pbs(job), from_pbs("qstat: what?")], [Some(Answer::NoLimit), None]);
    }

    #[test]
    fn lsf_tells_hours_and_minutes_and_only_a_limit_counts() {
        assert_eq!([from_lsf("3:5 L\n"), from_lsf("0:0 L\n")], [usable(11_070), usable(0)]);
        for text in ["-\n", "0:9 E\n", "0:2 X\n"] {
            assert_eq!(from_lsf(text), Some(Answer::NoLimit));
        }
        assert_eq!(from_lsf("Job <7> is not found\n"), None);
    }

    #[test]
    fn grid_engine_tells_the_limits_that_were_asked_for() {
        let used = Duration::from_secs(600);
        let with =
            |requests| from_sge(&format!("job_number: 7\nhard resource_list:         {requests}\n"), used);
        assert_eq!(
            [with("h_vmem=2G,h_rt=3600"), with("h_rt=3600,s_rt=0:50:0")],
            [usable(2970), usable(2370)]
        );
        assert_eq!(with("h_vmem=2G"), Some(Answer::NoLimit));
    }
}
