//! A baseline from ActCap's paper: a node's weight is the speed at which it was first seen to work.

use super::{Clue, Policy, Weight};

pub const POLICY: Policy = Policy {
    name: "profile",
    weigh: |clue| match clue {
        Clue::Observed { count: 1, speed, .. } => Some(Weight::of(speed)),
        _ => None,
    },
    ..Policy::PLAIN
};
