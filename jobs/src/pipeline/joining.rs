//! For jobs whose pieces do not simply follow one another, as when each starts with a header.

use std::sync::Arc;

use marla_common::{Result, Unit, UnitSet};
use marla_job_traits::PlanContext;
use marla_splitter::Cutter;
use marla_storage::piece::Pieces;
use marla_storage::spec::JobSpec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::notes;
use crate::assemble::Trim;

/// Asked on the master, once a stage's pieces are all there.
pub trait Joining: Send + Sync {
    /// How the last pieces make the output; `None` if end to end. With a `cutter`, they are those of its chunks.
    fn trim(&self, pieces: &Arc<Pieces>, cutter: Option<&Cutter>) -> Result<Option<Trim>>;

    /// The mapped pieces whose leading runs no reducer gets.
    fn repeated_headers(&self, mapped: &Arc<Pieces>, cutter: &Cutter) -> Result<UnitSet>;

    /// Whether a chunk's piece from the journal tells all that these two will ask of it.
    fn is_complete(&self, journalled: &Pieces, unit: Unit, cutter: &Cutter) -> bool;
}

/// Notes an answer in scratch, because the pieces that it follows from may be released before it is needed again.
pub fn remembered<T: Serialize + DeserializeOwned>(
    PlanContext { scratch, options, .. }: &PlanContext,
    (spec, pieces): (&JobSpec, &Pieces),
    answer: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let key = pieces.digest() ^ u64::from(pieces.stage().0);
    let path = scratch.join(format!("joining-{:016x}", spec.hash_with_joining(key).unwrap_or(key)));
    if let Some(known) = notes::read_value(&path)? {
        return Ok(known);
    }
    let answer = answer()?;
    notes::write_value(&path, &answer, options.flushes_everything()).map(|()| answer)
}
