//! An input's plain bytes: the file itself, or the pieces that it was unpacked into.

use std::sync::{Arc, Mutex};

use marla_common::{Error, Result, Unit, lock};
use marla_storage::input::{InputFile, ReadAt};
use marla_storage::piece::{PieceBytes, Pieces};
use serde::{Deserialize, Serialize};

use crate::scanner::Scanner;
use crate::survey::Survey;

/// The partition of a piece that holds unpacked bytes.
pub const PLAIN: u32 = 0;

/// How to reach a job's inputs.
pub struct Sources<'a> {
    pub inputs: &'a [InputFile],
    /// Opens an input, given its place among them.
    pub open: &'a dyn Fn(usize) -> Result<Arc<dyn ReadAt>>,
    pub unpacked: Option<&'a Arc<Pieces>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Content {
    /// Its place among the job's inputs.
    pub input: usize,
    pub(crate) survey: Survey,
    /// For a small compressed file, which is unpacked as it is read, the packed size.
    pub size: u64,
    /// The pieces that hold it, each with the offset at which it ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pieces: Vec<(Unit, u64)>,
}

impl Content {
    pub(crate) fn new(input: usize, survey: &Survey, file_size: u64) -> Self {
        let size = if survey.needs_unpacking() || survey.is_empty { 0 } else { file_size };
        Self { input, survey: survey.clone(), size, pieces: Vec::new() }
    }

    pub(crate) fn add_piece(&mut self, unit: Unit, size: u64) {
        self.size += size;
        self.pieces.extend((size > 0).then_some((unit, self.size)));
    }

    pub(crate) fn scanner(&self, sources: &Sources<'_>) -> Result<Scanner> {
        let name = sources.inputs[self.input].path.to_string();
        let data: Arc<dyn ReadAt> = match sources.unpacked {
            _ if self.size == 0 => Arc::new(Vec::new()),
            Some(all) if !self.pieces.is_empty() => {
                Arc::new(Unpacked { all: all.clone(), pieces: self.pieces.clone(), open: Mutex::default() })
            }
            _ => (sources.open)(self.input)?,
        };
        Ok(Scanner::new(data, &name, &self.survey.shape))
    }
}

struct Unpacked {
    all: Arc<Pieces>,
    pieces: Vec<(Unit, u64)>,
    /// The piece that was read last, since opening one reads its index.
    open: Mutex<Option<(Unit, PieceBytes)>>,
}

impl ReadAt for Unpacked {
    fn size(&self) -> u64 {
        self.pieces.last().map_or(0, |&(_, end)| end)
    }

    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        while !buffer.is_empty() {
            let place = self.pieces.partition_point(|&(_, end)| end <= offset);
            let &(unit, end) =
                self.pieces.get(place).ok_or_else(|| Error::failed("read past the end of an input"))?;
            let mut open = lock(&self.open);
            let piece = match &mut *open {
                Some((known, piece)) if *known == unit => piece,
                other => &mut other.insert((unit, self.all.partition(unit, PLAIN)?)).1,
            };
            let (part, rest) = buffer.split_at_mut((buffer.len() as u64).min(end - offset) as usize);
            piece.read_exact_at(part, offset - (end - piece.size()))?;
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }
}
