//! A master's life: run the stages until the job ends, commit, and let go.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::events::{JobStatus, LogEvent};
use marla_common::{Error, ErrorKind, Result, lock};
use marla_dependencies::Moment;
use marla_job_traits::Staged;
use marla_report::Runs;
use marla_scheduler::{Event, PlanRequest};
use marla_storage::fs;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::ending::{clear_up, close, finish, save_ranks};
use crate::fence::{deposed, watch_epoch};
use crate::handle::Handle;
use crate::made::publish_meanwhile;
use crate::planner::{Answer, Planner};
use crate::state::State;
use crate::surroundings::{real_cause, watch_surroundings};
use crate::watch::{self, watch_dependencies};
use crate::{Ending, ItemResults};

pub struct Master {
    pub(crate) handle: Handle,
    pub(crate) planner: Arc<Planner>,
    pub(crate) recorder_failure: oneshot::Receiver<Error>,
}

impl Master {
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub async fn run(self) -> Ending {
        let Self { handle, planner, recorder_failure } = self;
        let on_failure = handle.clone();
        tokio::spawn(async move { recorder_failure.await.map(|error| on_failure.stop(error)) });
        let fence = tokio::spawn(watch_epoch(handle.clone(), planner.clone()));
        let makes_files = planner.job.makes.is_some();
        let publishing =
            makes_files.then(|| tokio::spawn(publish_meanwhile(handle.clone(), planner.clone())));
        // A made file gets its name only after a look.
        let needs_watching = makes_files || lock(&planner.record).needs_watching();
        let watch = needs_watching.then(|| tokio::spawn(watch_dependencies(handle.clone(), planner.clone())));
        let surroundings = tokio::spawn(watch_surroundings(handle.clone(), planner.clone()));
        let staged = serve(&handle, &planner).await;
        surroundings.abort();
        watch.iter().chain(&publishing).for_each(JoinHandle::abort);
        close(&handle, staged.is_ok()).await;
        let (mut result, changed_items) = match staged {
            Ok(name) => finish(&handle, &planner, name).await,
            // Runs that failed because their script was being replaced are not the thing to report.
            Err(error) => match watch::look(&handle, &planner, Moment::Stop).await {
                Err(change) if error.kind == ErrorKind::Failed => (Err(change), Vec::new()),
                _ => (Err(error), Vec::new()),
            },
        };
        clear_up(&handle, &planner, result.is_ok()).await;
        fence.abort();
        if let Err(error) = result {
            result = Err(real_cause(&planner, error).await);
        }
        let store = &planner.store;
        if result.is_err() && store.is_deposed() {
            store.release();
            return Ending {
                result: Err(deposed()),
                report: None,
                whole_job: None,
                remark: None,
                items: None,
            };
        }
        let status = match &result {
            Ok(()) => JobStatus::Succeeded,
            Err(error) if error.kind == ErrorKind::Stopped => JobStatus::Stopped,
            Err(_) => JobStatus::Failed,
        };
        let (latest, flushed) = {
            let mut state = handle.state();
            // Faults end with the job, so that its report can be written.
            fs::inject(Vec::new());
            state.count_own_storage_faults();
            state.log(LogEvent::Over {
                status,
                error: result.as_ref().err().map(|error| error.message.clone()),
                stop: result.as_ref().err().and_then(|error| error.stop),
            });
            (state.fold.clone(), state.recorder.flush())
        };
        let has_inherited = flushed.await == Ok(true) && planner.inherited.get().is_some();
        if has_inherited {
            planner.stored.discard_followed(&store.dir);
        }
        let mut items = None;
        if planner.job.options.gathers_item_results {
            let (handle, has_succeeded) = (handle.clone(), result.is_ok());
            let gathered = spawn_blocking(move || ItemResults::of_ended(&handle, has_succeeded)).await;
            items = Some(gathered.map_err(panicked).and_then(|gathered| gathered));
        }
        if result.is_ok() {
            store.discard_scratch();
        }
        result = result.and(save_ranks(&handle));
        store.release();
        // No worker is served any more, so this thread may wait for the earlier runs' logs.
        let (runs, now) = (Runs { earlier: planner.earlier_runs.folds(), latest: &latest }, latest.latest());
        let (report, whole_job) = (Some(runs.report(0, now)), Some(runs.whole_job(usize::MAX, now)));
        Ending { result, report, whole_job, remark: planner.remark_on_writing(&changed_items), items }
    }
}

