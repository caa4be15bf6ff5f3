//! Reads an input from start to end, to find where it may be cut.
//!
//! Most inputs need no such pass, since a record's start can be recognised from the middle of the file. It is needed
//! for a table, whose line ends may be quoted, and when chunks are counted in records. Each file's pass is one unit,
//! which writes the cuts into its piece.

use std::sync::Arc;

use marla_common::{Result, Unit};
use marla_storage::input::ReadAt;
use marla_storage::piece::{PieceWriter, Pieces};
use serde::{Deserialize, Serialize};

use crate::boundary::name_at;
use crate::content::{Content, Sources};
use crate::cutter::ensure_few_chunks;
use crate::survey::Reading;

/// The partition of an index's piece that holds the offsets at which the header and each chunk end.
const CUTS: u32 = 1;
/// The partition that holds the file's number of records. It is written only with `--paired`.
const RECORDS: u32 = 2;

/// How much goes into each chunk.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum ChunkLength {
    Bytes(u64),
    /// This many records, and a few more if the cut would otherwise separate mates.
    Records(u64),
    /// Exactly this many records, so that both files of a pair are cut at the same reads.
    Paired(u64),
}

/// The work of indexing one file, which is one unit of the index stage.
#[derive(Clone, Serialize, Deserialize)]
pub struct Indexing {
    pub content: Content,
    spacing: ChunkLength,
}

/// What indexing a file has found, as the master reads it back from the piece.
pub struct Index {
    pub cuts: Vec<u64>,
    pub records: Option<u64>,
}

impl Indexing {
    /// One for each input that needs an index, in input order.
    pub fn all(contents: &[Content], reading: &Reading) -> Vec<Self> {
        let spacing = |content: &Content| match reading.chunk_records {
            count if reading.is_paired => {
                let record = contents[content.input / 2 * 2].survey.first_record_size.max(1);
                ChunkLength::Paired(count.unwrap_or((reading.chunk_size / (2 * record)).max(1)))
            }
            Some(count) => ChunkLength::Records(count),
            None => ChunkLength::Bytes(reading.chunk_size),
        };
        let indexed = contents.iter().filter(|content| content.survey.needs_index(reading));
        indexed.map(|content| Self { content: content.clone(), spacing: spacing(content) }).collect()
    }

    pub fn run(
        &self,
        sources: &Sources<'_>,
        piece: &mut PieceWriter<'_>,
        ensure_wanted: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let (text, format) = (&mut self.content.scanner(sources)?, self.content.survey.format);
        let (mut start, mut records, mut cuts) = (text.framing.header, 0u64, vec![text.framing.header]);
        let (mut chunk_start, mut chunk_records, mut previous) = (start, 0, start);
        while start < text.size {
            let is_cut = match self.spacing {
                ChunkLength::Bytes(size) => start - chunk_start >= size,
                ChunkLength::Paired(count) => chunk_records >= count,
                ChunkLength::Records(count) if chunk_records >= count => {
                    let name = name_at(text, format, previous)?;
                    name.is_none() || name != name_at(text, format, start)?
                }
                ChunkLength::Records(_) => false,
            };
            if is_cut {
                (chunk_start, chunk_records) = (start, 0);
                cuts.push(start);
                ensure_few_chunks(cuts.len() as u64)?;
            }
            if records.is_multiple_of(4096) {
                ensure_wanted()?;
            }
            (previous, start) = (start, format.record_end(text, start)?);
            (records, chunk_records) = (records + 1, chunk_records + 1);
        }
        cuts.push(text.size);
        cuts.chunks(512).try_for_each(|cuts| piece.block(CUTS, 0, bytemuck::cast_slice(cuts)))?;
        match self.spacing {
            ChunkLength::Paired(_) => piece.block(RECORDS, 0, &records.to_le_bytes()),
            _ => Ok(()),
        }
    }
}

impl Index {
    pub fn read(pieces: &Arc<Pieces>, unit: Unit) -> Result<Self> {
        let numbers = |partition| {
            let stored = pieces.partition(unit, partition)?;
            let mut numbers = vec![0u64; stored.size() as usize / 8];
            stored.read_exact_at(bytemuck::cast_slice_mut(&mut numbers), 0).map(|()| numbers)
        };
        Ok(Self { cuts: numbers(CUTS)?, records: numbers(RECORDS)?.pop() })
    }
}
