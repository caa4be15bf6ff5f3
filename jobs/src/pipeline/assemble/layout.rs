//! Which bytes of which pieces each unit of the output is made of.

use std::ops::Range;

use marla_common::Unit;
use marla_common::defaults::least_unit_bytes;
use marla_common::fs::BLOCK;
use marla_common::piece::Piece;
use serde::{Deserialize, Serialize};

const LARGEST_UNIT: u64 = 64 * BLOCK;

#[derive(Serialize, Deserialize)]
pub struct Detail {
    pub is_folder: bool,
    /// The partition of each piece, where pieces are not already in output order.
    pub partitions: Option<Vec<u32>>,
    /// Whether a piece gives up its bytes once they are in the output.
    #[serde(default)]
    pub moves: bool,
}

pub struct Layout {
    is_folder: bool,
    /// The pieces in output order.
    pub order: Vec<Unit>,
    /// Where each of them ends in the one file; or in a folder, how many units the parts so far have.
    ends: Vec<u64>,
    unit_bytes: u64,
}

impl Layout {
    pub fn new(pieces: &[Piece], detail: &Detail) -> Self {
        let mut order: Vec<Unit> = (0..pieces.len() as Unit).collect();
        if let Some(partitions) = &detail.partitions {
            order.sort_by_key(|&unit| partitions[unit as usize]);
        }
        let total: u64 = pieces.iter().map(|piece| piece.size).sum();
        let unit_bytes =
            (total / 64).next_power_of_two().clamp(BLOCK, LARGEST_UNIT).max(least_unit_bytes(total));
        let mut end = 0;
        let ends = order.iter().map(|&unit| {
            let size = pieces[unit as usize].size;
            end += if detail.is_folder { size.div_ceil(unit_bytes) } else { size };
            end
        });
        Self { is_folder: detail.is_folder, ends: ends.collect(), order, unit_bytes }
    }

    fn start(&self, place: usize) -> u64 {
        place.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    pub fn units(&self) -> u64 {
        let end = self.start(self.ends.len());
        if self.is_folder { end } else { end.div_ceil(self.unit_bytes) }
    }

    /// The part that the unit writes to, if the output has parts, and its bytes there.
    pub fn target(&self, unit: Unit, pieces: &[Piece]) -> (Option<usize>, Range<u64>) {
        let part = self.is_folder.then(|| self.ends.partition_point(|&end| end <= unit));
        let (first, size) = part.map_or((0, self.start(self.ends.len())), |part| {
            (self.start(part), pieces[self.order[part] as usize].size)
        });
        (part, (unit - first) * self.unit_bytes..size.min((unit - first + 1) * self.unit_bytes))
    }

    /// The pieces that make up these bytes, and which of their own bytes they give.
    pub fn sources(&self, part: Option<usize>, bytes: Range<u64>) -> Vec<(Unit, Range<u64>)> {
        if let Some(part) = part {
            return vec![(self.order[part], bytes)];
        }
        let places = (self.ends.partition_point(|&end| end <= bytes.start)..self.ends.len())
            .take_while(|&place| self.start(place) < bytes.end);
        let within = |place: usize| {
            bytes.start.saturating_sub(self.start(place))..bytes.end.min(self.ends[place]) - self.start(place)
        };
        places
            .map(|place| (self.order[place], within(place)))
            .filter(|(_, range)| !range.is_empty())
            .collect()
    }
}
