//! Where a worker's cores have spent their time.

use serde::{Deserialize, Serialize};

/// Seconds, summed over cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CoreTime {
    pub reading: f64,
    /// Everything else that a unit does. This includes all that a user's program does, even its own reading.
    pub computing: f64,
    pub writing: f64,
    /// Time that the worker's one flushing thread has spent, alongside the cores.
    pub flushing: f64,
    /// The parts of all the above in which a thread was on a processor, and in which it waited for one.
    pub ran: f64,
    pub queued: f64,
    /// The bytes that were read and written.
    pub bytes: u64,
}

impl CoreTime {
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.combined(other, |a, b| a + b, u64::saturating_add)
    }

    /// The time since `earlier`. It is clamped because the figures come from workers, and sums of them must stay
    /// finite.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        self.combined(earlier, |a, b| (a - b).clamp(0.0, 1e12), u64::saturating_sub)
    }

    fn combined(self, other: Self, seconds: fn(f64, f64) -> f64, bytes: fn(u64, u64) -> u64) -> Self {
        Self {
            reading: seconds(self.reading, other.reading),
            computing: seconds(self.computing, other.computing),
            writing: seconds(self.writing, other.writing),
            flushing: seconds(self.flushing, other.flushing),
            ran: seconds(self.ran, other.ran),
            queued: seconds(self.queued, other.queued),
            bytes: bytes(self.bytes, other.bytes),
        }
    }
}
