//! The experimenter's bench: sweeps, the simulator, plans and plots.
//!
//! It knows no job's code and makes no scheduling decision: a real run is a child `marla run`, and a
//! simulated one drives the real scheduler. It never prints. Internal to marla: any release may change it.

mod child;
pub mod cluster_file;
pub mod experiment;
mod parallel;
pub mod plan;
pub mod results;
mod simulator;
pub mod sweep;
pub mod toml_file;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Each purpose draws from its own stream, so that one's draws never shift another's.
fn random(seed: u64, purpose: &str) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(marla_common::checksum(seed, purpose.as_bytes()))
}
