//! A baseline from ActCap's paper: a node's weight is its cores times its clock.

use super::{Clue, Policy, Weight};

pub const POLICY: Policy = Policy {
    name: "cpu-ratio",
    weigh: |clue| match clue {
        Clue::Capacity(capacity) => Some(Weight::of(capacity.clamp(1e-3, 1e9))),
        _ => None,
    },
    ..Policy::PLAIN
};
