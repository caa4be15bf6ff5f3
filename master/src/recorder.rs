//! The thread that writes the journal and the event log.
//!
//! Workers are answered before their units are on disk. A crash in between costs only their redoing. Records are written
//! at once, so they outlive this process. On a network filesystem they are also flushed, so that they outlive this node
//! and others can read them. Each flush is a request to the server, so one serves all the records of a few seconds.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use marla_common::defaults::FLUSH_WITHIN;
use marla_common::events::TimedEvent;
use marla_common::{Error, IoContext, JobId, Result};
use marla_storage::fs::{self, Call};
use tokio::sync::oneshot;

use crate::journal::{self, Entry};
use crate::store::Store;

/// Beyond this many writes in a second, records are gathered for a moment: waking for each would cost a master on
/// one core more than serving the request that made it.
const PROMPT_WRITES: u32 = 200;
const GATHERING: Duration = Duration::from_millis(5);

/// No finished work rests on the event log, so it may wait longer than the journal.
const EVENTS_WITHIN: Duration = Duration::from_secs(10);

enum Message {
    Journal(Vec<u8>),
    Event(TimedEvent),
    Flush(oneshot::Sender<bool>),
    Before(Box<dyn FnOnce() + Send>),
    BeginLook,
    EndLook { has_changed: bool },
}

pub struct Recorder {
    job: JobId,
    messages: mpsc::Sender<Message>,
}

struct Log {
    path: PathBuf,
    file: File,
    pending: Vec<u8>,
    /// What has been written to the file, without what is pending.
    length: u64,
    /// How long what is written may wait for a flush. With `None` it is never flushed.
    flush_within: Option<Duration>,
    /// When the next flush is due, if anything waits for one.
    flush_at: Option<Instant>,
}

/// How much of the journal is known to come from the job's programs as they were at its start.
#[derive(Default)]
struct Trust {
    /// The journal's length when the latest look at the programs began.
    looked_at: u64,
    /// Its length at the start of the latest look that found them unchanged.
    vouched_for: u64,
    /// A program has changed, so nothing more is journalled.
    is_lost: bool,
}

impl Log {
    fn create(path: PathBuf, flush_within: Option<Duration>) -> Result<Self> {
        let file = File::create(&path).doing("create", &path)?;
        Ok(Self { file, path, pending: Vec::new(), length: 0, flush_within, flush_at: None })
    }

    fn cut_back_to(&mut self, length: u64) -> Result<()> {
        self.pending.truncate(length.saturating_sub(self.length) as usize);
        self.length = self.length.min(length);
        self.file.set_len(self.length).and_then(|()| fs::flush(&self.file)).doing("write", &self.path)
    }

    /// Like `write`, where injected faults of storage act. They spare the event log, which must count them.
    fn write_exposed(&mut self, is_awaited: bool) -> Result<()> {
        if !self.pending.is_empty() {
            fs::exposed(Call::Write, || Ok(()))
                .doing("write", &self.path)
                .inspect_err(|_| self.pending.clear())?;
        }
        self.write(is_awaited)
    }

    /// Writes what is pending, and flushes if that is due or `is_awaited`.
    fn write(&mut self, is_awaited: bool) -> Result<()> {
        let now = Instant::now();
        if !self.pending.is_empty() {
            self.length += self.pending.len() as u64;
            self.flush_at = self.flush_at.or(self.flush_within.map(|within| now + within));
        }
        let flushes = self.flush_at.take_if(|time| is_awaited || *time <= now).is_some();
        let written = self.file.write_all(&std::mem::take(&mut self.pending));
        written.and_then(|()| if flushes { fs::flush(&self.file) } else { Ok(()) }).doing("write", &self.path)
    }
}

/// Waits for a message, but not beyond `deadline`. `Err` means that the recorder has been dropped.
fn receive(
    inbox: &mpsc::Receiver<Message>,
    deadline: Option<Instant>,
) -> Result<Option<Message>, mpsc::RecvError> {
    let Some(deadline) = deadline else { return inbox.recv().map(Some) };
    match inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        Ok(message) => Ok(Some(message)),
        Err(mpsc::RecvTimeoutError::Timeout) => Ok(None),
        Err(mpsc::RecvTimeoutError::Disconnected) => Err(mpsc::RecvError),
    }
}

