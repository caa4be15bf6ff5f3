//! Reading a node's own copies of placed blocks.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use marla_common::input_reads::InputReads;
use marla_common::{Result, checksum, lock};

use super::{FRAME, Placement, frame_checksum, identity};
use crate::fs::OpenFiles;
use crate::input::InputFile;
use crate::recent::Recent;

/// A tile of a large product reads a little of each of many frames, and soon comes back for more. So a frame that has
/// been checked once gets a checksum for each page, in memory, and short reads then take only the pages that they need.
const PAGE: usize = 4 << 10;
const SHORT_READ: usize = FRAME / 4;
/// The pages' checksums are kept for this many frames, which hold 4 GiB. They take about 16 MB.
const REMEMBERED_FRAMES: u64 = 1 << 16;

type PageChecksums = [u64; FRAME / PAGE];

/// The copies that one node holds.
pub struct LocalCopies {
    placement: Placement,
    node: String,
    /// For each file's identity, whether this node holds each of its blocks.
    held: HashMap<u64, Vec<bool>>,
    open: OpenFiles<(u64, u64), File>,
    /// By the file's identity and the frame's offset in it.
    pages: Mutex<Recent<(u64, u64), PageChecksums>>,
    reads: Mutex<InputReads>,
}

impl LocalCopies {
    pub fn new(placement: Placement, node: &str) -> Self {
        let holds =
            |holders: &Vec<u32>| holders.iter().any(|&holder| placement.nodes[holder as usize] == node);
        let held = (placement.by_identity().into_iter())
            .map(|(identity, placed)| (identity, placed.blocks.iter().map(holds).collect()))
            .collect();
        let (open, pages) = (OpenFiles::many(), Mutex::new(Recent::new(REMEMBERED_FRAMES)));
        Self { placement, node: node.to_owned(), held, open, pages, reads: Mutex::default() }
    }

    pub(crate) fn of(self: &Arc<Self>, file: &InputFile) -> FileCopies {
        FileCopies { all: self.clone(), identity: identity(file), size: file.size() }
    }

    /// What has been read of the inputs since the last call.
    pub fn take_reads(&self) -> InputReads {
        std::mem::take(&mut lock(&self.reads))
    }
}

/// A node's copies of one input. There may be none, and its reads are counted all the same.
pub(crate) struct FileCopies {
    all: Arc<LocalCopies>,
    identity: u64,
    size: u64,
}

impl FileCopies {
    fn holds(&self, block: u64) -> bool {
        self.all.held.get(&self.identity).and_then(|held| held.get(block as usize)) == Some(&true)
    }

    /// The first of these bytes of which this node holds a copy, or else their end.
    pub(crate) fn first_held(&self, bytes: Range<u64>) -> u64 {
        let size = self.all.placement.block_size;
        let first = (bytes.start / size..bytes.end.div_ceil(size)).find(|&block| self.holds(block));
        first.map_or(bytes.end, |block| bytes.start.max(block * size))
    }

    /// Fills `buffer` from the local copies where there are intact ones, and otherwise with `read_shared`.
    pub(crate) fn read(
        &self,
        mut buffer: &mut [u8],
        mut offset: u64,
        read_shared: impl Fn(&mut [u8], u64) -> Result<()>,
    ) -> Result<()> {
        let block_size = self.all.placement.block_size;
        while !buffer.is_empty() {
            let (end, is_held) = (offset + buffer.len() as u64, self.holds(offset / block_size));
            let length = match is_held {
                true => (block_size - offset % block_size).min(end - offset),
                false => self.first_held(offset..end) - offset,
            };
            let (part, rest) = buffer.split_at_mut(length as usize);
            if is_held && self.read_copy(part, offset).is_some() {
                lock(&self.all.reads).local += length;
            } else {
                read_shared(part, offset)?;
                let mut reads = lock(&self.all.reads);
                reads.shared += length;
                reads.missed += if is_held { length } else { 0 };
            }
            (buffer, offset) = (rest, offset + length);
        }
        Ok(())
    }

    /// The bytes must lie in one block.
    fn read_copy(&self, mut buffer: &mut [u8], mut offset: u64) -> Option<()> {
        let LocalCopies { placement, node, open, .. } = &*self.all;
        let block = offset / placement.block_size;
        let path = || placement.copy_path(node, self.identity, block);
        let file = open.get((self.identity, block), || File::open(path())).ok()?;
        let copy =
            OpenCopy { file: &file, identity: self.identity, block: placement.bytes_of(self.size, block) };
        let mut stored = Vec::new();
        while !buffer.is_empty() {
            let frame = copy.frame_with(offset)?;
            let (part, rest) = buffer.split_at_mut(buffer.len().min((frame.end - offset) as usize));
            let (key, within) = ((self.identity, frame.start), (offset - frame.start) as usize);
            let is_short = part.len() <= SHORT_READ;
            let known = if is_short { lock(&self.all.pages).get(&key) } else { None };
            let bytes = match known {
                Some(sums) => copy.read_pages(&frame, within..within + part.len(), &sums, &mut stored)?,
                None => {
                    let whole = copy.read_frame(&frame, &mut stored)?;
                    if is_short {
                        let sums = page_checksums(whole);
                        lock(&self.all.pages).insert(key, sums, 1);
                    }
                    &whole[within..][..part.len()]
                }
            };
            part.copy_from_slice(bytes);
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
        Some(())
    }
}

fn page_checksums(frame: &[u8]) -> PageChecksums {
    let mut pages = frame.chunks(PAGE);
    std::array::from_fn(|_| pages.next().map_or(0, |page| checksum(0, page)))
}

/// The copy of one block. Blocks and frames are given by their bytes in the original file.
pub struct OpenCopy<'a> {
    pub file: &'a File,
    pub identity: u64,
    pub block: Range<u64>,
}

