//! Pieces, the results of units, and the one file per attempt that holds them.
//!
//! Cores append checksummed blocks to their attempt's file. A piece is an index of its blocks, appended last.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::fs::{OpenFiles, SharedFile};
use crate::input::ReadAt;
use crate::{AttemptId, Error, IoContext, Result, StageIndex, Unit, checksum, lock};

const _: () =
    assert!(cfg!(target_endian = "little"), "indexes and manifests are stored as they lie in memory");

/// Where a unit's result is. One written straight into the staged output has only an attempt and a checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[serde(from = "[u64; 5]", into = "[u64; 5]")]
#[repr(C)]
pub struct Piece {
    pub attempt: AttemptId,
    pub index_offset: u64,
    pub blocks: u64,
    pub size: u64,
    /// Follows from the content alone, so a faithful redo has the same one.
    pub checksum: u64,
}

impl Piece {
    pub fn in_place(checksum: u64) -> Self {
        Self { checksum, ..Self::default() }
    }

    /// Whether the unit was given up under `--keep-going`.
    pub fn is_missing(&self) -> bool {
        self.attempt == AttemptId::default()
    }
}

impl From<[u64; 5]> for Piece {
    fn from(fields: [u64; 5]) -> Self {
        bytemuck::cast(fields)
    }
}

impl From<Piece> for [u64; 5] {
    fn from(piece: Piece) -> Self {
        bytemuck::cast(piece)
    }
}

/// Changes when the content of any of the pieces does.
pub fn digest(pieces: &[Piece]) -> u64 {
    pieces.iter().fold(1, |digest, piece| checksum(digest, bytemuck::bytes_of(&[piece.size, piece.checksum])))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    pub offset: u64,
    pub checksum: u64,
    pub length: u64,
    pub partition: u32,
    /// The blocks of one run of a partition, in order, hold sorted records.
    pub run: u32,
}

impl Block {
    pub fn of(bytes: &[u8], offset: u64, partition: u32, run: u32) -> Self {
        Self { offset, checksum: checksum(0, bytes), length: bytes.len() as u64, partition, run }
    }
}

/// Leaves offsets out: they depend on the schedule, and a wrong one fails its block's checksum.
fn index_checksum(blocks: &[Block]) -> u64 {
    blocks.iter().fold(0, |sum, block| checksum(sum, bytemuck::bytes_of(&Block { offset: 0, ..*block })))
}

fn attempt_path(scratch: &Path, attempt: AttemptId) -> PathBuf {
    // Creating files in one folder is serial on most network filesystems.
    scratch.join(format!("attempts-{}", attempt.count() % 16)).join(attempt.to_string())
}

/// The file of one attempt, made at its first write.
pub struct AttemptFile {
    path: PathBuf,
    file: Mutex<Option<Arc<SharedFile>>>,
    end: AtomicU64,
}

impl AttemptFile {
    pub fn new(scratch: &Path, attempt: AttemptId) -> Self {
        Self { path: attempt_path(scratch, attempt), file: Mutex::default(), end: AtomicU64::new(0) }
    }

    fn append(&self, bytes: &[u8]) -> Result<u64> {
        let file = match &mut *lock(&self.file) {
            Some(file) => file.clone(),
            unmade => {
                // Not `create_dir_all`: a straggler must not bring back the scratch of a finished job.
                drop(self.path.parent().map(std::fs::create_dir));
                unmade.insert(Arc::new(SharedFile::create(&self.path)?)).clone()
            }
        };
        let offset = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        file.write_at(bytes, offset).map(|()| offset)
    }

    pub fn flush(&self) -> Result<()> {
        let file = lock(&self.file).clone();
        file.map_or(Ok(()), |file| file.flush())
    }
}

/// Writes one piece: as a stream of bytes, or block by block.
pub struct PieceWriter<'a> {
    file: &'a AttemptFile,
    /// The `corrupt` fault: a byte changes between the checksum and the disk.
    corrupts: bool,
    /// With it, the byte changes before the checksum, so that only `--verify` can tell.
    pub hides_corruption: bool,
    blocks: Vec<Block>,
    pending: Vec<u8>,
}

impl<'a> PieceWriter<'a> {
    const STREAM_BLOCK: usize = 256 << 10;

