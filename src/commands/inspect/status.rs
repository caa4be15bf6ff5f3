//! `marla status`.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use marla_common::contact::Contact;
use marla_common::events::JobStatus;
use marla_common::text::{printable, shown};
use marla_report::{Extent, Progress, Report};
use marla_storage::fs;
use marla_storage::job_dir::JobDir;
use rustix::fs::{FileType, Stat};
use tokio::time::{Instant, sleep};

use super::source::{OUT_OF_REACH, Snapshot, find, report_of, snapshot};
use crate::commands::block_on;
use crate::console::{self, Milestones};
use crate::exit::Failure;
use crate::summary;

const REFRESH: Duration = Duration::from_millis(500);

pub fn show(job: &Path, as_json: bool) -> Result<(), Failure> {
    let dir = find(job).map_err(Failure::before_start)?;
    let report = report_of(&dir, Extent { is_whole_job: false, has_attempts: as_json })?;
    if as_json {
        let _ = std::io::stdout().write_all(&fs::to_json(&report));
    } else {
        console::print(&describe(&dir, &report));
    }
    Ok(())
}

/// Whether stdout is a file that other users can read.
fn is_stdout_an_open_log() -> bool {
    let is_open_log =
        |status: Stat| FileType::from_raw_mode(status.st_mode).is_file() && status.st_mode & 0o044 != 0;
    rustix::fs::fstat(std::io::stdout()).is_ok_and(is_open_log)
}

fn describe(dir: &JobDir, report: &Report) -> String {
    let contact = dir.read_claim(dir.last_epoch()).filter(|_| report.status == JobStatus::Running);
    let words = |contact: Contact| match is_stdout_an_open_log() {
        true => {
            vec!["page: its address holds a token, and is not written to a file that others can read".into()]
        }
        false => summary::page(&contact.page, &contact.host),
    };
    let page = contact.map(words).unwrap_or_default();
    [summary::state(report), page, summary::details(report)].concat().join("\n")
}

/// Redraws the status on a terminal, and elsewhere prints a line now and then, until the job ends.
pub fn watch(job: &Path) -> Result<(), Failure> {
    block_on(async {
        let dir = await_job(job).await;
        let style =
            ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let screen = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout()).with_style(style);
        let (mut milestones, mut was_stale) = (Milestones::default(), false);
        loop {
            let asked = Instant::now();
            let Snapshot { report, is_stale } =
                snapshot(&dir, Extent::default()).await.map_err(Failure::before_start)?;
            if report.status != JobStatus::Running {
                screen.finish_and_clear();
                console::print(&describe(&dir, &report));
                return Ok(());
            }
            if !std::mem::replace(&mut was_stale, is_stale) && is_stale {
                screen.suspend(|| console::say(OUT_OF_REACH));
            }
            if !screen.is_hidden() {
                screen.set_message(printable(&describe(&dir, &report)));
            } else if let Some(progress) = Progress::of(&report)
                && milestones.is_due(&progress.stage, report.seconds)
            {
                console::print(&format!("{} {}", progress.stage.name, summary::progress(&progress)));
            }
            // Reading a long event log loads the file server, so the pause grows with the time that it took.
            sleep(REFRESH.max(asked.elapsed() * 4)).await;
        }
    })
}

async fn await_job(job: &Path) -> JobDir {
    let mut has_said = false;
    loop {
        if let Ok(dir) = find(job) {
            return dir;
        }
        if !std::mem::replace(&mut has_said, true) {
            console::say(&format!("waiting for a job to start for {}", shown(job)));
        }
        sleep(REFRESH).await;
    }
}