impl OpenCopy<'_> {
    /// Reads all of it.
    pub fn is_intact(&self) -> bool {
        let mut stored = Vec::new();
        self.block.clone().step_by(FRAME).all(|start| {
            self.frame_with(start).is_some_and(|frame| self.read_frame(&frame, &mut stored).is_some())
        })
    }

    fn frame_with(&self, offset: u64) -> Option<Range<u64>> {
        let start = offset - (offset - self.block.start) % FRAME as u64;
        self.block.contains(&offset).then(|| start..self.block.end.min(start + FRAME as u64))
    }

    fn read_stored(&self, frame: &Range<u64>, within: Range<usize>, stored: &mut Vec<u8>) -> Option<()> {
        let start = (frame.start - self.block.start) / FRAME as u64 * (FRAME as u64 + 8);
        stored.resize(within.len(), 0);
        crate::usage::count_read(stored.len());
        self.file.read_exact_at(stored, start + within.start as u64).ok()
    }

    fn read_frame<'b>(&self, frame: &Range<u64>, stored: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        let length = (frame.end - frame.start) as usize;
        self.read_stored(frame, 0..length + 8, stored)?;
        let (bytes, sum) = stored.split_at(length);
        (sum == frame_checksum(self.identity, frame.start, bytes)).then_some(bytes)
    }

    fn read_pages<'b>(
        &self,
        frame: &Range<u64>,
        wanted: Range<usize>,
        sums: &PageChecksums,
        stored: &'b mut Vec<u8>,
    ) -> Option<&'b [u8]> {
        let first = wanted.start / PAGE;
        let end = wanted.end.next_multiple_of(PAGE).min((frame.end - frame.start) as usize);
        self.read_stored(frame, first * PAGE..end, stored)?;
        let is_intact = stored.chunks(PAGE).zip(&sums[first..]).all(|(page, &sum)| checksum(0, page) == sum);
        is_intact.then(|| &stored[wanted.start - first * PAGE..][..wanted.len()])
    }
}

#[cfg(test)]
mod tests {
    use marla_common::text::OsText;

    use super::*;
    use crate::input::ReadAt;
    use crate::placement::PlacedFile;

    #[test]
    fn every_read_gives_the_files_bytes_and_is_counted_even_if_a_checked_frame_is_damaged_later() {
        let folder = tempfile::tempdir().unwrap();
        let (path, block_size) = (folder.path().join("in"), 100_000);
        let bytes: Vec<_> = (0..250_000u64).map(|place| (place * place / 7) as u8).collect();
        std::fs::write(&path, &bytes).unwrap();
        let file = InputFile::find(&path).unwrap();
        let mut placement = Placement::new(OsText::new(folder.path()), block_size);
        let blocks = vec![vec![0], vec![], vec![0]];
        (placement.nodes, placement.files) =
            (vec!["n".into()], vec![PlacedFile { file: file.clone(), replicas: Some(1), blocks }]);
        std::fs::create_dir(folder.path().join("n")).unwrap();
        let copy_path = |block| placement.copy_path("n", identity(&file), block);
        for block in [0, 2] {
            let frames = bytes.chunks(block_size as usize).nth(block as usize).unwrap().chunks(FRAME);
            let stored = frames
                .zip((block * block_size..).step_by(FRAME))
                .flat_map(|(frame, start)| [frame, &frame_checksum(identity(&file), start, frame)].concat());
            std::fs::write(copy_path(block), Vec::from_iter(stored)).unwrap();
        }
        let copies = Arc::new(LocalCopies::new(placement.clone(), "n"));
        let input = file.open(Some(&copies)).unwrap();
        let read_all_by = |length: usize| {
            for (expected, offset) in bytes.chunks(length).zip((0..).step_by(length)) {
                let mut buffer = vec![0; expected.len()];
                input.read_exact_at(&mut buffer, offset).unwrap();
                assert!(buffer == expected, "{length} bytes at {offset}");
            }
            copies.take_reads()
        };
        for length in [1000, 4097, 70_000, 250_000] {
            assert_eq!(read_all_by(length), InputReads { local: 150_000, shared: 100_000, missed: 0 });
        }
        File::options().write(true).open(copy_path(0)).unwrap().write_all_at(b"damage", 5000).unwrap();
        // Five reads meet the second page, which has the bytes from 4,096 to 8,192.
        assert_eq!(read_all_by(1000), InputReads { local: 145_000, shared: 105_000, missed: 5000 });
        assert_eq!(read_all_by(250_000).missed, 100_000);
    }
}
