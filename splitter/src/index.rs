//! The pass over an input that finds its cuts, where they cannot be found from the middle: in a table, or by a count.

use std::sync::Arc;

use marla_common::{Result, Unit};
use marla_storage::input::ReadAt;
use marla_storage::piece::{PieceWriter, Pieces};
use serde::{Deserialize, Serialize};

use crate::boundary::name_at;
use crate::content::{Content, Sources};
use crate::cutter::ensure_few_chunks;
use crate::survey::Reading;

/// The partitions of an index's piece: the end of the header and of each chunk; and for a pair, its number of records.
const CUTS: u32 = 1;
const RECORDS: u32 = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Spacing {
    Bytes(u64),
    /// Mates may make it a few more.
    Records(u64),
    /// Exactly this many, as in the other file of the pair.
    Paired(u64),
}

/// One unit of the stage that indexes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Indexing {
    pub content: Content,
    spacing: Spacing,
}

pub struct Index {
    pub cuts: Vec<u64>,
    pub records: Option<u64>,
}

impl Indexing {
    pub fn all(contents: &[Content], reading: &Reading) -> Vec<Self> {
        let spacing = |content: &Content| match reading.chunk_records {
            count if reading.is_paired => {
                let record = contents[content.input / 2 * 2].survey.sample.first_record_size.max(1);
                Spacing::Paired(count.unwrap_or((reading.chunk_size / (2 * record)).max(1)))
            }
            Some(count) => Spacing::Records(count),
            None => Spacing::Bytes(reading.chunk_size),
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
        let (mut start, mut records, mut cuts) = (text.shape.header, 0u64, vec![text.shape.header]);
        let (mut chunk_start, mut chunk_records, mut previous) = (start, 0, start);
        while start < text.size {
            let is_cut = match self.spacing {
                Spacing::Bytes(size) => start - chunk_start >= size,
                Spacing::Paired(count) => chunk_records >= count,
                Spacing::Records(count) if chunk_records >= count => {
                    let name = name_at(text, format, previous)?;
                    name.is_none() || name != name_at(text, format, start)?
                }
                Spacing::Records(_) => false,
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
            Spacing::Paired(_) => piece.block(RECORDS, 0, &records.to_le_bytes()),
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
