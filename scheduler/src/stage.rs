//! One stage's ledger: which units are finished, by whom, and with what result.

use std::sync::Arc;

use marla_common::piece::Piece;
use marla_common::stage::Role;
use marla_common::{NodeId, Unit, UnitSet};

use crate::PlannedStage;
use crate::queue::{Lanes, Queue};

/// How a stage's runs have gone under this master.
#[derive(Clone, Copy, Debug, Default)]
pub struct StageRecord {
    pub succeeded: u64,
    /// How many of those units had used up an attempt before.
    pub retried: u64,
    /// The seconds of the longest.
    pub longest: f64,
    /// Whether nothing has succeeded since an outage that was given up waiting for.
    pub is_in_long_outage: bool,
}

pub struct StageState {
    pub name: String,
    pub units: u64,
    pub role: Role,
    pub inputs_hash: u64,
    pub may_skip: bool,
    /// The serial of the plan request, which names the manifest that new attempts read.
    pub manifest: u32,
    /// Finished or skipped.
    pub settled: UnitSet,
    pub pieces: Arc<Vec<Piece>>,
    pub producers: Vec<NodeId>,
    pub queue: Queue,
    pub record: StageRecord,
}

impl StageState {
    /// `previous` is the stage that a `Role::Check` stage checks.
    pub fn new(plan: PlannedStage, manifest: u32, previous: Option<&StageState>) -> Self {
        let PlannedStage { name, units, role, inputs_hash, may_skip, reused, homes, replicas, .. } = plan;
        let mut stage = Self {
            name,
            units,
            role,
            inputs_hash,
            may_skip,
            manifest,
            settled: UnitSet::default(),
            pieces: Arc::new(vec![Piece::default(); units as usize]),
            producers: vec![NodeId::default(); units as usize],
            queue: Queue::default(),
            record: StageRecord::default(),
        };
        reused.into_iter().for_each(|(unit, node, piece)| stage.settle(unit, node, piece));
        let mut homes: Lanes = homes.into_iter().collect();
        if let Some(checked) = previous.filter(|_| role == Role::Check) {
            (0..)
                .zip(&checked.producers)
                .for_each(|(unit, node)| homes.entry(*node).or_default().insert(unit));
        }
        let mut fresh = UnitSet::from(0..units);
        fresh.subtract(&stage.settled);
        stage.queue = Queue::new(fresh, homes, replicas.into_iter().collect());
        stage
    }

    pub fn is_planned_as(&self, plan: &PlannedStage) -> bool {
        (&self.name, self.units, self.inputs_hash) == (&plan.name, plan.units, plan.inputs_hash)
    }

    pub fn unsettled(&self) -> u64 {
        self.units - self.settled.len()
    }

    pub fn settle(&mut self, unit: Unit, by: NodeId, piece: Piece) {
        self.settled.insert(unit);
        Arc::make_mut(&mut self.pieces)[unit as usize] = piece;
        self.producers[unit as usize] = by;
    }

    pub fn finished(&self, unit: Unit) -> Option<Piece> {
        self.settled.contains(unit).then(|| self.pieces[unit as usize]).filter(|piece| !piece.is_missing())
    }
}
