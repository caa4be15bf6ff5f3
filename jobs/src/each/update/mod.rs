//! `--update`: which earlier runs still hold for the items of this job.
//!
//! The master pairs each item with an earlier run of the same command (`candidates`). In a stage before the items', the
//! workers then look at the files of those runs, and copy what each printed into a piece (`check`). The master keeps
//! the runs that pass, as it keeps those of its own journal.

mod candidates;
mod check;

pub use candidates::{CheckDetail, plan_check, would_keep};
pub use check::{executor, kept};

/// The name of that stage.
pub const CHECK: &str = "check";
