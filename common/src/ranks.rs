//! Ranks: how capable each node was found to be.

use serde::{Deserialize, Serialize};

pub const MIDDLE_RANK: u8 = 16;
pub const TOP_RANK: u8 = 32;

/// A node's speed over the mean, as its rank says it.
pub fn weight(rank: f64) -> f64 {
    ((rank - f64::from(MIDDLE_RANK)) / 4.0).exp2()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranked {
    /// ActCap's ψ, from 0 to 32.
    pub rank: f64,
    #[serde(default)]
    pub incapable: bool,
}

impl Default for Ranked {
    fn default() -> Self {
        Self { rank: MIDDLE_RANK.into(), incapable: false }
    }
}

/// A usable node, as a plan sees it.
#[derive(Clone, Debug)]
pub struct PlannedNode {
    pub name: String,
    pub rack: String,
    pub ranked: Ranked,
}
