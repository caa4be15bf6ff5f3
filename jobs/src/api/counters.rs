//! A job's own counters, as one unit adds to them.

use marla_common::counters::count;

use crate::pipeline::Work;

/// A job has few, so a search beats hashing.
#[derive(Default)]
pub struct OwnCounters(Vec<(String, i64)>);

impl OwnCounters {
    pub fn add(&mut self, name: &str, amount: i64) {
        match self.0.iter_mut().find(|(other, _)| other == name) {
            Some((_, total)) => *total = total.saturating_add(amount),
            None => self.0.push((name.to_owned(), amount)),
        }
    }

    /// Their group is the job's name.
    pub fn hand_to(&mut self, work: &mut Work<'_>) {
        for (name, amount) in self.0.drain(..) {
            count(&mut work.counters, &work.stage.manifest.job.kind, &name, amount);
        }
    }
}