impl Recorder {
    /// The receiver gets the first failure to write.
    pub fn start(store: &Store, sync: bool) -> Result<(Self, oneshot::Receiver<Error>)> {
        let is_networked = fs::is_networked(&store.scratch);
        let flush_within = if sync { Some(Duration::ZERO) } else { is_networked.then_some(FLUSH_WITHIN) };
        let mut journal = Log::create(journal::path(&store.scratch, store.epoch), flush_within)?;
        let mut events = Log::create(store.dir.events(store.epoch), is_networked.then_some(EVENTS_WITHIN))?;
        let (messages, inbox) = mpsc::channel();
        let (report_failure, failure) = oneshot::channel();
        let mut report_failure = Some(report_failure);
        let write = move || {
            let (mut second, mut writes, mut trust) = (Instant::now(), 0, Trust::default());
            while let Ok(first) = receive(&inbox, journal.flush_at.into_iter().chain(events.flush_at).min()) {
                if second.elapsed() > Duration::from_secs(1) {
                    (second, writes) = (Instant::now(), 0);
                }
                writes += 1;
                if writes > PROMPT_WRITES && !matches!(first, Some(Message::Flush(_))) {
                    std::thread::sleep(GATHERING);
                }
                let (mut waiting, mut result) = (Vec::new(), Ok(()));
                for message in first.into_iter().chain(inbox.try_iter().take(10_000)) {
                    match message {
                        Message::Journal(_) if trust.is_lost => {}
                        Message::Journal(line) => journal.pending.extend(line),
                        Message::Before(work) => work(),
                        Message::BeginLook => trust.looked_at = journal.length + journal.pending.len() as u64,
                        Message::EndLook { has_changed: false } => trust.vouched_for = trust.looked_at,
                        Message::EndLook { has_changed: true } => {
                            trust.is_lost = true;
                            result = journal.cut_back_to(trust.vouched_for);
                        }
                        Message::Event(record) => {
                            let _ = serde_json::to_writer(&mut events.pending, &record);
                            events.pending.push(b'\n');
                        }
                        Message::Flush(done) => waiting.push(done),
                    }
                }
                let is_awaited = !waiting.is_empty();
                if let Err(error) =
                    result.and(journal.write_exposed(is_awaited)).and(events.write(is_awaited))
                {
                    report_failure.take().map(|report| report.send(error));
                }
                let is_whole = report_failure.is_some() && !trust.is_lost;
                waiting.into_iter().for_each(|done| done.send(is_whole).unwrap_or(()));
            }
        };
        std::thread::Builder::new()
            .name("recorder".into())
            .spawn(write)
            .doing("start writing", &store.scratch)?;
        let recorder = Self { job: store.id, messages };
        recorder.journal(&Entry::Version(journal::VERSION));
        Ok((recorder, failure))
    }

    pub fn journal(&self, entry: &Entry<'_>) {
        let _ = self.messages.send(Message::Journal(journal::line(self.job, entry)));
    }

    pub fn event(&self, record: TimedEvent) {
        let _ = self.messages.send(Message::Event(record));
    }

    /// Has `work` done before anything that is recorded from now on is written.
    pub fn before_more(&self, work: impl FnOnce() + Send + 'static) {
        let _ = self.messages.send(Message::Before(Box::new(work)));
    }

    pub fn begin_look(&self) {
        let _ = self.messages.send(Message::BeginLook);
    }

    /// If a program has changed, the journal ends where it did at the start of the last look that found none.
    pub fn end_look(&self, has_changed: bool) {
        let _ = self.messages.send(Message::EndLook { has_changed });
    }

    /// Resolves when all that was recorded before has been dealt with, to whether the journal really has all of it.
    pub fn flush(&self) -> oneshot::Receiver<bool> {
        let (done, flushed) = oneshot::channel();
        let _ = self.messages.send(Message::Flush(done));
        flushed
    }
}
