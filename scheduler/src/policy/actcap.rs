//! ActCap's: a node's weight follows its rank for as long as the job runs.

use super::{Clue, Policy, Weight};

pub const POLICY: Policy = Policy {
    name: "actcap",
    weigh: |clue| match clue {
        Clue::StoredRank(ranked) | Clue::Observed { ranked, .. } => Some(Weight::of_rank(ranked)),
        Clue::Capacity(_) => None,
    },
    ..Policy::PLAIN
};
