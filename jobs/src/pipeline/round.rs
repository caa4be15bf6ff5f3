//! Rounds of map and reduce, and the notes that let a job resume after a round's pieces have been released.

use std::path::{Path, PathBuf};

use marla_common::{Result, checksum};
use serde::{Deserialize, Serialize};

use super::notes;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    /// Its place among the job's steps.
    pub step: u32,
    /// How many rounds of that step came before it.
    pub iteration: u32,
    /// The key of the iteration before.
    previous: Option<u64>,
    /// A hash of the records that it maps and of the outputs of the iterations before it. It names the round's notes.
    pub key: u64,
}

/// What a round's steps are made from.
#[derive(Default)]
pub struct Start {
    pub step: u32,
    pub iteration: u32,
    /// The output of the iteration before.
    pub previous: Option<Vec<u8>>,
}

fn checkpoint_path(scratch: &Path, key: u64) -> PathBuf {
    scratch.join(format!("round-{key:016x}"))
}

impl Round {
    /// `inputs_hash` is that of the pieces that it reads.
    pub fn first_of(step: u32, inputs_hash: u64) -> Self {
        Self { step, key: inputs_hash ^ u64::from(step), ..Self::default() }
    }

    pub fn next_iteration(self, output: &[u8]) -> Self {
        Self {
            iteration: self.iteration + 1,
            previous: Some(self.key),
            key: checksum(self.key, output),
            ..self
        }
    }

    /// The round's output, if another iteration is known to follow.
    pub fn checkpoint(&self, scratch: &Path) -> Result<Option<Vec<u8>>> {
        notes::read(&checkpoint_path(scratch, self.key))
    }

    pub fn has_checkpoint(&self, scratch: &Path) -> bool {
        checkpoint_path(scratch, self.key).exists()
    }

    pub fn save_checkpoint(&self, scratch: &Path, output: &[u8], sync: bool) -> Result<()> {
        notes::write(&checkpoint_path(scratch, self.key), output, sync)
    }

    /// Where the order of the partitions is noted, with the digest of the mapped pieces, before those are released.
    pub fn order_path(&self, scratch: &Path) -> PathBuf {
        checkpoint_path(scratch, self.key).with_extension("released")
    }

    pub fn start(&self, scratch: &Path) -> Result<Start> {
        let previous =
            self.previous.map(|key| notes::read_expected(&checkpoint_path(scratch, key))).transpose()?;
        Ok(Start { step: self.step, iteration: self.iteration, previous })
    }
}
