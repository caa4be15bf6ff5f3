//! Where a round's chunks come from: the job's inputs, or the output of the step before.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use marla_common::{Error, Result, Unit};
use marla_splitter::{Chunk, Cutter, Origin, Slice, Sources};
use marla_storage::input::{Input, InputFile, ReadAt};
use marla_storage::piece::Pieces;
use serde::{Deserialize, Serialize};

use super::round::Round;

#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    /// The stage reads the pieces of the inputs that were unpacked, if any were.
    Inputs(Cutter),
    /// Each piece that the stage reads is one chunk.
    Pieces { count: u64, bytes: u64 },
}

/// A round, with what it maps.
pub struct Position<'a> {
    pub round: Round,
    pub source: Source,
    pub reads: Option<&'a Arc<Pieces>>,
}

impl Source {
    pub fn of(pieces: &Pieces) -> Self {
        Self::Pieces { count: pieces.count(), bytes: pieces.size() }
    }

    pub fn chunks(&self) -> u64 {
        match self {
            Self::Inputs(cutter) => cutter.chunks(),
            Self::Pieces { count, .. } => *count,
        }
    }

    pub fn bytes(&self) -> u64 {
        match self {
            Self::Inputs(cutter) => cutter.bytes(),
            Self::Pieces { bytes, .. } => *bytes,
        }
    }

    /// As `Cutter::locate`, for a chunk of the job's inputs.
    pub fn locate(&self, unit: Unit) -> Option<(usize, bool, Range<u64>)> {
        if let Self::Inputs(cutter) = self { Some(cutter.locate(unit)) } else { None }
    }

    /// How many chunks the unit has.
    pub fn count_in(&self, unit: Unit) -> usize {
        if let Self::Inputs(cutter) = self { cutter.inputs_of(unit).count() } else { 1 }
    }

    /// Gives `read` the unit's chunk at `place`, and the open file that it is from. `None` if no record starts in it.
    pub fn read<T>(
        &self,
        (unit, place): (Unit, usize),
        (inputs, reads): (&[InputFile], Option<&Arc<Pieces>>),
        open: impl Fn(usize) -> Result<Arc<Input>>,
        read: impl FnOnce(Chunk, Option<Arc<Input>>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Self::Inputs(cutter) = self else {
            let piece =
                reads.ok_or_else(|| Error::failed("the stage lists no pieces"))?.partition(unit, 0)?;
            let (range, bytes) = (0..piece.size(), Box::new(Slice::whole(Arc::new(piece))));
            return read(Chunk { input: 0, range, origin: Origin::Unpacked, heading: None, bytes }, None)
                .map(Some);
        };
        let data = cutter.inputs_of(unit).nth(place).map(&open).transpose()?;
        reading_inputs((inputs, reads), open, |sources| {
            cutter.open(unit, place, sources)?.map(|chunk| read(chunk, data)).transpose()
        })
    }
}

/// Whatever becomes of the reading, an input that changed meanwhile is the thing to report.
pub fn reading_inputs<T>(
    (inputs, unpacked): (&[InputFile], Option<&Arc<Pieces>>),
    open: impl Fn(usize) -> Result<Arc<Input>>,
    read: impl FnOnce(&Sources<'_>) -> Result<T>,
) -> Result<T> {
    let opened = RefCell::new(Vec::new());
    let open =
        |input| open(input).inspect(|data| opened.borrow_mut().push(data.clone())).map(|data| data as _);
    let result = read(&Sources { inputs, open: &open, unpacked });
    opened.take().iter().try_for_each(|data| data.ensure_unchanged()).and(result)
}
