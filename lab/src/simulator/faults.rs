//! The injected faults of one simulated worker.

use std::time::Duration;

use marla_common::fault::{Fault, FaultKind, Flakiness, MASTER, Seed, When};
use marla_common::{StageIndex, Unit};

/// How far the job has come.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Duration,
    /// The share of the map stage that is finished.
    pub progress: f64,
}

struct NodeFault {
    /// Its place in the run's list.
    place: usize,
    kind: FaultKind,
    when: When,
    seed: Seed,
    /// The ordinal of the latest attempt that it has been counted for.
    counted_for: u64,
}

#[derive(Default)]
pub struct Faults {
    faults: Vec<NodeFault>,
    flakiness: Flakiness,
    /// The places of those that have fired since `take_fired` was last called, once for each time.
    fired: Vec<usize>,
}

/// The simulator has no files and no master's process, so it cannot model what happens to those.
pub fn is_modelled(fault: &Fault) -> bool {
    fault.node != MASTER && !matches!(fault.kind, FaultKind::Corrupt | FaultKind::Storage(_))
}

impl NodeFault {
    fn is_due(&self, moment: Moment, attempt: u64) -> bool {
        match self.when {
            When::After(time) => moment.now >= time,
            When::Progress(share) => moment.progress >= share,
            When::Attempts { first, last } => (first..=last).contains(&attempt),
        }
    }
}

impl Faults {
    pub fn of(node: &str, all: &[Fault]) -> Self {
        let own = all.iter().enumerate().filter(|(_, fault)| fault.node == node);
        let faults = own.map(|(place, fault)| NodeFault {
            place,
            kind: fault.kind,
            when: fault.when,
            seed: fault.seed(),
            counted_for: 0,
        });
        Self { faults: faults.collect(), ..Self::default() }
    }

    pub fn moments(&self) -> Vec<When> {
        self.faults.iter().map(|fault| fault.when).collect()
    }

    pub fn take_fired(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.fired)
    }

    /// Whether a `drop` fault loses a request. `happens` draws for one share.
    pub fn loses_request(
        &mut self,
        moment: Moment,
        attempt: u64,
        mut happens: impl FnMut(f64) -> bool,
    ) -> bool {
        let mut acting = self.faults.iter().filter(|fault| fault.is_due(moment, attempt));
        let lost = acting.find(|fault| matches!(fault.kind, FaultKind::Drop(share) if happens(share)));
        self.fired.extend(lost.map(|fault| fault.place));
        lost.is_some()
    }

    /// How many times as long a unit of the node's attempt with this ordinal takes, or `None` if it fails at once.
    pub fn slowdown(&mut self, moment: Moment, attempt: u64) -> Option<f64> {
        let mut slowdown = Some(1.0);
        for fault in self.faults.iter_mut().filter(|fault| fault.is_due(moment, attempt)) {
            match fault.kind {
                FaultKind::Fail => slowdown = None,
                FaultKind::Slow(by) => slowdown = slowdown.map(|so_far| so_far * by),
                _ => continue,
            }
            if fault.counted_for < attempt {
                fault.counted_for = attempt;
                self.fired.push(fault.place);
            }
        }
        slowdown
    }

    /// Whether a `flaky` fault fails a run that has just ended. `run` is as for `Flakiness::fails`.
    pub fn fails_run(&mut self, moment: Moment, attempt: u64, run: (StageIndex, Unit, u32)) -> bool {
        let mut acting = self.faults.iter().filter(|fault| fault.is_due(moment, attempt));
        let failing = acting.find(
            |fault| matches!(fault.kind, FaultKind::Flaky(share) if self.flakiness.fails(fault.seed, share, run)),
        );
        self.fired.extend(failing.map(|fault| fault.place));
        failing.is_some()
    }

    /// Takes a crash, a hang or a mute that is due, so that each fires once.
    pub fn fire(&mut self, moment: Moment, attempt: u64) -> Option<FaultKind> {
        let index = self.faults.iter().position(|fault| {
            matches!(fault.kind, FaultKind::Crash | FaultKind::Hang | FaultKind::Mute(_))
                && fault.is_due(moment, attempt)
        })?;
        let fault = self.faults.remove(index);
        self.fired.push(fault.place);
        Some(fault.kind)
    }
}
