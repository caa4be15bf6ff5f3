//! A baseline from ActCap's paper: the weights follow the ranks for the model's first phase only.

use super::{Clue, Policy, Weight};
use crate::actcap::PHASE;

pub const POLICY: Policy = Policy {
    name: "one-actcap",
    weigh: |clue| match clue {
        Clue::StoredRank(ranked) | Clue::Observed { count: ..=PHASE, ranked, .. } => {
            Some(Weight::of_rank(ranked))
        }
        _ => None,
    },
    ..Policy::PLAIN
};
