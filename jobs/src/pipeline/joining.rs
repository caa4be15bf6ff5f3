//! For jobs whose pieces do not simply follow one another, as when each starts with a header.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use marla_common::piece::digest;
use marla_common::{Result, Unit, UnitSet, checksum};
use marla_splitter::Cutter;
use marla_storage::fs;
use marla_storage::piece::Pieces;
use marla_storage::spec::JobSpec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::round::{checked, with_checksum};

/// An output that is `prefix`, and then some bytes of each piece.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trim {
    pub prefix: Vec<u8>,
    /// By unit.
    pub kept: Vec<Range<u64>>,
}

/// Asked on the master, once a stage's pieces are all there.
pub trait Joining: Send + Sync {
    /// How the last pieces make the output; `None` if end to end. With a `cutter`, they are those of its chunks.
    fn trim(&self, pieces: &Arc<Pieces>, cutter: Option<&Cutter>) -> Result<Option<Trim>>;

    /// The mapped pieces whose leading runs no reducer gets.
    fn repeated_headers(&self, mapped: &Arc<Pieces>, cutter: &Cutter) -> Result<UnitSet>;

    /// Whether a chunk's piece from the journal tells all that these two will ask of it.
    fn is_complete(&self, journalled: &Pieces, unit: Unit, cutter: &Cutter) -> bool;
}

/// Keeps an answer in scratch, because the pieces that it follows from are given up as the output is written.
pub fn remembered<T: Serialize + DeserializeOwned>(
    scratch: &Path,
    (spec, pieces): (&JobSpec, &Pieces),
    answer: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let key =
        checksum(digest(pieces.all()) ^ u64::from(pieces.stage().0), spec.joining.to_string().as_bytes());
    let path = scratch.join(format!("joining-{key:016x}"));
    if let Some(known) =
        fs::read_if_present(&path)?.and_then(|stored| serde_json::from_slice(checked(&stored)?).ok())
    {
        return Ok(known);
    }
    let answer = answer()?;
    let stored = serde_json::to_vec(&answer).expect("marla's stored types have string keys");
    fs::replace(&path, &with_checksum(&stored), false).map(|()| answer)
}
