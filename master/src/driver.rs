//! A master's life: open the job directory, serve until the job ends, commit, and let go.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use marla_common::events::{Happening, JobStatus};
use marla_common::input::InputFile;
use marla_common::job::Role;
use marla_common::job_dir::{self, Contact, host_name};
use marla_common::placement::Placement;
use marla_common::ranks::RankProfile;
use marla_common::report::{Fold, Report};
use marla_common::text::{counted, shown};
use marla_common::{Epoch, Error, ErrorKind, JobId, Result, fs, lock, wire};
use marla_scheduler::{Event, PlanRequest};
use rand::{Rng, TryRngCore};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::admission::{self, Verdict};
use crate::listener::Listener;
use crate::planner::{Answer, Planner};
use crate::recorder::Recorder;
use crate::state::State;
use crate::store::Store;
use crate::{Ending, Job, Notify, commit, injection, journal, server};

/// How long workers have to report their last finished units when a job stops.
const FAREWELL: Duration = Duration::from_secs(2);

pub enum Opened {
    /// The same job finished before, and its output is untouched.
    Finished(Box<Report>),
    Ready(Master),
}

pub struct Master {
    handle: Handle,
    planner: Arc<Planner>,
    recorder_failure: oneshot::Receiver<Error>,
}

/// What launchers, signals and the progress bar may do to a running master.
#[derive(Clone)]
pub struct Handle {
    state: Arc<Mutex<State>>,
    driver: Arc<tokio::sync::Notify>,
}

pub struct Progress {
    pub stage: String,
    /// Whether any task has been given out.
    pub has_begun: bool,
    pub units: u64,
    pub finished_units: u64,
    pub bytes: u64,
    pub workers: usize,
}

/// A connected worker.
pub struct Member {
    pub hello: wire::Hello,
    pub is_idle: bool,
}

impl Member {
    pub fn allocation(&self) -> Option<u32> {
        self.hello.launched.as_ref()?.allocation
    }
}

impl Handle {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Workers of these names are being started.
    pub fn expect(&self, names: impl IntoIterator<Item = String>) {
        let mut state = self.state();
        state.starting.extend(names);
        let starting = state.starting.len() as u32;
        state.feed(Event::Starting(starting));
    }

    /// A worker's process has ended. Returns whether the job was still waiting for it to join.
    pub fn give_up_on(&self, name: &str) -> bool {
        let mut state = self.state();
        state.no_longer_starting(name) && !state.is_closing
    }

    pub fn is_expecting(&self, name: &str) -> bool {
        self.state().starting.contains(name)
    }

    pub fn is_expecting_any(&self) -> bool {
        !self.state().starting.is_empty()
    }

    /// Whether a worker of this name has ever joined this master.
    pub fn has_joined(&self, name: &str) -> bool {
        let state = self.state();
        state.ids.get(name).is_some_and(|node| state.fold.current().nodes[node.index()].cores > 0)
    }

    pub fn members(&self) -> Vec<Member> {
        let state = self.state();
        let is_idle = |node| state.scheduler.orders(node).held.is_empty();
        (state.links.iter())
            .map(|(&node, link)| Member { hello: link.hello.clone(), is_idle: is_idle(node) })
            .collect()
    }

    /// Whether a stage is running and its queue is empty.
    pub fn has_given_out_all(&self) -> bool {
        self.state().scheduler.has_given_out_all()
    }

    pub fn is_closing(&self) -> bool {
        let state = self.state();
        state.is_closing || state.failure.is_some()
    }

    pub fn stop(&self, reason: Error) {
        self.state().fail(reason);
    }

    /// Of the first stage that is not complete.
    pub fn progress(&self) -> Option<Progress> {
        let state = self.state();
        let stages = &state.fold.current().stages;
        let stage = stages.iter().find(|stage| stage.finished_units < stage.units).or(stages.last())?;
        let (units, finished_units, bytes) = (stage.units, stage.finished_units, stage.bytes);
        Some(Progress {
            stage: stage.name.clone(),
            has_begun: state.fold.first_task().is_some(),
            units,
            finished_units,
            bytes,
            workers: state.links.len(),
        })
    }
}

