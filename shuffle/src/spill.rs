//! A temporary file for sorted runs that only this core will read. The file has no name, so a crash cannot leave it
//! behind.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use marla_common::{Error, IoContext, Result, checksum};
use marla_storage::piece::Block;
use marla_storage::{timing, usage};

use crate::merge::{SortedRun, Source};
use crate::record::Sink;

pub struct Spill {
    folder: PathBuf,
    file: Option<File>,
    blocks: Vec<Block>,
}

impl Spill {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), file: None, blocks: Vec::new() }
    }

    pub fn runs(self: &Arc<Self>, partition: u32) -> Vec<SortedRun> {
        SortedRun::split(&self.blocks, partition, &Source::Spill(self.clone()))
    }

    pub(crate) fn read(&self, block: &Block, buffer: &mut [u8]) -> Result<()> {
        usage::count_read(buffer.len());
        self.file
            .iter()
            .try_for_each(|file| timing::reading(buffer.len(), || file.read_exact_at(buffer, block.offset)))
            .doing("read from", &self.folder)?;
        if checksum(0, buffer) == block.checksum {
            Ok(())
        } else {
            Err(Error::failed("spilled records came back changed"))
        }
    }
}

impl Sink for Spill {
    fn block(&mut self, partition: u32, run: u32, bytes: &[u8]) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            unmade => unmade.insert(tempfile::tempfile_in(&self.folder).doing("spill to", &self.folder)?),
        };
        timing::writing(bytes.len(), || file.write_all(bytes)).doing("spill to", &self.folder)?;
        let offset = self.blocks.last().map_or(0, |last| last.offset + last.length);
        self.blocks.push(Block::of(bytes, offset, partition, run));
        Ok(())
    }
}
