//! The columns of `runs.csv` and `summary.csv` that follow those of the axes.

use crate::measures::SECONDS;

pub const OF_EACH_RUN: [&str; 7] = ["repeat", "seed", "mode", "status", "error", "started", "report"];
pub const OF_EACH_MEASURE: [&str; 12] =
    ["mode", "measure", "runs", "mean", "sd", "ci95_low", "ci95_high", "min", "q1", "median", "q3", "max"];

/// Whether an axis of this name would be mistaken for a result.
pub fn is_column(name: &str) -> bool {
    OF_EACH_RUN.contains(&name) || OF_EACH_MEASURE.contains(&name) || name == SECONDS
}
