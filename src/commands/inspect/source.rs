//! Where a job's report comes from: its master if that answers, and else its event log.

use std::path::Path;
use std::time::Duration;

use marla_common::events::JobStatus;
use marla_common::text::{first_few, shown};
use marla_common::{Error, Result};
use marla_master::StoredRuns;
use marla_report::{Extent, Report};
use marla_storage::job_dir::{JobDir, numbered};
use marla_storage::system::host_name;
use marla_worker::{Client, Unreachable};

use super::pulse;
use crate::commands::block_on;
use crate::console;
use crate::exit::Failure;

pub const OUT_OF_REACH: &str =
    "the master cannot be asked from here; this is from its log, which may be a few seconds behind";
pub const PATIENCE: Duration = Duration::from_secs(5);

pub fn find(job: &Path) -> Result<JobDir> {
    let dir = JobDir::find(job);
    if dir.last_epoch().0 > 0 {
        return Ok(dir);
    }
    let beside =
        dir.path().parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let mut others: Vec<_> = beside.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    others.sort();
    let known = if others.is_empty() {
        String::new()
    } else {
        format!("; that folder has {}", first_few(others, 10, ", "))
    };
    Err(Error::invalid(format!("there is no job for {}: {} holds none", shown(job), shown(dir.path())))
        .hint(format!("give the path of the job's output, or its --job-dir{known}")))
}

/// Connects to the job's master. `Unreachable::Refused` means that none is running.
pub async fn master_of(dir: &JobDir) -> Result<Client, Unreachable> {
    let contact = dir.read_claim(dir.last_epoch()).ok_or(Unreachable::Refused)?;
    match Client::connect(&contact, PATIENCE).await {
        Err(Unreachable::Refused)
            if contact.host != host_name() && pulse::shows_life(dir, &contact).await =>
        {
            Err(Unreachable::Silent)
        }
        answer => answer,
    }
}

pub struct Snapshot {
    pub report: Report,
    /// The job seems to be running, and its master did not answer.
    pub is_stale: bool,
}

pub async fn snapshot(dir: &JobDir, extent: Extent) -> Result<Snapshot> {
    let why = match async { master_of(dir).await?.status(extent, PATIENCE * 4).await }.await {
        Ok(report) => return Ok(Snapshot { report, is_stale: false }),
        Err(why) => why,
    };
    let death = match why {
        Unreachable::Refused => Some("its master died".to_owned()),
        Unreachable::Silent => pulse::silence(dir).await,
    };
    let epoch = numbered(dir.path(), "events-").last().map(|(epoch, _)| *epoch);
    let read =
        if extent.is_whole_job || extent.has_attempts { StoredRuns::read } else { StoredRuns::read_latest };
    let mut stored = read(dir, epoch.unwrap_or_default())?;
    if death.is_some() {
        stored.latest.note_death(death);
    }
    let (runs, first, now) =
        (stored.runs(), if extent.has_attempts { 0 } else { usize::MAX }, stored.latest.latest());
    let report = if extent.is_whole_job { runs.whole_job(first, now) } else { runs.report(first, now) };
    Ok(Snapshot { is_stale: report.status == JobStatus::Running, report })
}

pub fn report_of(dir: &JobDir, extent: Extent) -> Result<Report, Failure> {
    let Snapshot { report, is_stale } =
        block_on(async { snapshot(dir, extent).await.map_err(Failure::before_start) })?;
    if is_stale {
        console::say(OUT_OF_REACH);
    }
    Ok(report)
}
