//! Reading the pieces of a finished stage.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::Zeroable;
use marla_common::{AttemptId, Error, IoContext, Result, StageIndex, Unit, checksum};
use rustix::fs::{FallocateFlags, fallocate};

use super::{Block, Piece, attempt_path, index_checksum};
use crate::fs::{OpenFiles, SharedFile};
use crate::input::ReadAt;
use crate::timing;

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
        Ok(PieceBytes { pieces: self.clone(), unit, blocks, size, copy: None })
    }
}

pub struct PieceBytes {
    pieces: Arc<Pieces>,
    unit: Unit,
    /// Each block, after the number of bytes before it.
    blocks: Vec<(u64, Block)>,
    size: u64,
    /// A file that these bytes are being copied to, and where they would start in it. If the first of them are left out,
    /// that may be before the file does, and has wrapped around.
    copy: Option<(Arc<SharedFile>, u64)>,
}

impl PieceBytes {
    /// A block that the piece no longer has is then looked for in `file`. Its checksum tells whether it is there.
    #[must_use]
    pub fn being_copied_to(self, file: Arc<SharedFile>, start: u64) -> Self {
        Self { copy: Some((file, start)), ..self }
    }

    /// Gives back the space of the blocks that lie wholly in `copied`.
    pub fn release(&self, copied: Range<u64>) {
        let path = attempt_path(&self.pieces.scratch, self.pieces.all()[self.unit as usize].attempt);
        let Ok(file) = OpenOptions::new().write(true).open(path) else { return };
        let from = self.blocks.partition_point(|(start, _)| *start < copied.start);
        for (_, block) in
            self.blocks[from..].iter().take_while(|(start, block)| start + block.length <= copied.end)
        {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = timing::writing(0, || fallocate(&file, hole, block.offset, block.length));
        }
    }

    fn read_block(&self, (start, block): &(u64, Block), buffer: &mut [u8]) -> Result<()> {
        self.pieces.read_block(self.unit, block, buffer).or_else(|error| {
            let has_it = |(file, offset): &(Arc<SharedFile>, u64)| {
                file.read_exact_at(buffer, offset.wrapping_add(*start)).is_ok()
                    && checksum(0, buffer) == block.checksum
            };
            if self.copy.as_ref().is_some_and(has_it) { Ok(()) } else { Err(error) }
        })
    }
}

impl ReadAt for PieceBytes {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        let first = self.blocks.partition_point(|(start, block)| start + block.length <= offset);
        for placed @ (start, block) in &self.blocks[first..] {
            if buffer.is_empty() {
                break;
            }
            let (skip, length) = ((offset - start) as usize, block.length as usize);
            let (part, rest) = buffer.split_at_mut(buffer.len().min(length - skip));
            if part.len() == length {
                self.read_block(placed, part)?;
            } else {
                let mut whole = vec![0; length];
                self.read_block(placed, &mut whole)?;
                part.copy_from_slice(&whole[skip..skip + part.len()]);
            }
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
        if buffer.is_empty() { Ok(()) } else { Err(Error::failed("read past the end of a piece")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::piece::{AttemptFile, PieceWriter};

    #[test]
    fn a_released_block_is_read_from_its_copy_and_only_if_that_is_sound() {
        let (scratch, attempt) = (tempfile::tempdir().unwrap(), AttemptId(1));
        let bytes: Vec<u8> = (0..1_000_000).map(|place| (place % 251) as u8).collect();
        let file = AttemptFile::new(scratch.path(), attempt);
        let mut writer = PieceWriter::new(&file, false);
        writer.write(&bytes).unwrap();
        let piece = Piece { attempt, ..writer.finish().unwrap() };
        let pieces = Arc::new(Pieces::new(StageIndex(0), scratch.path(), Arc::new(vec![piece])));
        let copy = Arc::new(SharedFile::create(&scratch.path().join("copy")).unwrap());
        let alone = pieces.partition(0, 0).unwrap();
        let with_copy = pieces.partition(0, 0).unwrap().being_copied_to(copy.clone(), 7);
        let is_whole = |source: &PieceBytes, range: Range<usize>| {
            let mut read = vec![0; range.len()];
            source.read_exact_at(&mut read, range.start as u64).is_ok() && read == bytes[range]
        };

        copy.write_at(&bytes[100..900_000], 107).unwrap();
        alone.release(100..900_000);
        assert!(is_whole(&alone, 0..262_144) && is_whole(&alone, 786_432..1_000_000));
        assert!(!is_whole(&alone, 262_144..262_145) && !is_whole(&alone, 786_431..786_432));
        assert!(is_whole(&with_copy, 0..1_000_000) && is_whole(&with_copy, 300_000..600_000));
        copy.write_at(&[255], 500_000).unwrap();
        assert!(!is_whole(&with_copy, 300_000..300_001));
    }
}
