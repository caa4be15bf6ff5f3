//! Rounds of map and reduce, and the notes in scratch that let one drop its shuffle and still resume.

use std::path::{Path, PathBuf};

use marla_common::text::shown;
use marla_common::{Error, Result, checksum};
use marla_storage::fs;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    /// Its place among the job's steps, and how many rounds of that step came before it.
    pub step: u32,
    pub iteration: u32,
    /// The checkpoint of the iteration before.
    previous: Option<u64>,
    /// A digest of the records that it maps and of the output before it. Names its own checkpoint.
    pub key: u64,
    /// Whether it has a checkpoint, so that nothing will read its pieces and its units have nothing to do.
    pub is_spent: bool,
}

/// What a round's steps are made from.
#[derive(Default)]
pub struct Start {
    pub step: u32,
    pub iteration: u32,
    /// The output of the iteration before.
    pub previous: Option<Vec<u8>>,
}

fn path(scratch: &Path, key: u64) -> PathBuf {
    scratch.join(format!("round-{key:016x}"))
}

fn released_path(scratch: &Path, key: u64) -> PathBuf {
    path(scratch, key).with_extension("released")
}

pub fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [&checksum(0, bytes).to_le_bytes(), bytes].concat()
}

pub fn checked(stored: &[u8]) -> Option<&[u8]> {
    let (sum, output) = stored.split_first_chunk()?;
    (u64::from_le_bytes(*sum) == checksum(0, output)).then_some(output)
}

impl Round {
    /// `inputs_hash` is a digest of the pieces that it reads.
    pub fn first_of(step: u32, inputs_hash: u64) -> Self {
        Self { step, key: inputs_hash ^ u64::from(step), ..Self::default() }
    }

    pub fn next_iteration(self, output: &[u8]) -> Self {
        let (iteration, key) = (self.iteration + 1, checksum(self.key, output));
        Self { iteration, previous: Some(self.key), key, is_spent: false, ..self }
    }

    /// Its output, if another iteration is known to follow. A damaged checkpoint is none, and the round is redone.
    pub fn checkpoint(&self, scratch: &Path) -> Result<Option<Vec<u8>>> {
        let stored = fs::read_if_present(&path(scratch, self.key))?;
        Ok(stored.as_deref().and_then(checked).map(<[u8]>::to_vec))
    }

    pub fn save(&self, scratch: &Path, output: &[u8], sync: bool) -> Result<()> {
        fs::replace(&path(scratch, self.key), &with_checksum(output), sync)
    }

    /// Notes that the map's pieces, which had this digest, are gone on purpose; and the order of partitions that
    /// followed from them.
    pub fn mark_released(&self, scratch: &Path, digest: u64, order: &[u32]) -> Result<()> {
        fs::replace(&released_path(scratch, self.key), &with_checksum(&fs::to_json(&(digest, order))), false)
    }

    pub fn released(&self, scratch: &Path) -> Option<(u64, Vec<u32>)> {
        serde_json::from_slice(checked(&std::fs::read(released_path(scratch, self.key)).ok()?)?).ok()
    }

    /// Whether its map's pieces are expected to be gone.
    pub fn has_dropped_shuffle(&self, scratch: &Path) -> bool {
        self.is_spent || released_path(scratch, self.key).exists()
    }

    pub fn start(&self, scratch: &Path) -> Result<Start> {
        let read = |path: PathBuf| {
            let damaged = || Error::failed(format!("{} is damaged", shown(&path)));
            checked(&fs::read_expected(&path)?).map(<[u8]>::to_vec).ok_or_else(damaged)
        };
        let previous = self.previous.map(|key| read(path(scratch, key))).transpose()?;
        Ok(Start { step: self.step, iteration: self.iteration, previous })
    }
}