impl Master {
    /// `last` is the epoch whose master is known to be gone. Must be called inside a tokio runtime.
    pub fn open(job: Job, last: Epoch, notify: Notify) -> Result<Opened> {
        let mut random = rand::rngs::OsRng.unwrap_err();
        let (id, resumed, replaced) = match admission::judge(&job)? {
            Verdict::Start(replaced) => (JobId(random.random()), false, replaced),
            Verdict::Resume(stored) => (stored.id, true, None),
            Verdict::Finished(stored, epoch) => {
                stored.discard_scratch(&job.dir);
                let fold = Fold::of_log(&fs::read_if_present(&job.dir.events(epoch))?.unwrap_or_default())?;
                return Ok(Opened::Finished(Box::new(Report {
                    status: JobStatus::Succeeded,
                    ..fold.report(fold.latest())
                })));
            }
        };
        let options = &job.options;
        let ranks = options.ranks.as_deref().map(RankProfile::load).transpose()?.unwrap_or_default();
        let placement = options.placement.as_deref().map(Placement::load).transpose()?;
        let store = Store::new(&job.dir, id, Epoch(last.0 + 1), &job.spec.output);
        let memory = journal::recall(&store.scratch, id)?;
        let listener = Listener::bind(options.listen)?;
        let contact = Contact {
            version: job_dir::VERSION,
            release: wire::RELEASE.into(),
            epoch: store.epoch,
            host: host_name(),
            addresses: listener.addresses.clone(),
            token: format!("{:032x}{:032x}", random.random::<u128>(), random.random::<u128>()),
            certificate: listener.certificate.clone(),
            lease: options.rules.lease,
        };
        store.claim(&contact)?;
        let prepared = store.prepare(&job.spec, replaced.as_ref(), options.sync);
        let recording = prepared.and_then(|()| Recorder::start(&store, options.sync));
        let (recorder, recorder_failure) = recording
            .and_then(|recording| store.publish(&contact).map(|()| recording))
            .inspect_err(|_| store.release())?;
        let driver = Arc::new(tokio::sync::Notify::new());
        let state = State::new(
            Planner { job, store, placement, resumed },
            recorder,
            memory,
            ranks,
            notify,
            driver.clone(),
        );
        let planner = state.planner.clone();
        let handle = Handle { state: Arc::new(Mutex::new(state)), driver };
        tokio::spawn(axum::serve(listener, server::routes(handle.clone(), &contact.token)).into_future());
        Ok(Opened::Ready(Self { handle, planner, recorder_failure }))
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub async fn run(self) -> Ending {
        let Self { handle, planner, recorder_failure } = self;
        let on_failure = handle.clone();
        tokio::spawn(async move { recorder_failure.await.map(|error| on_failure.stop(error)) });
        let fence = tokio::spawn(watch_epoch(handle.clone(), planner.clone()));
        let staged = serve(&handle, &planner).await;
        close(&handle, staged.is_ok()).await;
        let mut result = match staged {
            Ok(name) => finish(&handle, &planner, name).await,
            Err(error) => Err(error),
        };
        fence.abort();
        let store = &planner.store;
        if result.is_err() && store.is_deposed() {
            store.release();
            return Ending { result: Err(deposed()), report: None };
        }
        let status = match &result {
            Ok(()) => JobStatus::Succeeded,
            Err(error) if error.kind == ErrorKind::Stopped => JobStatus::Stopped,
            Err(_) => JobStatus::Failed,
        };
        let (report, flushed) = {
            let mut state = handle.state();
            state.log(Happening::Over {
                status,
                error: result.as_ref().err().map(|error| error.message.clone()),
            });
            (state.report(), state.recorder.flush())
        };
        let _ = flushed.await;
        if result.is_ok() {
            store.discard_scratch();
        }
        result = result.and(save_ranks(&handle));
        store.release();
        Ending { result, report: Some(report) }
    }
}

fn deposed() -> Error {
    Error::stopped("another master has taken this job over").hint("see how it is doing with marla status")
}

fn panicked(_: tokio::task::JoinError) -> Error {
    Error::failed("the master panicked; this is a fault in marla")
}

/// Runs the stages, and returns the name of the staged output.
async fn serve(handle: &Handle, planner: &Arc<Planner>) -> Result<String> {
    let mut planning: Option<(PlanRequest, JoinHandle<Result<Answer>>)> = None;
    let mut last_notice = Instant::now();
    loop {
        let (own_faults, pause) = {
            let mut state = handle.state();
            state.feed(Event::Tick);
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
            let faults = std::mem::take(&mut state.own_faults);
            ((!faults.is_empty()).then(|| (faults, state.recorder.flush())), next_pause(&state))
        };
        if let Some((faults, flushed)) = own_faults {
            // Without awaiting: the job must not run on, and perhaps end, before the fault strikes.
            std::thread::scope(|scope| drop(scope.spawn(|| flushed.blocking_recv())));
            faults.into_iter().for_each(injection::suffer);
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
        Ok(Answer::Commit(name)) => return Ok(Some(name)),
        Ok(Answer::Run { stage, reused, spans }) => state.on_planned(request, stage, reused, spans),
        Err(Error { kind: ErrorKind::Damaged { stage, units }, .. }) => {
            state.feed(Event::Damaged { request, stage, units })
        }
        Err(error) => return Err(error),
    }
    Ok(None)
}

fn next_pause(state: &State) -> Duration {
    let deadline =
        state.scheduler.next_deadline().map(|deadline| deadline.saturating_sub(state.started.elapsed()));
    let fault = state.injection.next_due().filter(|_| state.fold.first_task().is_some());
    deadline
        .into_iter()
        .chain(fault.map(|due| due.saturating_sub(state.job_time())))
        .fold(state.tick(), Duration::min)
}

/// Says it once, and again each time that the wait has grown fivefold.
fn explain_stall(state: &State, is_planning: bool, last_notice: &mut Instant) {
    let still = state.last_movement.elapsed();
    let said_after = last_notice.saturating_duration_since(state.last_movement);
    if still >= Duration::from_secs(1).max(said_after * 5)
        && let Some((_, notice)) = state.stall(is_planning).filter(|(patience, _)| still >= *patience)
    {
        (state.notify)(&notice);
        *last_notice = Instant::now();
    }
}

/// Stops the master if another has claimed the next epoch, and shows those who cannot reach it that it lives.
async fn watch_epoch(handle: Handle, planner: Arc<Planner>) {
    let every = (planner.job.options.rules.lease / 4).min(Duration::from_secs(5));
    let mut last_look = Instant::now();
    for beat in 0.. {
        let tick = handle.state().tick();
        tokio::time::sleep(tick).await;
        let doubts = handle.state().doubts_since;
        if doubts.is_none() && last_look.elapsed() < every {
            continue;
        }
        last_look = Instant::now();
        let store = planner.store.clone();
        let look = move || {
            let is_deposed = store.is_deposed();
            if !is_deposed {
                store.pulse(beat);
            }
            is_deposed
        };
        if spawn_blocking(look).await.unwrap_or(true) {
            return handle.stop(deposed());
        }
        handle.state().doubts_since.take_if(|since| Some(*since) == doubts);
    }
}

/// Tells the workers that the job is over. After a stop, waits a moment for what they have finished.
async fn close(handle: &Handle, is_complete: bool) {
    {
        let mut state = handle.state();
        state.is_closing = true;
        state.feed(Event::Halted);
        state
            .links
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|node| state.log_timesheet(node));
        state.links.values().for_each(|link| link.tell_over());
        if is_complete || state.doubts_since.is_some() {
            state.links.clear();
        }
    }
    let all_gone = async {
        while handle.state().open_streams > 0 {
            handle.driver.notified().await;
        }
    };
    let _ = tokio::time::timeout(FAREWELL, all_gone).await;
}

/// Commits the output; or, when `--keep-going` has left units out, what there is of it.
async fn finish(handle: &Handle, planner: &Arc<Planner>, name: String) -> Result<()> {
    let failures: Vec<_> = {
        let state = handle.state();
        // A copy that could not be placed costs only time.
        let matters = |stage: usize| state.stages[stage].stage.role != Role::Pinned;
        state
            .skipped
            .iter()
            .filter(|((stage, _), _)| matters(stage.index()))
            .map(|(_, failure)| failure.clone())
            .collect()
    };
    let had_stragglers = planner.resumed || handle.state().scheduler.had_stragglers();
    let planner = planner.clone();
    let commit = move || {
        let Planner { job, store, .. } = &*planner;
        job.spec.inputs.iter().try_for_each(InputFile::ensure_unchanged)?;
        commit::commit(store, &name, !failures.is_empty(), had_stragglers, &job.options)?;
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
    let partial = shown(&commit::partial_path(&store.output.path));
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

fn save_ranks(handle: &Handle) -> Result<()> {
    let state = handle.state();
    let Some(path) = &state.planner.job.options.ranks else { return Ok(()) };
    let mut ranks = state.ranks.clone();
    ranks
        .nodes
        .extend(state.ids.iter().filter_map(|(name, &id)| Some((name.clone(), state.scheduler.ranked(id)?))));
    ranks.save(path)
}
