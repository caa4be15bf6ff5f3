//! The faults that the master has armed on this worker, and how often each has acted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use marla_common::fault::{FaultKind, Flakiness};
use marla_common::wire::{ArmedFault, Assignment};
use marla_common::{Unit, lock};
use marla_storage::fs::{self, Injected};

/// Faults are known by their places in the run's list.
#[derive(Default)]
pub struct Faults(Mutex<State>);

#[derive(Default)]
struct State {
    armed: Vec<ArmedFault>,
    fired: BTreeMap<usize, u64>,
    of_storage: BTreeMap<usize, Arc<Injected>>,
    /// The ordinal of the latest attempt that has started a unit. Faults of storage act on the whole process, so they go
    /// by this one.
    running: u64,
    flakiness: Flakiness,
}

impl State {
    fn acting_on(&self, ordinal: u64) -> Vec<ArmedFault> {
        let acts = |fault: &&ArmedFault| (fault.attempts.0..=fault.attempts.1).contains(&ordinal);
        self.armed.iter().filter(acts).copied().collect()
    }

    fn inject_into_storage(&mut self) {
        let mut acting = Vec::new();
        for ArmedFault { place, kind, seed, .. } in self.acting_on(self.running) {
            if let FaultKind::Storage(fault) = kind {
                acting
                    .push(self.of_storage.entry(place).or_insert_with(|| Injected::new(fault, seed)).clone());
            }
        }
        if !self.of_storage.is_empty() {
            fs::inject(acting);
        }
    }
}

impl Faults {
    pub fn arm(&self, faults: Vec<ArmedFault>) {
        let mut state = lock(&self.0);
        state.armed = faults;
        state.inject_into_storage();
    }

    /// The faults that act on the node's attempt number `ordinal`.
    pub fn acting_on(&self, ordinal: u64) -> Vec<ArmedFault> {
        lock(&self.0).acting_on(ordinal)
    }

    /// Like `acting_on`, when a unit of that attempt starts.
    pub fn start_unit(&self, ordinal: u64) -> Vec<ArmedFault> {
        let mut state = lock(&self.0);
        if ordinal > state.running {
            state.running = ordinal;
            state.inject_into_storage();
        }
        state.acting_on(ordinal)
    }

    /// Whether this is a `flaky` fault, and fails the run that has just ended.
    pub fn fails_run(&self, fault: &ArmedFault, assignment: &Assignment, unit: Unit) -> bool {
        let FaultKind::Flaky(share) = fault.kind else { return false };
        let run = (assignment.stage, unit, assignment.earlier_failures);
        let fails = lock(&self.0).flakiness.fails(fault.seed, share, run);
        if fails {
            self.count(fault.place);
        }
        fails
    }

    pub fn count(&self, place: usize) {
        *lock(&self.0).fired.entry(place).or_default() += 1;
    }

    pub fn totals(&self) -> Vec<(usize, u64)> {
        let State { fired, of_storage, .. } = &mut *lock(&self.0);
        for (place, fault) in of_storage {
            *fired.entry(*place).or_default() += fault.take_fired();
        }
        fired.iter().map(|(&place, &count)| (place, count)).collect()
    }
}
