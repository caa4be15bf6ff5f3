//! Hands injected faults to their nodes when `injection` says that they are due, and records that they fired.

use marla_common::events::LogEvent;
use marla_common::fault::{FaultKind, MASTER};
use marla_common::wire::ArmedFault;

use crate::injection::{self, JobProgress};
use crate::journal::Entry;
use crate::roster::Link;
use crate::state::State;

impl State {
    pub fn arm_faults(&mut self) {
        if !self.injection.is_waiting() || self.fold.first_task().is_none() || self.is_closing {
            return;
        }
        let report = self.fold.current();
        let main = self.stages.first_main().and_then(|stage| report.stages.get(stage.index()));
        let progress = main.map_or(0.0, |stage| stage.finished_units as f64 / stage.units.max(1) as f64);
        let attempts_of = |name: &str| match name {
            MASTER => self.fold.attempts(),
            _ => self.roster.id_of(name).map_or(0, |node| self.scheduler.attempts_given(node)),
        };
        let moment = JobProgress { job_time: self.job_time(), progress, attempts_of };
        for name in self.injection.arm(moment) {
            match self.roster.id_of(&name).and_then(|node| self.roster.links().get(&node)) {
                _ if name == MASTER => drop(self.deliver_faults(MASTER)),
                link => link.map_or((), Link::wake),
            }
        }
    }

    pub fn deliver_faults(&mut self, node: &str) -> Vec<ArmedFault> {
        let (armed, new) = self.injection.deliver(node);
        for (place, fault) in new {
            if injection::fires_on_delivery(fault.kind) {
                self.log(LogEvent::Fired { fault: place, times: 1 });
            }
            if fault.is_once_per_job() {
                self.recorder.journal(&Entry::FaultFired(fault.text.into()));
            }
            if node == MASTER {
                self.wake_driver();
            }
        }
        armed
    }

    pub fn count_own_storage_faults(&mut self) {
        for (fault, times) in self.injection.take_fired_in_storage() {
            self.log(LogEvent::Fired { fault, times });
        }
    }

    /// The master's `drop` fault.
    pub fn loses_request(&mut self) -> bool {
        let attempt = self.fold.attempts();
        for ArmedFault { place, kind, attempts: (_, last), .. } in self.deliver_faults(MASTER) {
            if matches!(kind, FaultKind::Drop(share) if attempt <= last && self.injection.happens(share)) {
                self.log(LogEvent::Fired { fault: place, times: 1 });
                return true;
            }
        }
        false
    }
}
