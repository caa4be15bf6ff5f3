//! When allocations end, as the launchers have found out. The workers that a master starts do not ask for themselves.

use std::collections::HashMap;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct AllocationEnds {
    /// Of the allocation that the master runs in. No unit that ends later can be reported, wherever it runs.
    pub own: Option<Instant>,
    /// Of those that the master has submitted, by their serial numbers.
    pub submitted: HashMap<u32, Option<Instant>>,
    /// Set once one of those has needed a successor. All that start after that follow another.
    pub(crate) is_succeeding: bool,
}

impl AllocationEnds {
    /// The time that a worker has for units, if it has said that it has `told` and runs in this submitted allocation.
    pub fn time_left(&self, told: Option<Duration>, allocation: Option<u32>) -> Option<Duration> {
        let submitted = allocation.and_then(|serial| *self.submitted.get(&serial)?);
        let known = submitted.into_iter().chain(self.own);
        known.map(|end| end.saturating_duration_since(Instant::now())).chain(told).min()
    }
}
