//! The thread that writes to stderr while a job runs.
//!
//! A write to a pipe that nobody reads, or to a terminal after Ctrl-S, lasts for ever. The master must never wait for that.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use marla_common::lock;
use marla_common::text::counted;

/// If more bytes than this are waiting, the oldest messages are dropped. The newest are kept because they say how the
/// job ended.
const MOST_BYTES: usize = 4 << 20;
/// When the job is over, marla stops waiting for stderr once it has accepted no message for this long.
const PATIENCE: Duration = Duration::from_secs(2);

static OUTBOX: OnceLock<Option<&'static Outbox>> = OnceLock::new();

#[derive(Clone, Default)]
pub struct Bar {
    pub stage: String,
    pub finished: u64,
    pub units: u64,
    pub line: String,
}

#[derive(Default)]
struct Pending {
    messages: VecDeque<String>,
    bytes: usize,
    dropped: u64,
    /// The bar that should be shown, if any, and whether the screen has yet to be updated to it.
    bar: Option<Bar>,
    is_bar_stale: bool,
    is_writing: bool,
    writes: u64,
    /// The value of `writes` when marla last stopped waiting. It does not wait again until another write has
    /// finished.
    stuck_at: Option<u64>,
    is_job_over: bool,
}

impl Pending {
    fn is_empty(&self) -> bool {
        self.messages.is_empty() && !self.is_bar_stale
    }
}

#[derive(Default)]
pub struct Outbox {
    pending: Mutex<Pending>,
    changed: Condvar,
}

impl Outbox {
    /// Returns `None` if no job has started in this process, or if the thread could not be started.
    pub fn get() -> Option<&'static Self> {
        OUTBOX.get().copied().flatten()
    }

    /// Starts the thread. From now until `close`, posting a message does not wait for it to be written.
    pub fn open() {
        let outbox = OUTBOX.get_or_init(|| {
            let outbox: &'static Self = Box::leak(Box::default());
            std::thread::Builder::new()
                .name("stderr".into())
                .spawn(|| outbox.write_for_ever())
                .ok()
                .map(|_| outbox)
        });
        outbox.inspect(|outbox| lock(&outbox.pending).is_job_over = false);
    }

    /// Waits until everything posted is written. Later messages are waited for too, since the process may end at any
    /// moment.
    pub fn close(&self) {
        lock(&self.pending).is_job_over = true;
        self.await_written();
    }

    pub fn post(&self, message: String) {
        let mut pending = lock(&self.pending);
        while pending.bytes + message.len() > MOST_BYTES
            && let Some(oldest) = pending.messages.pop_front()
        {
            pending.bytes -= oldest.len();
            pending.dropped += 1;
        }
        pending.bytes += message.len();
        pending.messages.push_back(message);
        self.changed.notify_all();
        if pending.is_job_over {
            drop(pending);
            self.await_written();
        }
    }

    pub fn show(&self, bar: Option<Bar>) {
        let mut pending = lock(&self.pending);
        (pending.bar, pending.is_bar_stale) = (bar, true);
        self.changed.notify_all();
    }

    fn await_written(&self) {
        let mut pending = lock(&self.pending);
        while (pending.is_writing || !pending.is_empty()) && pending.stuck_at != Some(pending.writes) {
            let writes = pending.writes;
            let waited =
                self.changed.wait_timeout_while(pending, PATIENCE, |pending| pending.writes == writes);
            pending = waited.unwrap_or_else(PoisonError::into_inner).0;
            pending.stuck_at = Some(writes);
        }
    }

    fn write_for_ever(&self) {
        let style = ProgressStyle::with_template("{prefix} [{bar:24}] {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let screen = ProgressBar::hidden().with_style(style.progress_chars("=> "));
        loop {
            let waited = self.changed.wait_while(lock(&self.pending), |pending| pending.is_empty());
            let mut pending = waited.unwrap_or_else(PoisonError::into_inner);
            let bar = std::mem::take(&mut pending.is_bar_stale).then(|| pending.bar.clone());
            let (message, dropped) = (pending.messages.pop_front(), std::mem::take(&mut pending.dropped));
            pending.bytes -= message.as_ref().map_or(0, String::len);
            pending.is_writing = true;
            drop(pending);

            bar.inspect(|bar| draw(&screen, bar.as_ref()));
            let gap = (dropped > 0)
                .then(|| format!("[{} left out, as stderr was not read]\n", counted(dropped, "message")));
            for text in gap.into_iter().chain(message) {
                screen.suspend(|| drop(std::io::stderr().write_all(text.as_bytes())));
            }

            let mut pending = lock(&self.pending);
            (pending.is_writing, pending.writes) = (false, pending.writes + 1);
            self.changed.notify_all();
        }
    }
}

fn draw(screen: &ProgressBar, bar: Option<&Bar>) {
    let Some(bar) = bar else { return screen.finish_and_clear() };
    if screen.is_hidden() {
        screen.set_draw_target(ProgressDrawTarget::stderr());
    }
    screen.set_length(bar.units);
    screen.set_position(bar.finished);
    screen.set_prefix(bar.stage.clone());
    screen.set_message(bar.line.clone());
}