pub fn panicked(_: tokio::task::JoinError) -> Error {
    Error::failed("the master panicked; this is a fault in marla")
}

/// Runs the stages, and returns the name of the staged output.
async fn serve(handle: &Handle, planner: &Arc<Planner>) -> Result<String> {
    let mut planning: Option<(PlanRequest, JoinHandle<Result<Answer>>)> = None;
    let mut last_notice = Instant::now();
    loop {
        let (own_faults, pause) = {
            let mut state = handle.state();
            state.look_for_new_units();
            state.feed(Event::Tick);
            state.log_silences();
            state.tell_exchange_of_slots();
            if let Some(error) = state.failure.clone() {
                return Err(error);
            }
            if planning.is_none() {
                let planner = planner.clone();
                planning = state
                    .take_question()
                    .map(|asked| (asked.request, spawn_blocking(move || planner.answer(asked))));
            }
            explain_stall(&state, planning.is_some(), &mut last_notice);
            state.count_own_storage_faults();
            let suffer = state.injection.take_own_faults();
            (suffer.map(|suffer| (suffer, state.recorder.flush())), next_pause(&state))
        };
        if let Some((suffer, flushed)) = own_faults {
            // This blocks the serving thread on purpose: the job must not run on, and perhaps end, before the fault strikes.
            std::thread::scope(|scope| drop(scope.spawn(|| flushed.blocking_recv())));
            suffer();
            continue;
        }
        let answered = async {
            match &mut planning {
                Some((request, answer)) => (*request, answer.await),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            (request, answer) = answered => {
                planning = None;
                if let Some(name) = on_answer(&mut handle.state(), request, answer.map_err(panicked)?)? {
                    return Ok(name);
                }
            }
            () = handle.driver.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

fn on_answer(state: &mut State, request: PlanRequest, answer: Result<Answer>) -> Result<Option<String>> {
    match answer {
        _ if !state.scheduler.is_current(request) => {}
        Ok(Answer::Commit(Staged(name))) => return Ok(Some(name)),
        Ok(Answer::Run(ready)) => state.on_planned(request, *ready),
        Ok(Answer::Release(pieces)) => state.release(request, pieces),
        Err(Error { kind: ErrorKind::Damaged { stage, units }, .. }) => {
            state.feed(Event::Damaged { request, stage, units })
        }
        Err(error) => return Err(error),
    }
    Ok(None)
}

fn next_pause(state: &State) -> Duration {
    let deadline =
        state.scheduler.next_deadline().map(|deadline| deadline.saturating_sub(state.liveness.age()));
    let fault = state.injection.next_due().filter(|_| state.fold.first_task().is_some());
    deadline
        .into_iter()
        .chain(fault.map(|due| due.saturating_sub(state.job_time())))
        .fold(state.liveness.tick(), Duration::min)
}

/// When nothing moves, tells the user what the job waits for: once, and again whenever the wait has grown fivefold.
fn explain_stall(state: &State, is_planning: bool, last_notice: &mut Instant) {
    let still = state.liveness.last_movement().elapsed();
    let said_after = last_notice.saturating_duration_since(state.liveness.last_movement());
    if still >= Duration::from_secs(1).max(said_after * 5)
        && let Some((_, notice)) = state.stall(is_planning).filter(|(patience, _)| still >= *patience)
    {
        (state.notify)(&notice);
        *last_notice = Instant::now();
    }
}
