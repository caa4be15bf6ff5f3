//! The steps that end a job: dismiss the workers, commit, and save the ranks.

use std::sync::Arc;
use std::time::Duration;

use marla_common::stage::Role;
use marla_common::text::{OsText, counted, shown};
use marla_common::{Error, Result, lock};
use marla_dependencies::Moment;
use marla_scheduler::Event;
use marla_storage::fs;
use marla_storage::input::InputFile;
use tokio::task::spawn_blocking;

use crate::driver::panicked;
use crate::handle::Handle;
use crate::planner::Planner;
use crate::state::State;
use crate::store::Store;
use crate::{commit, made, watch};

/// How long workers have to report their last finished units when a job stops.
const FAREWELL: Duration = Duration::from_secs(2);

/// Tells the workers that the job is over. After a stop, waits a moment for what they have finished.
pub async fn close(handle: &Handle, is_complete: bool) {
    {
        let mut state = handle.state();
        state.is_closing = true;
        state.feed(Event::Halted);
        state.log_timesheets();
        state.roster.links().values().for_each(|link| link.tell_over());
        if is_complete || state.liveness.doubts_since().is_some() {
            state.roster.disconnect_all();
        }
    }
    let all_gone = async {
        while handle.state().roster.has_open_streams() {
            handle.driver.notified().await;
        }
    };
    let _ = tokio::time::timeout(FAREWELL, all_gone).await;
}

/// Commits the output; or, when `--keep-going` has left units out, what there is of it. Also returns the items' files
/// that have changed since their runs ended.
pub async fn finish(handle: &Handle, planner: &Arc<Planner>, name: String) -> (Result<()>, Vec<OsText>) {
    match check_dependencies(handle, planner).await {
        Ok(changed) => (commit_output(handle, planner, name).await, changed),
        Err(error) => (Err(error), Vec::new()),
    }
}

/// Removes the runs' private files. If the job has not succeeded, those of its finished items first get their names.
pub async fn clear_up(handle: &Handle, planner: &Arc<Planner>, has_succeeded: bool) {
    if !has_succeeded {
        // The job already has an error to report, and an item without its files runs again.
        let _ = made::publish(handle, planner).await;
    }
    let planner = planner.clone();
    let _ = spawn_blocking(move || planner.publisher.clear_up(&planner.job, &planner.store)).await;
}

async fn check_dependencies(handle: &Handle, planner: &Arc<Planner>) -> Result<Vec<OsText>> {
    let moment = if handle.state().stages.left_out().is_empty() { Moment::Commit } else { Moment::Stop };
    watch::look(handle, planner, moment).await?;
    made::publish(handle, planner).await?;
    let (journalled, planner) = (handle.state().recorder.flush(), planner.clone());
    let _ = journalled.await;
    let had_stragglers = handle.state().scheduler.had_stragglers();
    let check = move || {
        planner.job.spec.inputs.iter().try_for_each(InputFile::ensure_unchanged)?;
        lock(&planner.record).ensure_same_inputs(&planner.job.roots)?;
        planner.settle_items(had_stragglers)
    };
    spawn_blocking(check).await.map_err(panicked)?
}

async fn commit_output(handle: &Handle, planner: &Arc<Planner>, name: String) -> Result<()> {
    let failures: Vec<_> = {
        let state = handle.state();
        // A pinned unit makes a copy on one node. The output is complete without it.
        let failures = state
            .stages
            .left_out()
            .iter()
            .filter(|((stage, _), _)| state.stages[*stage].role != Role::Pinned);
        failures
            .map(|(&(stage, unit), error)| {
                (state.stages.describe(stage, unit), state.with_advice(stage, error.clone()))
            })
            .collect()
    };
    let last_results = {
        let State { scheduler, stages, .. } = &*handle.state();
        stages
            .last()
            .filter(|_| planner.resumed || scheduler.had_stragglers())
            .map(|last| scheduler.results(last))
    };
    let planner = planner.clone();
    let commit = move || {
        let Planner { job, store, .. } = &*planner;
        commit::commit(
            store,
            &name,
            !failures.is_empty(),
            last_results.as_deref().map(Vec::as_slice),
            &job.options,
        )?;
        fs::discard(&store.dir.failed());
        if failures.is_empty() { Ok(()) } else { Err(list_failures(store, &failures)) }
    };
    spawn_blocking(commit).await.map_err(panicked)?
}

fn list_failures(store: &Store, failures: &[(String, Error)]) -> Error {
    const SHOWN: usize = 20;
    let line = |(unit, error): &(String, Error)| {
        format!("{unit}: {}\n", error.message.lines().next().unwrap_or_default())
    };
    let lines: Vec<_> = failures.iter().map(line).collect();
    let partial = shown(&store.output.partial_path());
    let mut message =
        format!("{} failed; the output of the rest is in {partial}\n", counted(lines.len() as u64, "run"));
    lines.iter().take(SHOWN).for_each(|line| message.extend(["  ", line]));
    if fs::replace(&store.dir.failed(), lines.concat().as_bytes(), false).is_ok() && lines.len() > SHOWN {
        message += &format!("  and more: all are listed in {}", shown(&store.dir.failed()));
    }
    let again = "the same command retries just those; marla logs shows their stderr";
    let hint = failures[0].1.hint.as_ref().map_or(again.to_owned(), |hint| format!("{hint}; {again}"));
    Error::failed(message.trim_end()).hint(hint)
}

pub fn save_ranks(handle: &Handle) -> Result<()> {
    let state = handle.state();
    let Some(path) = &state.planner.job.options.ranks else { return Ok(()) };
    let mut ranks = state.ranks.clone();
    ranks.nodes.extend(
        state.roster.names().filter_map(|(name, id)| Some((name.clone(), state.scheduler.ranked(id)?))),
    );
    ranks.save(path)
}
