//! What a pool asks of a running master, and tells it.

use std::sync::Arc;

use marla_scheduler::Strikes;
use marla_scheduler::pool::{Demand, DemandMeter, NodeFinding};
use tokio::sync::Notify;

use crate::handle::Handle;

impl Handle {
    /// Notified after each event of the scheduler, and so at least at every tick.
    pub fn changes(&self) -> Arc<Notify> {
        self.state().changes.clone()
    }

    pub fn demand(&self, meter: &mut DemandMeter) -> Demand {
        meter.read(&self.state().scheduler)
    }

    pub fn findings(&self) -> Vec<NodeFinding> {
        let state = self.state();
        // What injected faults do to a node says nothing about it, and must not count against it in later jobs.
        if state.planner.job.options.is_emulated() { Vec::new() } else { state.scheduler.findings() }
    }

    /// A caller that feeds the job is told of these slots, and not of those that it has. A job gets slots only for units that
    /// it has been given.
    pub fn set_pool_slots(&self, slots: u64, is_growing: bool) {
        let mut state = self.state();
        state.pool_slots = Some((slots, is_growing));
        state.tell_exchange_of_slots();
    }

    pub fn has_quorum(&self) -> bool {
        self.state().scheduler.has_quorum()
    }

    /// The node will join with these strikes, unless the job knows it already. Returns whether it will.
    pub fn inherit_strikes(&self, name: &str, count: u32) -> bool {
        let mut state = self.state();
        let is_new = state.roster.id_of(name).is_none() && !state.memory.strikes.contains_key(name);
        if is_new {
            state.memory.strikes.insert(name.to_owned(), Strikes { count, was_caught: false });
        }
        is_new
    }
}
