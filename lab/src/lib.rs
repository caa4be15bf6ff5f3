//! Experiments on marla and its jobs: sweeps over settings, the simulator, plans for a cluster, plots, and chaos.
//!
//! It must never run a job's code, make a scheduling decision or print. A real run is a child `marla run`, and a
//! simulated one drives the real scheduler. Internal to marla: any release may change it.
//!
//! `experiment` reads a sweep file. `sweep` and `plan` then run each setting, through `child` or `simulator`, or
//! through `mixes` if it shares a pool with others. A sweep takes the `measures` from each report, and `results` stores
//! and draws them. `fit` sets the simulator's parameters from real runs.

pub mod chaos;
mod child;
pub mod cluster_file;
pub mod experiment;
mod fit;
mod measures;
mod mixes;
mod outputs;
mod parallel;
pub mod plan;
mod results;
mod simulator;
mod statistics;
pub mod sweep;
pub mod toml_file;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// A random generator for one purpose. Each purpose has its own, so that drawing more numbers for one does not change
/// another's.
fn random(seed: u64, purpose: &str) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(marla_common::checksum(seed, purpose.as_bytes()))
}
