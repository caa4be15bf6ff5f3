//! `place`: a job whose units are copies of blocks, each pinned to the node that is to hold it.

mod copy;
mod kind;
mod plan;
mod prepare;
mod replicas;

pub use kind::Place;
pub use prepare::{Request, is_placement, prepare};
pub use replicas::Rule;
