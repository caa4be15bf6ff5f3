//! Where a job's time went in all its runs, and what to change.
//!
//! `suspects` and `setbacks` work out the time that was lost to each possible cause. Those that cost enough are named,
//! dearest first.

use std::collections::HashSet;

use marla_common::RESUME;
use marla_common::text::{counted, seconds};
use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::{JobStatus, setbacks};

/// A cause is notable if it cost at least this share of the job's time, and at least `NOTABLE_SECONDS`.
const NOTABLE_SHARE: f64 = 0.1;
const NOTABLE_SECONDS: f64 = 0.5;
/// Some node is always a little behind in some short stage. Below this part of what is notable, it is not mentioned.
const SLIGHT: f64 = 0.2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub seconds: Breakdown,
    /// These three are those of the first of `causes`, or say that there is none.
    pub cause: Cause,
    pub finding: String,
    pub advice: String,
    /// All that cost a tenth of the job, and any wrong results, dearest first.
    #[serde(default)]
    pub causes: Vec<CauseReport>,
    /// Trouble with particular nodes that cost less. Those nodes will still be there for the next job.
    #[serde(default)]
    pub lesser_causes: Vec<CauseReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CauseReport {
    pub cause: Cause,
    /// What it cost an average core.
    pub seconds: f64,
    /// The nodes that are at fault, if any are.
    pub nodes: Vec<String>,
    pub finding: String,
    pub advice: String,
}

/// How an average core spent its seconds. The parts add up to the report's `wait_seconds` and `seconds`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Breakdown {
    /// Waiting for workers to join, or to come back.
    pub waiting: f64,
    pub reading: f64,
    pub computing: f64,
    pub writing: f64,
    /// Idle at the end of a stage, while other cores still had units to run.
    pub tail: f64,
    /// Planning, fetching tasks, committing, outages, and workers' silence.
    pub other: f64,
}

impl Breakdown {
    pub fn parts(&self) -> [(&'static str, f64); 6] {
        [
            ("waiting for workers", self.waiting),
            ("reading", self.reading),
            ("computing", self.computing),
            ("writing", self.writing),
            ("the tail", self.tail),
            ("other", self.other),
        ]
    }

    fn plus(self, more: Self) -> Self {
        Self {
            waiting: self.waiting + more.waiting,
            reading: self.reading + more.reading,
            computing: self.computing + more.computing,
            writing: self.writing + more.writing,
            tail: self.tail + more.tail,
            other: self.other + more.other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    LateWorkers,
    NoSlots,
    SlowStorage,
    TooManyThreads,
    SlowNode,
    FewTasks,
    LongUnit,
    Faults,
    WrongResults,
    Restarts,
    SmallTasks,
    Uneven,
    Planning,
    /// Nothing cost enough to be named.
    None,
}

/// `runs` are all of the job's, and the breakdown is of those in `divided`. Returns `None` until a worker has reported
/// some measured time.
pub(super) fn diagnose(runs: &[Evidence<'_>], divided: &[Evidence<'_>]) -> Option<Diagnosis> {
    let (latest, earlier) = runs.split_last().filter(|_| runs.iter().any(|run| run.busy() > 0.0))?;
    let whole: f64 = runs.iter().map(|run| run.ledger.until).sum();
    let notable = NOTABLE_SECONDS.max(NOTABLE_SHARE * whole);
    let suspects = (runs.iter().flat_map(Evidence::suspects))
        .chain(earlier.iter().map(Evidence::work_cut_short))
        .chain(setbacks::suspects(runs));
    let suspects = merged(suspects);
    let is_short = whole < 2.0 * NOTABLE_SECONDS;
    let (mut causes, mut lesser_causes) = (Vec::new(), Vec::new());
    for suspect in &suspects {
        let of_its_kind: f64 =
            suspects.iter().filter(|it| it.cause == suspect.cause).map(|it| it.seconds).sum();
        let is_slight = suspect.seconds < SLIGHT * notable;
        // Wrong results matter however little time they cost.
        if of_its_kind >= notable && !is_slight || suspect.cause == Cause::WrongResults {
            causes.push(suspect.clone());
        } else if !(suspect.nodes.is_empty() || (is_slight || is_short) && suspect.cause == Cause::SlowNode) {
            lesser_causes.push(suspect.clone());
        }
    }
    let (cause, finding, advice) = match causes.first() {
        Some(first) => (first.cause, first.finding.clone(), first.advice.clone()),
        None => {
            let (finding, advice) = nothing_notable(runs, latest, is_short, lesser_causes.first());
            (Cause::None, finding, advice)
        }
    };
    let seconds = divided.iter().map(Evidence::breakdown).fold(Breakdown::default(), Breakdown::plus);
    Some(Diagnosis { seconds, cause, finding, advice, causes, lesser_causes })
}

/// Adds up the suspects of different stages and runs that have the same remedy, in the words of the dearest. Returns
/// them dearest first, with their costs in their findings.
fn merged(suspects: impl Iterator<Item = CauseReport>) -> Vec<CauseReport> {
    let mut suspects: Vec<_> = suspects.filter(|it| it.seconds > 0.0 || !it.nodes.is_empty()).collect();
    suspects.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let mut groups: Vec<(CauseReport, u64)> = Vec::new();
    for suspect in suspects {
        match groups
            .iter_mut()
            .find(|(first, _)| (first.cause, &first.advice) == (suspect.cause, &suspect.advice))
        {
            Some((first, others)) => {
                *others += u64::from(suspect.seconds >= first.seconds / 100.0);
                first.seconds += suspect.seconds;
                let known: HashSet<_> = first.nodes.iter().cloned().collect();
                first.nodes.extend(suspect.nodes.into_iter().filter(|node| !known.contains(node)));
            }
            None => groups.push((suspect, 0)),
        }
    }
    groups.sort_by(|(a, _), (b, _)| b.seconds.total_cmp(&a.seconds));
    let with_cost = |(first, others): (CauseReport, u64)| {
        let with =
            if others > 0 { format!(" with {}", counted(others, "similar delay")) } else { String::new() };
        CauseReport {
            finding: format!("{}, which{with} cost about {}", first.finding, seconds(first.seconds)),
            ..first
        }
    };
    groups.into_iter().map(with_cost).collect()
}

/// The finding and the advice for a job in which no cause cost enough.
fn nothing_notable(
    runs: &[Evidence<'_>],
    latest: &Evidence<'_>,
    is_short: bool,
    lesser: Option<&CauseReport>,
) -> (String, String) {
    let advice = match latest.report.status {
        JobStatus::Failed => Some("mend what the error names; marla logs shows more"),
        JobStatus::Stopped => Some(RESUME),
        JobStatus::Running | JobStatus::Succeeded => lesser.map(|it| it.advice.as_str()),
    };
    if is_short {
        return ("too short to have lost much time".into(), advice.unwrap_or("nothing to change").into());
    }
    // A pool's slots are the job's only while it holds them.
    let owned = |run: &Evidence<'_>| {
        run.ledger.until - if run.ledger.is_pooled { run.breakdown().waiting } else { 0.0 }
    };
    let busy: f64 = runs.iter().map(|run| run.seconds(run.busy())).sum();
    let percent = 100.0 * busy / runs.iter().map(owned).sum::<f64>();
    let finding = format!("the cores were at work {percent:.0}% of the time, and no single delay stands out");
    match latest.crowding() {
        Some(crowding) => (
            format!("{finding}; {}", crowding.words),
            advice.unwrap_or("add nodes; a higher --cores helps only if the units mostly wait").into(),
        ),
        None => (finding, advice.unwrap_or("add cores or nodes").into()),
    }
}
