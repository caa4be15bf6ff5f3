//! Reading the pieces of a finished stage.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::Zeroable;

use super::{Block, Piece, attempt_path, index_checksum};
use crate::fs::{OpenFiles, SharedFile};
use crate::input::ReadAt;
use crate::{AttemptId, Error, IoContext, Result, StageIndex, Unit, checksum};

/// The winning pieces of a finished stage. Whatever is read is checked, and a mismatch is `ErrorKind::Damaged`.
pub struct Pieces {
    stage: StageIndex,
    scratch: PathBuf,
    pieces: Arc<Vec<Piece>>,
    files: OpenFiles<AttemptId, SharedFile>,
}

impl Pieces {
    pub fn new(stage: StageIndex, scratch: &Path, pieces: Arc<Vec<Piece>>) -> Self {
        Self { stage, scratch: scratch.to_owned(), pieces, files: OpenFiles::default() }
    }

    pub fn stage(&self) -> StageIndex {
        self.stage
    }

    pub fn all(&self) -> &[Piece] {
        &self.pieces
    }

    pub fn size(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.size).sum()
    }

    fn read(&self, unit: Unit, buffer: &mut [u8], offset: u64) -> Result<()> {
        let attempt = self.pieces[unit as usize].attempt;
        let path = || attempt_path(&self.scratch, attempt);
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
        let piece = self.pieces[unit as usize];
        let mut blocks = vec![Block::zeroed(); piece.blocks as usize];
        if !blocks.is_empty() {
            self.read(unit, bytemuck::cast_slice_mut(&mut blocks), piece.index_offset)?;
            if index_checksum(&blocks) != piece.checksum {
                return Err(Error::damaged(self.stage, vec![unit]));
            }
        }
        Ok(blocks)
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

    /// Gives the pieces' space back. Their files stay, empty, because a missing file is waited for.
    pub fn release(&self) {
        for attempt in self.pieces.iter().map(|piece| piece.attempt).collect::<BTreeSet<_>>() {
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

pub struct PieceBytes {
    pieces: Arc<Pieces>,
    unit: Unit,
    /// Each block, after the number of bytes before it.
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
