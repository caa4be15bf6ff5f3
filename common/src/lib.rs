//! The vocabulary that every part of marla shares: ids, sets of units, options, messages, events and errors.
//!
//! It must never read or write a file, or make a scheduling decision. Internal to marla: any release may change it.

pub mod causes;
pub mod cluster;
pub mod contact;
pub mod core_time;
pub mod cost;
pub mod counters;
pub mod defaults;
pub mod environment;
pub mod error;
pub mod events;
pub mod fault;
pub mod gpus;
pub mod ids;
pub mod input_reads;
pub mod item_files;
pub mod log_line;
pub mod name_ranges;
pub mod occupancy;
pub mod options;
pub mod ranks;
pub mod stage;
pub mod stripes;
pub mod text;
pub mod threads;
pub mod unit_result;
pub mod units;
pub mod usage;
pub mod value;
pub mod wire;

pub use error::{Error, ErrorKind, IoContext, MAY_HAVE_FOUND_NOTHING, RESUME, Result};
pub use ids::{AttemptId, Epoch, JobId, NodeId, StageIndex, TaskId};
pub use units::{Unit, UnitRange, UnitSet};

/// The checksum of journals, pieces and placed copies. Stored data depends on it.
pub fn checksum(seed: u64, bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot_with_seed(seed, bytes)
}

/// Locks a mutex, even if a thread panicked while it held it. A panic in a job only fails that attempt, and the data
/// under marla's locks stays valid.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// 128 random bits, in hexadecimal.
pub fn secret() -> String {
    use rand::{Rng, TryRngCore};
    format!("{:032x}", rand::rngs::OsRng.unwrap_err().random::<u128>())
}
