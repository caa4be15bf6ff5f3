//! What launchers, signals and the progress bar may do to a running master.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use marla_common::contact::Page;
use marla_common::{Error, lock, wire};
use marla_report::Progress;
use marla_scheduler::Event;
use tokio::sync::{Notify, watch};

use crate::state::State;

/// An open page asks for the report again within this time.
const PAGE_PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct Handle {
    state: Arc<Mutex<State>>,
    pub(crate) driver: Arc<Notify>,
    page: Page,
    /// When the report was last fetched with the page's token.
    last_viewed: Arc<Mutex<Option<Instant>>>,
    has_ended: watch::Sender<bool>,
}

impl Handle {
    pub(crate) fn new(state: State, driver: Arc<Notify>, page: Page) -> Self {
        let (last_viewed, has_ended) = Default::default();
        Self { state: Arc::new(Mutex::new(state)), driver, page, last_viewed, has_ended }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Workers of these names are being started.
    pub fn expect(&self, names: impl IntoIterator<Item = String>) {
        let mut state = self.state();
        state.roster.expect(names);
        let starting = state.roster.starting().len() as u32;
        state.feed(Event::Starting(starting));
    }

    /// A worker's process has ended. Returns whether the job was still waiting for it to join.
    pub fn give_up_on(&self, name: &str) -> bool {
        let mut state = self.state();
        state.no_longer_starting(name) && !state.is_closing
    }

    pub fn is_expecting(&self, name: &str) -> bool {
        self.state().roster.starting().contains(name)
    }

    pub fn is_expecting_any(&self) -> bool {
        !self.state().roster.starting().is_empty()
    }

    /// Whether a worker of this name has ever joined this master.
    pub fn has_joined(&self, name: &str) -> bool {
        let state = self.state();
        state.roster.id_of(name).is_some_and(|node| state.fold.current().nodes[node.index()].cores > 0)
    }

    /// What the connected workers said about themselves when they joined.
    pub fn hellos(&self) -> Vec<wire::Hello> {
        self.state().roster.links().values().map(|link| link.hello.clone()).collect()
    }

    pub fn has_workers(&self) -> bool {
        !self.state().roster.links().is_empty()
    }

    pub fn is_connected(&self, name: &str) -> bool {
        let state = self.state();
        state.roster.id_of(name).is_some_and(|node| state.roster.links().contains_key(&node))
    }

    pub fn has_workers_besides(&self, name: &str) -> bool {
        self.state().roster.links().values().any(|link| link.hello.name != name)
    }

    /// Whether the node has been sent away for good.
    pub fn has_banned(&self, name: &str) -> bool {
        let state = self.state();
        state.roster.id_of(name).is_some_and(|node| state.scheduler.is_banned(node))
            || state.roster.without_gpus.contains_key(name)
    }

    /// Why the job cannot run, if workers have come and not one of them had the GPUs for it.
    pub fn lack_of_gpus(&self) -> Option<Error> {
        self.state().lack_of_gpus()
    }

    /// Whether `--fault` has crashed the node's worker under this master.
    pub fn was_crashed_on_purpose(&self, name: &str) -> bool {
        self.state().injection.has_crashed(name)
    }

    /// Changes whenever the job gets further: the units that are finished or left out.
    pub fn settled_units(&self) -> u64 {
        let state = self.state();
        let finished: u64 = state.fold.current().stages.iter().map(|stage| stage.finished_units).sum();
        finished + state.stages.left_out().len() as u64
    }

    /// How many are connected from this one of the allocations that were submitted.
    pub fn workers_in(&self, allocation: u32) -> usize {
        self.state().roster.nodes_in(allocation).count()
    }

    pub fn is_idle(&self, allocation: u32) -> bool {
        let state = self.state();
        state.roster.nodes_in(allocation).all(|node| state.scheduler.orders(node).held.is_empty())
    }

    /// When the master's own allocation ends, if it does.
    pub fn set_own_end(&self, end: Option<Instant>) {
        self.state().allocation_ends.own = end;
    }

    pub fn set_end_of(&self, allocation: u32, end: Option<Instant>) {
        self.state().allocation_ends.submitted.insert(allocation, end);
    }

    /// How long the allocations last that are still to come, if any are.
    pub fn set_coming(&self, length: Option<Duration>) {
        let mut state = self.state();
        let length = length.and_then(|length| state.allocation_ends.time_left(Some(length), None));
        state.feed(Event::Coming(length));
    }

    pub fn needs_successor(&self, left: Duration, length: Duration, queue_wait: Duration) -> bool {
        let mut state = self.state();
        let is_needed = state.scheduler.needs_successor(left, length, queue_wait);
        state.allocation_ends.is_succeeding |= is_needed;
        is_needed
    }

    /// Whether a stage is running and its queue is empty.
    pub fn has_given_out_all(&self) -> bool {
        self.state().scheduler.has_given_out_all()
    }

    /// Whether the job is an update that has not got beyond checking the earlier runs.
    pub fn has_only_checked(&self) -> bool {
        let planner = &self.state().planner;
        planner.history.is_some() && planner.inherited.get().is_none()
    }

    pub fn is_closing(&self) -> bool {
        let state = self.state();
        state.is_closing || state.failure.is_some()
    }

    /// The job has added units to its open stage, or has closed it. Without this call, the master notices within a tick.
    pub fn units_were_added(&self) {
        self.state().look_for_new_units();
    }

    pub fn stop(&self, reason: Error) {
        self.state().fail(reason);
    }

    /// `None` until the latest stage has given out a task.
    pub fn progress(&self) -> Option<Progress> {
        let state = self.state();
        state.fold.progress(state.age()).filter(|progress| progress.stage.start.is_some())
    }

    pub fn page(&self) -> &Page {
        &self.page
    }

    pub(crate) fn note_page_view(&self) {
        *lock(&self.last_viewed) = Some(Instant::now());
    }

    pub(crate) async fn wait_for_end(&self, longest: Duration) {
        let _ = tokio::time::timeout(longest, self.has_ended.subscribe().wait_for(|&it| it)).await;
    }

    /// If a page is open, gives it the time to learn how the job has ended.
    pub async fn outlast_pages(&self) {
        // A page whose request is being held may have waited for far longer than it asked, if the master was paused.
        let viewed =
            if self.has_ended.receiver_count() > 0 { Some(Instant::now()) } else { *lock(&self.last_viewed) };
        self.has_ended.send_replace(true);
        if let Some(viewed) = viewed {
            tokio::time::sleep_until((viewed + PAGE_PATIENCE).into()).await;
        }
    }
}
