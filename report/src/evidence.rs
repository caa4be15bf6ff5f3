//! What one run of a job offers to the diagnosis: its ledger, reconciled with its workers' clocks.

use marla_common::occupancy::Occupancy;

use super::diagnosis::Breakdown;
use super::ledger::Ledger;
use super::{JobStatus, Report};

/// The times are core-seconds.
pub struct Evidence<'a> {
    /// The report, with its nodes still in the order of their ids.
    pub report: &'a Report,
    pub ledger: Ledger,
    /// Whether the run before it was stopped. Units are also reused after a failure, and by an update.
    pub follows_stop: bool,
    pub reading: f64,
    pub computing: f64,
    pub writing: f64,
    /// Time in which a core had a unit to run but its clock measured nothing, such as between two tasks.
    pub between: f64,
}

impl<'a> Evidence<'a> {
    pub fn new(report: &'a Report, ledger: Ledger, follows_stop: bool) -> Self {
        let (timed, assigned) = (ledger.timed, ledger.occupancy.assigned);
        let busy = timed.reading + timed.computing + timed.writing;
        // Workers have not yet reported their last moments. In a running job those are assumed to be like the rest.
        let untimed = if report.status == JobStatus::Running { ledger.untimed() } else { 0.0 };
        let accounted = if busy > 0.0 { (busy + untimed).min(assigned) } else { 0.0 };
        let [reading, computing, writing] = [timed.reading, timed.computing, timed.writing]
            .map(|time| if busy > 0.0 { time * accounted / busy } else { 0.0 });
        let flushing = timed.flushing.min(assigned - accounted);
        let between = assigned - accounted - flushing;
        Self { report, ledger, follows_stop, reading, computing, writing: writing + flushing, between }
    }

    pub fn busy(&self) -> f64 {
        self.reading + self.computing + self.writing
    }

    /// The part of the run's time that so many core-seconds are.
    pub fn share(&self, core_seconds: f64) -> f64 {
        if self.ledger.all() > 0.0 { core_seconds / self.ledger.all() } else { 0.0 }
    }

    /// The same, in the job's seconds.
    pub fn seconds(&self, core_seconds: f64) -> f64 {
        self.share(core_seconds) * self.ledger.until
    }

    pub fn breakdown(&self) -> Breakdown {
        let (ledger, Occupancy { planning, held_back, .. }) = (&self.ledger, &self.ledger.occupancy);
        Breakdown {
            // A run that never had a worker has no core-seconds, and has only waited.
            waiting: if ledger.all() > 0.0 { self.seconds(ledger.waiting()) } else { ledger.until },
            reading: self.seconds(self.reading),
            computing: self.seconds(self.computing),
            writing: self.seconds(self.writing),
            tail: self.seconds(ledger.tail()),
            other: self.seconds(planning + held_back + self.between),
        }
    }
}
