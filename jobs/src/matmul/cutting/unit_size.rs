//! How much of a stack of small products each unit writes. Journals count in these units.

use marla_common::defaults::{BLOCK, least_unit_bytes};

/// Units are small enough to be shared out evenly. For a large output they grow, since large writes are cheaper.
pub fn matmul_unit_bytes(total: u64) -> u64 {
    (total >> 14).next_power_of_two().clamp(BLOCK, 4 * BLOCK).max(least_unit_bytes(total))
}
