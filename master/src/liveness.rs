//! The master's sense of time: its age, whether its own process was paused, and when the job last moved.

use std::time::{Duration, Instant};

pub struct Liveness {
    lease: Duration,
    started: Instant,
    last_awake: Instant,
    last_movement: Instant,
    /// Set by a pause so long that another master may have taken over. Cleared once the job directory shows none has.
    doubts_since: Option<Instant>,
}

impl Liveness {
    pub fn new(lease: Duration) -> Self {
        let now = Instant::now();
        Self { lease, started: now, last_awake: now, last_movement: now, doubts_since: None }
    }

    /// The driver wakes at least this often, so a much longer gap is a pause of the whole process.
    pub fn tick(&self) -> Duration {
        (self.lease / 10).min(Duration::from_millis(100))
    }

    /// Notes that the master is running now. Returns how long it was paused before, if it was.
    pub fn wake(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut self.last_awake, now);
        if gap <= self.tick() * 2 {
            return None;
        }
        if gap > self.lease / 2 {
            self.doubts_since = Some(now);
        }
        self.last_movement = now;
        Some(gap - self.tick())
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// The age at the last call of `wake`. It is the scheduler's time, which must never include an unnoticed pause.
    pub fn age_when_awake(&self) -> Duration {
        self.last_awake - self.started
    }

    pub fn note_movement(&mut self) {
        self.last_movement = self.last_awake;
    }

    pub fn last_movement(&self) -> Instant {
        self.last_movement
    }

    pub fn doubts_since(&self) -> Option<Instant> {
        self.doubts_since
    }

    /// The job directory was looked at after `doubts` arose. Doubts from a later pause remain.
    pub fn dispel(&mut self, doubts: Option<Instant>) {
        self.doubts_since.take_if(|since| Some(*since) == doubts);
    }
}
