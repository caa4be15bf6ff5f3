//! The injected faults of one simulated worker.

use std::time::Duration;

use marla_common::fault::{Fault, FaultKind, When};

/// How far the job has come.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Duration,
    /// The share of the map stage that is finished.
    pub progress: f64,
}

#[derive(Default)]
pub struct Faults(pub Vec<(FaultKind, When)>);

fn is_due(when: When, moment: Moment, attempt: u64) -> bool {
    match when {
        When::After(time) => moment.now >= time,
        When::Progress(share) => moment.progress >= share,
        When::Attempts { first, last } => (first..=last).contains(&attempt),
    }
}

impl Faults {
    pub fn of(node: &str, all: &[Fault]) -> Self {
        Self(all.iter().filter(|fault| fault.node == node).map(|fault| (fault.kind, fault.when)).collect())
    }

    /// The faults that act on the node's attempt with this ordinal.
    pub fn acting(&self, moment: Moment, attempt: u64) -> impl Iterator<Item = FaultKind> {
        self.0.iter().filter(move |(_, when)| is_due(*when, moment, attempt)).map(|&(kind, _)| kind)
    }

    /// Takes a crash, a hang or a mute that is due, so that each fires once.
    pub fn fire(&mut self, moment: Moment, attempt: u64) -> Option<FaultKind> {
        let place = self.0.iter().position(|&(kind, when)| {
            matches!(kind, FaultKind::Crash | FaultKind::Hang | FaultKind::Mute(_))
                && is_due(when, moment, attempt)
        })?;
        Some(self.0.remove(place).0)
    }
}
