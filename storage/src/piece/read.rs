//! Reading the pieces of a finished stage.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::Zeroable;
use marla_common::unit_result::{KeptResult, UnitResult, digest};
use marla_common::{AttemptId, Error, IoContext, Result, StageIndex, Unit, checksum};

use super::{Block, attempt_path, index_checksum};
use crate::fs::{OpenFiles, SharedFile};
use crate::input::ReadAt;

/// The results of a finished stage, and the way to read those that are pieces. Whatever is read is checked against its
/// checksum. A mismatch is an `ErrorKind::Damaged`, which makes the scheduler have that unit redone.
pub struct Pieces {
    stage: StageIndex,
    scratch: PathBuf,
    results: Arc<Vec<KeptResult>>,
    files: OpenFiles<AttemptId, SharedFile>,
}

impl Pieces {
    pub fn new(stage: StageIndex, scratch: &Path, results: Arc<Vec<KeptResult>>) -> Self {
        Self { stage, scratch: scratch.to_owned(), results, files: OpenFiles::default() }
    }

    pub fn stage(&self) -> StageIndex {
        self.stage
    }

    pub fn all(&self) -> &[KeptResult] {
        &self.results
    }

    pub fn count(&self) -> u64 {
        self.results.len() as u64
    }

    /// The bytes of all the pieces.
    pub fn size(&self) -> u64 {
        self.results.iter().map(|kept| kept.piece().size).sum()
    }

    /// A hash of the results' content, for the `inputs_hash` of a stage that reads them.
    pub fn digest(&self) -> u64 {
        digest(&self.results)
    }

    /// The file that holds the unit's piece.
    pub fn path_of(&self, unit: Unit) -> PathBuf {
        attempt_path(&self.scratch, self.results[unit as usize].attempt)
    }

    fn read(&self, unit: Unit, buffer: &mut [u8], offset: u64) -> Result<()> {
        let (attempt, path) = (self.results[unit as usize].attempt, || self.path_of(unit));
        let file = self.files.get(attempt, || SharedFile::open(&path()));
        match file.and_then(|file| file.read_exact_at(buffer, offset)) {
            Ok(()) => Ok(()),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
                    Err(Error::damaged(self.stage, vec![unit]))
                }
                _ => Err(error).doing("read", path()),
            },
        }
    }

    pub fn index(&self, unit: Unit) -> Result<Vec<Block>> {
        let piece = self.results[unit as usize].piece();
        let mut blocks = vec![Block::zeroed(); piece.blocks as usize];
        if !blocks.is_empty() {
            self.read(unit, bytemuck::cast_slice_mut(&mut blocks), piece.index_offset)?;
            if index_checksum(&blocks) != piece.checksum {
                return Err(Error::damaged(self.stage, vec![unit]));
            }
        }
        Ok(blocks)
    }

    /// Whether the unit's result is a piece, and the index of its blocks is intact.
    pub fn has_sound_index(&self, unit: Unit) -> bool {
        matches!(self.results[unit as usize].result, UnitResult::Piece(_)) && self.index(unit).is_ok()
    }

    /// `buffer` is as long as the block.
    pub fn read_block(&self, unit: Unit, block: &Block, buffer: &mut [u8]) -> Result<()> {
        self.read(unit, buffer, block.offset)?;
        if checksum(0, buffer) == block.checksum {
            Ok(())
        } else {
            Err(Error::damaged(self.stage, vec![unit]))
        }
    }

    /// All these blocks of a piece in one read, if they lie end to end. They are then in the order of their offsets.
    pub fn read_together(&self, unit: Unit, blocks: &[Block]) -> Result<Option<Vec<u8>>> {
        let are_neighbours =
            blocks.windows(2).all(|pair| pair[0].offset.checked_add(pair[0].length) == Some(pair[1].offset));
        let Some(first) = blocks.first().filter(|_| are_neighbours) else { return Ok(None) };
        let mut bytes = vec![0; blocks.iter().map(|block| block.length as usize).sum()];
        self.read(unit, &mut bytes, first.offset)?;
        let is_sound = |block: &Block| {
            checksum(0, &bytes[(block.offset - first.offset) as usize..][..block.length as usize])
                == block.checksum
        };
        if blocks.iter().all(is_sound) {
            Ok(Some(bytes))
        } else {
            Err(Error::damaged(self.stage, vec![unit]))
        }
    }

    /// Gives the pieces' space back. Their files stay, empty, because a reader would wait for a missing file to appear.
    pub fn release(&self) {
        let with_files = self.results.iter().filter(|kept| kept.piece().blocks > 0);
        for attempt in with_files.map(|kept| kept.attempt).collect::<BTreeSet<_>>() {
            let _ = OpenOptions::new().write(true).truncate(true).open(attempt_path(&self.scratch, attempt));
        }
    }

    /// One partition of a piece, as a row of bytes.
    pub fn partition(self: &Arc<Self>, unit: Unit, partition: u32) -> Result<PieceBytes> {
        let mut size = 0;
        let blocks = (self.index(unit)?.into_iter().filter(|block| block.partition == partition))
            .map(|block| {
                size += block.length;
                (size - block.length, block)
            })
            .collect();
        Ok(PieceBytes { pieces: self.clone(), unit, blocks, size })
    }
}

/// One partition of one piece.
pub struct PieceBytes {
    pieces: Arc<Pieces>,
    unit: Unit,
    /// Each block, with the number of bytes that come before it.
    blocks: Vec<(u64, Block)>,
    size: u64,
}

impl ReadAt for PieceBytes {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        let first = self.blocks.partition_point(|(start, block)| start + block.length <= offset);
        for (start, block) in &self.blocks[first..] {
            if buffer.is_empty() {
                break;
            }
            let (skip, length) = ((offset - start) as usize, block.length as usize);
            let (part, rest) = buffer.split_at_mut(buffer.len().min(length - skip));
            if part.len() == length {
                self.pieces.read_block(self.unit, block, part)?;
            } else {
                let mut whole = vec![0; length];
                self.pieces.read_block(self.unit, block, &mut whole)?;
                part.copy_from_slice(&whole[skip..skip + part.len()]);
            }
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
        if buffer.is_empty() { Ok(()) } else { Err(Error::failed("read past the end of a piece")) }
    }
}
