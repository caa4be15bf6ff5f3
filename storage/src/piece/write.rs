//! Appending pieces to an attempt's file.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use std::sync::{Arc, Mutex};

use marla_common::unit_result::Piece;
use marla_common::{AttemptId, Result, lock};

use super::{Block, attempt_path, index_checksum};
use crate::fs::SharedFile;

const STREAM_BLOCK: usize = 256 << 10;
/// Smaller blocks are written together: a chunk may have a few bytes for each of thousands of reducers.
const LEAST_WRITE: usize = 16 << 10;

/// The file of one attempt, made at its first write.
pub struct AttemptFile {
    path: PathBuf,
    file: Mutex<Option<Arc<SharedFile>>>,
    end: Mutex<u64>,
}

impl AttemptFile {
    pub fn new(scratch: &Path, attempt: AttemptId) -> Self {
        Self { path: attempt_path(scratch, attempt), file: Mutex::default(), end: Mutex::default() }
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
        let offset = {
            // A full block gets pages of its own, so that neither its writer nor its readers touch a page twice.
            let alignment = if bytes.len() == STREAM_BLOCK { STREAM_BLOCK as u64 } else { 1 };
            let mut end = lock(&self.end);
            let offset = end.next_multiple_of(alignment);
            *end = offset + bytes.len() as u64;
            offset
        };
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
    /// Makes that fault change the byte before the checksum is taken, so that only `--verify` can tell.
    pub hides_corruption: bool,
    blocks: Vec<Block>,
    pending: Vec<u8>,
    /// The bytes of the last `batched` blocks, whose offsets still count from its start.
    batch: Vec<u8>,
    batched: usize,
}

impl<'a> PieceWriter<'a> {
    pub fn new(file: &'a AttemptFile, corrupts: bool) -> Self {
        let (blocks, pending, batch) = Default::default();
        Self { file, corrupts, hides_corruption: false, blocks, pending, batch, batched: 0 }
    }

    pub fn block(&mut self, partition: u32, run: u32, bytes: &[u8]) -> Result<()> {
        let stored: Cow<'_, [u8]> = match bytes {
            [] => return Ok(()),
            [first, rest @ ..] if self.corrupts => [&[!first], rest].concat().into(),
            _ => bytes.into(),
        };
        let is_small = stored.len() < LEAST_WRITE;
        if !is_small || self.batch.len() >= STREAM_BLOCK {
            self.write_batch()?;
        }
        let offset = if is_small { self.batch.len() as u64 } else { self.file.append(&stored)? };
        if is_small {
            self.batch.extend_from_slice(&stored);
            self.batched += 1;
        }
        self.blocks.push(Block::of(
            if self.hides_corruption { &stored } else { bytes },
            offset,
            partition,
            run,
        ));
        Ok(())
    }

    fn write_batch(&mut self) -> Result<()> {
        if self.batched > 0 {
            let start = self.file.append(&self.batch)?;
            let first = self.blocks.len() - std::mem::take(&mut self.batched);
            self.blocks[first..].iter_mut().for_each(|block| block.offset += start);
            self.batch.clear();
        }
        Ok(())
    }

    /// Starts the piece over.
    pub fn forget_blocks(&mut self) {
        *self = Self { hides_corruption: self.hides_corruption, ..Self::new(self.file, self.corrupts) };
    }

    /// Appends to partition 0, in blocks whose bounds do not depend on how the bytes arrive.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.pending.len() + bytes.len() >= STREAM_BLOCK {
            return self.write_across_blocks(bytes);
        }
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    fn write_across_blocks(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(STREAM_BLOCK - self.pending.len()));
            bytes = rest;
            if part.len() == STREAM_BLOCK {
                self.block(0, 0, part)?;
                continue;
            }
            self.pending.extend_from_slice(part);
            if self.pending.len() == STREAM_BLOCK {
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
        self.write_batch()?;
        let index = bytemuck::cast_slice(&self.blocks);
        Ok(Piece {
            index_offset: if index.is_empty() { 0 } else { self.file.append(index)? },
            blocks: self.blocks.len() as u64,
            size: self.blocks.iter().map(|block| block.length).sum(),
            checksum: index_checksum(&self.blocks),
        })
    }
}
