//! What a unit leaves behind.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::{AttemptId, checksum};

/// Where a unit's result is. One written straight into the staged output has only an attempt and a checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[serde(from = "[u64; 5]", into = "[u64; 5]")]
#[repr(C)]
pub struct Piece {
    pub attempt: AttemptId,
    pub index_offset: u64,
    pub blocks: u64,
    pub size: u64,
    /// Follows from the content alone, so a faithful redo has the same one.
    pub checksum: u64,
}

impl Piece {
    pub fn in_place(checksum: u64) -> Self {
        Self { checksum, ..Self::default() }
    }

    /// Whether the unit was given up under `--keep-going`.
    pub fn is_missing(&self) -> bool {
        self.attempt == AttemptId::default()
    }
}

impl From<[u64; 5]> for Piece {
    fn from(fields: [u64; 5]) -> Self {
        bytemuck::cast(fields)
    }
}

impl From<Piece> for [u64; 5] {
    fn from(piece: Piece) -> Self {
        bytemuck::cast(piece)
    }
}
/// Changes when the content of any of the pieces does.
pub fn digest(pieces: &[Piece]) -> u64 {
    pieces.iter().fold(1, |digest, piece| checksum(digest, bytemuck::bytes_of(&[piece.size, piece.checksum])))
}