    pub fn new(file: &'a AttemptFile, corrupts: bool) -> Self {
        Self { file, corrupts, hides_corruption: false, blocks: Vec::new(), pending: Vec::new() }
    }

    pub fn block(&mut self, partition: u32, run: u32, bytes: &[u8]) -> Result<()> {
        let stored: Cow<'_, [u8]> = match bytes {
            [] => return Ok(()),
            [first, rest @ ..] if self.corrupts => [&[!first], rest].concat().into(),
            _ => bytes.into(),
        };
        let offset = self.file.append(&stored)?;
        self.blocks.push(Block::of(
            if self.hides_corruption { &stored } else { bytes },
            offset,
            partition,
            run,
        ));
        Ok(())
    }

    /// Appends to partition 0, in blocks whose bounds do not depend on how the bytes arrive.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.pending.len() + bytes.len() >= Self::STREAM_BLOCK {
            return self.write_across_blocks(bytes);
        }
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    fn write_across_blocks(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(Self::STREAM_BLOCK - self.pending.len()));
            bytes = rest;
            if part.len() == Self::STREAM_BLOCK {
                self.block(0, 0, part)?;
                continue;
            }
            self.pending.extend_from_slice(part);
            if self.pending.len() == Self::STREAM_BLOCK {
                self.write_pending()?;
            }
        }
        Ok(())
    }

    fn write_pending(&mut self) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        self.block(0, 0, &pending)?;
        pending.clear();
        self.pending = pending;
        Ok(())
    }

    /// An empty piece touches no file.
    pub fn finish(mut self) -> Result<Piece> {
        self.write_pending()?;
        let index = bytemuck::cast_slice(&self.blocks);
        Ok(Piece {
            attempt: AttemptId::default(),
            index_offset: if index.is_empty() { 0 } else { self.file.append(index)? },
            blocks: self.blocks.len() as u64,
            size: self.blocks.iter().map(|block| block.length).sum(),
            checksum: index_checksum(&self.blocks),
        })
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Epoch, ErrorKind};

    fn store(scratch: &Path, count: u64, bytes: &[u8], step: usize) -> Arc<Pieces> {
        let attempt = AttemptId::new(Epoch(1), count);
        let file = AttemptFile::new(scratch, attempt);
        let mut writer = PieceWriter::new(&file, false);
        bytes.chunks(step).for_each(|part| writer.write(part).unwrap());
        let piece = Piece { attempt, ..writer.finish().unwrap() };
        Arc::new(Pieces::new(StageIndex(0), scratch, Arc::new(vec![piece])))
    }

    #[test]
    fn a_piece_reads_back_from_any_offset_and_its_checksum_ignores_how_it_was_written() {
        let scratch = tempfile::tempdir().unwrap();
        let bytes: Vec<u8> = (0..700_000u32).map(|n| (n % 251) as u8).collect();
        let (small, large) =
            (store(scratch.path(), 1, &bytes, 999), store(scratch.path(), 2, &bytes, 600_000));
        assert_eq!(small.all()[0].checksum, large.all()[0].checksum);
        for range in [0..700_000, 262_143..262_145, 5..5, 300_000..700_000] {
            let mut read = vec![0; range.len()];
            small.partition(0, 0).unwrap().read_exact_at(&mut read, range.start as u64).unwrap();
            assert_eq!(read, bytes[range]);
        }
    }

    #[test]
    fn damage_to_any_byte_of_the_file_is_noticed() {
        let scratch = tempfile::tempdir().unwrap();
        let pieces = store(scratch.path(), 1, b"some result", 4);
        let path = attempt_path(scratch.path(), pieces.all()[0].attempt);
        let sound = std::fs::read(&path).unwrap();
        for place in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[place] ^= 0x80;
            for damaged in [&flipped[..], &sound[..place]] {
                std::fs::write(&path, damaged).unwrap();
                let error = pieces
                    .partition(0, 0)
                    .and_then(|piece| piece.read_exact_at(&mut [0; 11], 0))
                    .unwrap_err();
                assert_eq!(
                    error.kind,
                    ErrorKind::Damaged { stage: StageIndex(0), units: vec![0] },
                    "byte {place}"
                );
            }
        }
    }
}
