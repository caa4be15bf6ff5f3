//! The rule by which blocks are placed, and the copies that follow from it.

use marla_storage::placement::Placement;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Rule {
    pub replicas: u32,
    pub writer: Option<String>,
    pub spare_all_incapable: bool,
}

/// One copy: its input, its block, and its node's place in the placement.
pub type Replica = (usize, u64, u32);

#[derive(Clone, Serialize, Deserialize)]
pub struct Detail {
    /// It lists no files yet, and serves only to name the copies.
    pub placement: Placement,
    pub replicas: Vec<Replica>,
}
