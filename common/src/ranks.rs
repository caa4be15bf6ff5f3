//! Ranks: how capable each node was found to be.

use serde::{Deserialize, Serialize};

pub const MIDDLE_RANK: u8 = 16;
pub const TOP_RANK: u8 = 32;

/// How many times as fast as the mean a node of this rank is. Four ranks make a factor of two.
pub fn weight(rank: f64) -> f64 {
    ((rank - f64::from(MIDDLE_RANK)) / 4.0).exp2()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranked {
    /// The rank, from 0 to 32. The ActCap paper calls it ψ.
    pub rank: f64,
    /// Whether the node is so slow that ActCap counts it as incapable. Rank files that users write may leave this
    /// out.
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
