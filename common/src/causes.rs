//! Why a node left the job, why it got a strike, and why the job stopped. Code matches these types; people read the
//! sentences beside them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text::time;

/// Why a worker's session with the master ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    /// The master did not hear from the worker for this long.
    LeaseExpired(Duration),
    ConnectionClosed,
    /// A new session of the same node has replaced this one.
    JoinedAgain,
    /// The worker got SIGTERM, as it does when its allocation is cancelled.
    AskedToStop,
    /// The worker went, in good order or not, when its time was known to be up.
    TimeLimit,
    /// The worker left before its time was up, because no further unit would have finished by then.
    OutOfTime,
    Blacklisted,
    JobEnded,
}

impl Departure {
    /// Whether the worker went without saying what had become of its units.
    pub fn is_loss(self) -> bool {
        matches!(self, Self::LeaseExpired(_) | Self::ConnectionClosed | Self::JoinedAgain)
    }
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LeaseExpired(lease) => write!(f, "its worker was silent for {}", time(*lease)),
            Self::ConnectionClosed => f.write_str("its worker ended or its connection closed"),
            Self::JoinedAgain => f.write_str("its worker joined again"),
            Self::AskedToStop => f.write_str("its worker was asked to stop"),
            Self::TimeLimit => f.write_str("its allocation reached its time limit"),
            Self::OutOfTime => f.write_str("its allocation has too little time left for another unit"),
            Self::Blacklisted => f.write_str("it was blacklisted"),
            Self::JobEnded => f.write_str("the job ended"),
        }
    }
}

/// What a node got a strike for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StrikeReason {
    /// Units failed on it, and other nodes completed them.
    FailedUnits,
    /// Its worker was lost with units that other nodes then completed.
    LostWorker,
    /// A piece that it wrote did not match its checksum.
    DamagedPiece,
    /// A result that it computed failed verification.
    WrongResult,
    /// It rejected a result that turned out to be right.
    WrongRejection,
    /// These are no new strikes: the node had them before the job resumed, or in its pool.
    CarriedOver,
}

/// The reasons for a stop that a report tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// By `marla cancel`, Ctrl-C, a signal or the caller.
    Cancelled,
    /// At a time limit, or a batch system's warning of one.
    OutOfTime,
    /// The master went without a word. Only a reader of its log says this.
    Killed,
}
