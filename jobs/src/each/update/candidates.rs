//! Pairs the items with earlier runs, and tells whether such a run's files are still as it left them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use foldhash::fast::RandomState;
use marla_common::item_files::{FileStamp, ItemFile, MadeStamp};
use marla_common::stage::Stage;
use marla_common::threads::map_on_threads;
use marla_common::unit_result::{Piece, UnitResult};
use marla_common::{Epoch, IoContext, Result, Unit, UnitSet, checksum};
use marla_dependencies::{ItemStamper, Roots};
use marla_job_traits::{History, Items, PlanContext, StdoutAt};
use marla_storage::fs;
use marla_storage::made::Made;
use marla_storage::spec::Output;
use serde::{Deserialize, Serialize};

use crate::each::made::Survey;
use crate::each::study::{Study, StudyDetail};

/// A unit of the check ends with this many runs, or once they have printed this much.
const RUNS_IN_UNIT: usize = 512;
const BYTES_IN_UNIT: u64 = 32 << 20;
/// How many files are looked at together where each look waits for a server.
pub(super) const LOOKS_AT_ONCE: usize = 8;

/// An earlier run of the command that an item now has.
#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub item: Unit,
    /// Its place in the `History`.
    pub run: usize,
    files: Vec<FileStamp>,
    made: Vec<MadeStamp>,
    /// What it printed.
    pub piece: Piece,
    pub at: StdoutAt,
}

#[derive(Serialize, Deserialize)]
pub struct CheckDetail {
    pub study: StudyDetail,
    pub(super) epoch: Epoch,
    /// Where each unit's candidates end in their file, which has them as JSON.
    pub(super) ends: Vec<u64>,
    /// The earlier output, and how many items it had.
    pub(super) output: Option<(Output, u64)>,
}

pub(super) fn candidates_in(scratch: &Path, epoch: Epoch) -> PathBuf {
    scratch.join(format!("candidates-{}", epoch.0))
}

/// Of several equal items, the first gets the first of their runs, and so on. No run serves two items.
fn candidates(study: &Study, survey: Option<&Survey>, history: &History) -> Vec<Candidate> {
    // A table's first column is in `MARLA_INPUT` whether or not the command uses it.
    let has_input = history.reads_item || study.set.columns().has_line;
    let identity = |key, input: u64| (key, if has_input { input } else { 0 });
    // Each run links to the next with the same identity.
    let mut first = HashMap::with_capacity_and_hasher(history.runs.len(), RandomState::default());
    let mut next = vec![None; history.runs.len()];
    for (place, run) in history.runs.iter().enumerate().rev() {
        next[place] = run
            .finished
            .item
            .as_ref()
            .and_then(|item| first.insert(identity(item.key, item.input), Some(place))?);
    }
    let has_output = history.output.as_ref().is_some_and(|(output, _)| fs::refreshed(&output.path).exists());
    let candidate = |number: Unit| {
        let item = study.set.item(number);
        let unused = first.get_mut(&identity(study.key(&item), checksum(0, item.input())))?;
        let place = (*unused)?;
        *unused = next[place];
        let (run, at) = (&history.runs[place].finished, history.runs[place].stdout);
        let UnitResult::Piece(piece) = run.result else { return None };
        let has_stdout = has_output || piece.size == 0 || matches!(at, StdoutAt::Piece(_));
        let made = run.item.as_ref()?.made.clone();
        (has_stdout && survey.is_none_or(|survey| survey.has_all_files(number))).then(|| Candidate {
            item: number,
            run: place,
            files: run.files.clone(),
            made,
            piece,
            at,
        })
    };
    (0..study.set.count()).filter_map(candidate).collect()
}

/// Those of the candidates whose needed and made files are as their runs left them.
pub fn still_holding(
    study: &Study,
    stamper: &ItemStamper,
    mut all: Vec<Candidate>,
    threads: usize,
) -> Vec<Candidate> {
    // Items often share a file, which is then looked at once.
    let (mut distinct, mut places) = (Vec::<ItemFile>::new(), HashMap::with_hasher(RandomState::default()));
    let mut place_of = |file: ItemFile| {
        *places.entry((file.path.clone(), file.may_be_folder)).or_insert_with(|| {
            distinct.push(file);
            distinct.len() - 1
        })
    };
    let files: Vec<Vec<_>> =
        all.iter().map(|run| study.files(run.item).into_iter().map(&mut place_of).collect()).collect();
    let stamps = map_on_threads(&distinct, threads, |file| stamper.stamp(std::slice::from_ref(file)).pop());
    let holds = |&(run, files): &(&Candidate, &Vec<usize>)| {
        let now = Vec::from_iter(files.iter().filter_map(|&file| stamps[file]));
        let paths = study.made.as_ref().map_or(Vec::new(), |made| made.of_item(&study.set.item(run.item)));
        now.iter().all(|stamp| run.files.contains(stamp))
            && run.files.iter().all(|stamp| now.contains(stamp))
            && paths.len() == run.made.len()
            && paths.iter().zip(&run.made).all(|(path, &stamp)| Made::is_at(path, stamp))
    };
    let mut verdicts = map_on_threads(&Vec::from_iter(all.iter().zip(&files)), threads, holds).into_iter();
    all.retain(|_| verdicts.next() == Some(true));
    all
}

/// What earlier runs printed is not read, so one whose bytes have been damaged counts too.
pub fn would_keep(study: &Study, survey: Option<&Survey>, history: &History, roots: &Roots) -> UnitSet {
    let (all, stamper) = (candidates(study, survey, history), ItemStamper::new(roots.clone()));
    still_holding(study, &stamper, all, LOOKS_AT_ONCE).iter().map(|run| run.item).collect()
}

/// Every master of the job checks anew, since files may have changed in between.
pub fn plan_check(
    study: &Study,
    survey: Option<&Survey>,
    history: &History,
    context: &PlanContext,
) -> Result<(Stage, CheckDetail)> {
    let (all, path) = (candidates(study, survey, history), candidates_in(&context.scratch, context.epoch));
    let (mut rest, mut json, mut ends) = (&all[..], Vec::new(), Vec::new());
    while !rest.is_empty() {
        let mut bytes = 0;
        let has_room = |run: &&Candidate| {
            bytes += run.piece.size;
            bytes - run.piece.size < BYTES_IN_UNIT
        };
        let (unit, later) = rest.split_at(rest.iter().take(RUNS_IN_UNIT).take_while(has_room).count());
        serde_json::to_writer(&mut json, unit).doing("write", &path)?;
        ends.push(json.len() as u64);
        rest = later;
    }
    fs::write_unannounced(&path, &json)?;
    let stage = Stage::new(super::CHECK, ends.len() as u64, 0);
    let detail = CheckDetail {
        study: study.share(context)?,
        epoch: context.epoch,
        ends,
        output: history.output.clone(),
    };
    Ok((Stage { inputs_hash: context.epoch.0.into(), is_recheck: true, ..stage }, detail))
}
