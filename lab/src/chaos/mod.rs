//! Chaos: the search for a fault that changes a job's output, or fails it.
//!
//! The job runs twice without faults, and then under the schedules that `schedule` deals. Each of those is a `trial`,
//! whose output goes through `comparison`. The first schedule that shows a defect is shrunk here.

mod comparison;
mod schedule;
mod trial;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use marla_common::{Error, Result};
use marla_storage::fs;

pub use crate::outputs::files_in;
use schedule::Dealer;
pub use schedule::Schedule;
pub use trial::RunFolder;
use trial::{Ending, Trial};

/// A schedule is run this many times to learn how reliably it shows its defect.
const SHOWINGS: u32 = 3;
/// Unless the user sets a limit, a master hangs once it has taken this many times as long as the first clean run, and the
/// allowance more. That covers the pauses before retries, and a job so short that starting is most of it.
const SLOWDOWN_LIMIT: u32 = 10;
const ALLOWANCE: Duration = Duration::from_secs(120);

/// The job under test.
pub trait Subject {
    /// marla's arguments for a run under this schedule, which must write only in `folder`.
    fn arguments(&self, schedule: &Schedule, folder: &RunFolder) -> Vec<OsString>;

    /// The lease of a run in which a node or the master falls silent.
    fn lease(&self) -> Duration;

    /// Whether a second master can start while the first hangs, which it cannot if they need the same port.
    fn allows_two_masters(&self) -> bool;
}

pub struct Chaos<'a> {
    pub program: &'a Path,
    pub subject: &'a dyn Subject,
    /// An empty folder that all the nodes share.
    pub scratch: &'a Path,
    pub runs: u32,
    pub seed: u64,
    pub patience: Option<Duration>,
    /// Set by the caller to end the search, which then fails as cancelled.
    pub stop: &'a AtomicBool,
}

#[derive(Clone)]
pub enum Defect {
    /// With where the output first differs from the first clean run's.
    Differs(String),
    /// With the job's error.
    Fails(String),
    Hangs(Duration),
}

#[derive(Clone)]
pub enum Verdict {
    Same,
    /// The injected faults themselves used up a unit's attempts or the nodes, as they would in any job.
    TooHarsh,
    Shows(Defect),
}

/// A row of the table of what was tried.
#[derive(Clone)]
pub struct Tried {
    /// From 1, in the order of the runs.
    pub number: u32,
    pub schedule: Schedule,
    /// For each of its faults.
    pub fired: Vec<u64>,
    pub masters: u32,
    pub time: Duration,
    /// Whether any unit was started more than once.
    pub has_retried: bool,
    pub verdict: Verdict,
}

/// The smallest schedule that shows a defect. It is empty if clean runs do.
pub struct Finding {
    pub defect: Defect,
    /// The first run that showed it.
    pub tried: Tried,
    pub showings: u32,
    pub runs: u32,
    /// The first clean run's, which is still there.
    pub clean: RunFolder,
}

struct Search<'a> {
    chaos: &'a Chaos<'a>,
    show: &'a mut dyn FnMut(&Tried),
    dealer: Dealer,
    count: u32,
    patience: Duration,
}

impl Chaos<'_> {
    /// Calls `show` after each run. Fails if the job does without any fault.
    pub fn search(&self, show: &mut dyn FnMut(&Tried)) -> Result<Option<Finding>> {
        let clean = Schedule::default();
        let first = Trial::run(self, &clean, &self.folder(1), Duration::MAX)?;
        if let Ending::Failed(error) | Ending::TooHarsh(error) = first.ending {
            return Err(Error { message: format!("without any fault: {error}"), ..error });
        }
        show(&first.tried(1, &clean, Verdict::Same));
        let usual = first.time * SLOWDOWN_LIMIT + ALLOWANCE + self.subject.lease() * 2;
        let mut dealer = Dealer::new(self.seed, self.subject);
        first.report.iter().for_each(|report| dealer.learn(report));
        let mut search =
            Search { chaos: self, show, dealer, count: 1, patience: self.patience.unwrap_or(usual) };
        if let Some(finding) = search.try_once(&clean)? {
            return Ok(Some(finding));
        }
        for _ in 0..self.runs {
            let schedule = search.dealer.deal();
            if let Some(finding) = search.try_once(&schedule)? {
                return search.shrink(finding).map(Some);
            }
        }
        Ok(None)
    }

    fn folder(&self, number: u32) -> RunFolder {
        RunFolder(PathBuf::from_iter([self.scratch, number.to_string().as_ref()]))
    }
}

impl Search<'_> {
    fn try_once(&mut self, schedule: &Schedule) -> Result<Option<Finding>> {
        self.count += 1;
        let (clean, folder) = (self.chaos.folder(1), self.chaos.folder(self.count));
        let trial = Trial::run(self.chaos, schedule, &folder, self.patience)?;
        let verdict = match &trial.ending {
            Ending::Finished => comparison::first_difference(&clean.results(), &folder.results())?
                .map_or(Verdict::Same, |place| Verdict::Shows(Defect::Differs(place))),
            Ending::TooHarsh(_) => Verdict::TooHarsh,
            Ending::Failed(error) => Verdict::Shows(Defect::Fails(error.message.clone())),
            Ending::Hung => Verdict::Shows(Defect::Hangs(self.patience)),
        };
        fs::discard(&folder.0);
        trial.report.iter().for_each(|report| self.dealer.learn(report));
        let tried = trial.tried(self.count, schedule, verdict);
        (self.show)(&tried);
        let Verdict::Shows(defect) = tried.verdict.clone() else { return Ok(None) };
        Ok(Some(Finding { defect, tried, showings: 1, runs: 1, clean }))
    }

    /// Runs the finding's schedule again, until it has had all its runs.
    fn confirm(&mut self, mut finding: Finding) -> Result<Finding> {
        while finding.runs < SHOWINGS {
            finding.showings += u32::from(self.try_once(&finding.tried.schedule)?.is_some());
            finding.runs += 1;
        }
        Ok(finding)
    }

    /// A defect may need luck as well as its faults, so one run without it does not clear a schedule.
    fn rate(&mut self, schedule: &Schedule) -> Result<Option<Finding>> {
        for runs in 1..SHOWINGS {
            if let Some(finding) = self.try_once(schedule)? {
                return self.confirm(Finding { runs, ..finding }).map(Some);
            }
        }
        Ok(None)
    }

    /// Schedules are short, so every part of one is tried, from the empty one up. Among parts of one size, the most
    /// reliable wins.
    fn shrink(&mut self, found: Finding) -> Result<Finding> {
        let Tried { schedule, fired, .. } = &found.tried;
        for size in 0..schedule.faults().len() {
            let mut best: Option<Finding> = None;
            for part in schedule.parts(size, |place| fired[place] > 0) {
                match self.rate(&part)? {
                    Some(finding) if finding.showings == SHOWINGS => return Ok(finding),
                    Some(finding) if best.as_ref().is_none_or(|best| best.showings < finding.showings) => {
                        best = Some(finding)
                    }
                    _ => {}
                }
            }
            if let Some(best) = best {
                return Ok(best);
            }
        }
        self.confirm(found)
    }
}
