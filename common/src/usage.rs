//! How much workers have read, and how much memory they have needed.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Of inputs, earlier stages' results and spills. Files that a user's program opens by itself are not seen.
    pub read_bytes: u64,
    /// The most resident memory that one worker process has had.
    pub worker_peak_bytes: u64,
    /// The same for one run of a user's program, if any has lasted or grown enough to be measured.
    pub program_peak_bytes: Option<u64>,
}

impl Usage {
    /// The bytes read of both together, and the higher of each peak.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self { read_bytes: self.read_bytes.saturating_add(other.read_bytes), ..self.max(other) }
    }

    /// The bytes read since `earlier`, and the peaks so far.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self { read_bytes: self.read_bytes.saturating_sub(earlier.read_bytes), ..self }
    }

    /// Of two running totals, this gives the later one.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self {
            read_bytes: self.read_bytes.max(other.read_bytes),
            worker_peak_bytes: self.worker_peak_bytes.max(other.worker_peak_bytes),
            program_peak_bytes: self.program_peak_bytes.max(other.program_peak_bytes),
        }
    }
}
