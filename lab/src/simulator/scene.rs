//! A simulated job: its cluster, its stages, and what each unit computes and moves.

use std::time::Duration;

use marla_common::cluster::Cluster;
use marla_common::options::RunOptions;
use marla_common::ranks::Ranked;
use marla_common::stage::{MAP, REDUCE, Role, SizedBy, Stage};
use marla_common::{NodeId, StageIndex, Unit, checksum};
use marla_scheduler::PlannedStage;

use super::network::REDUCE_TRAFFIC;
use super::placement::Blocks;
use crate::experiment::model::Model;
use crate::experiment::workload::Shape;

pub const MAP_STAGE: StageIndex = StageIndex(0);

/// Everything that determines a simulated run.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub options: RunOptions,
    pub model: Model,
    pub shape: Shape,
    pub blocks: Option<Blocks>,
    /// The ranks that the nodes start with, if they have any.
    pub ranks: Option<Vec<Ranked>>,
    pub seed: u64,
}

impl Scene<'_> {
    fn shuffled_bytes(&self) -> u64 {
        (self.shape.bytes as f64 * self.model.shuffle) as u64
    }

    pub(super) fn work_of(&self, stage: StageIndex, unit: Unit) -> u64 {
        match stage {
            MAP_STAGE => self.shape.unit_bytes.min(self.shape.bytes - unit * self.shape.unit_bytes),
            _ => self.shuffled_bytes() / self.shape.reducers,
        }
    }

    /// The time that the unit takes on a core that maps so many bytes a second.
    pub(super) fn seconds_of(&self, stage: StageIndex, unit: Unit, bytes_per_second: f64) -> f64 {
        let effort = if stage == MAP_STAGE { 1.0 } else { self.model.reduce_effort };
        let by_size = effort * self.work_of(stage, unit) as f64 / bytes_per_second;
        (by_size + self.model.unit_cost.as_secs_f64()) * self.length_of(stage, unit)
    }

    /// The time from the end of the stage before to the start of this one, or to the commit if there is no such stage.
    pub(super) fn time_before(&self, stage: StageIndex) -> Duration {
        match stage.0 {
            0 => Duration::ZERO,
            1 if self.shape.reducers > 0 => self.model.stage_cost,
            _ => self.model.stage_cost + self.model.closing,
        }
    }

    /// How many times as long as the mean the unit takes. It is the same at every attempt.
    fn length_of(&self, stage: StageIndex, unit: Unit) -> f64 {
        let draw =
            checksum(self.seed ^ u64::from(stage.0) << 32, &unit.to_le_bytes()) as f64 / u64::MAX as f64;
        1.0 + self.model.unit_spread * (2.0 * draw - 1.0)
    }

    /// The bytes that a unit moves between its node and the file server.
    pub(super) fn traffic_of(&self, stage: StageIndex, unit: Unit, node: NodeId) -> f64 {
        let is_local = || self.blocks.as_ref().is_some_and(|blocks| blocks.is_at(unit, node));
        let factor = match stage {
            MAP_STAGE => f64::from(u8::from(!is_local())) + self.shape.other_traffic + self.model.shuffle,
            _ => REDUCE_TRAFFIC,
        };
        factor * self.work_of(stage, unit) as f64
    }

    pub(super) fn stage(&self, stage: StageIndex) -> Option<PlannedStage> {
        let plan = match stage.0 {
            0 => PlannedStage {
                plan: Stage {
                    is_main: true,
                    sized_by: SizedBy::ChunkSize,
                    ..Stage::new(MAP, self.shape.units, self.shape.bytes)
                },
                homes: self.blocks.as_ref().map(Blocks::homes).unwrap_or_default(),
                replicas: self.blocks.as_ref().map(Blocks::replicas).unwrap_or_default(),
                ..PlannedStage::default()
            },
            1 if self.shape.reducers > 0 => PlannedStage::from(Stage {
                role: Role::LargestFirst,
                sized_by: SizedBy::Reducers,
                ..Stage::new(REDUCE, self.shape.reducers, self.shuffled_bytes())
            }),
            _ => return None,
        };
        Some(plan)
    }
}
