//! A note of where a job's first assembly has moved its pieces' bytes.
//!
//! That output then holds their only copy. If a redo gives other bytes, every later piece gets another place in a new
//! output, so the first one is kept until the commit, and the new assembly reads the moved bytes from it.

use std::path::{Path, PathBuf};

use marla_common::{Result, Unit};
use marla_storage::fs;

use super::layout::Layout;

const NAME: &str = "moved";

pub struct Moved {
    /// Names the output that holds the bytes.
    pub inputs_hash: u64,
    /// By unit, as `Layout::origin` gives them.
    origins: Vec<u64>,
}

pub fn note_path(staging: &Path) -> PathBuf {
    staging.join(NAME)
}

impl Moved {
    /// Only pieces in the order of their units are moved, so a unit is also its place in the layout.
    pub fn note(staging: &Path, inputs_hash: u64, layout: &Layout) -> Result<()> {
        let numbers: Vec<_> =
            (0..layout.order.len()).map(|place| layout.origin(place)).chain([inputs_hash]).collect();
        fs::replace(&note_path(staging), bytemuck::cast_slice(&numbers), false)
    }

    /// A damaged note does no harm: what is read by it fails its checksum, and is redone.
    pub fn read(staging: &Path) -> Result<Option<Self>> {
        let bytes = fs::read_if_present(&note_path(staging))?.unwrap_or_default();
        let mut origins: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes);
        Ok(origins.pop().map(|inputs_hash| Self { inputs_hash, origins }))
    }

    pub fn origin(&self, unit: Unit) -> Option<u64> {
        self.origins.get(unit as usize).copied()
    }
}
