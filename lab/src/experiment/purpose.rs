//! The three commands that read a sweep file.

use serde::{Deserialize, Serialize};

/// Which command a sweep file is being read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Sweep,
    Simulate,
    Plan,
}
