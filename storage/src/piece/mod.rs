//! Pieces, and the one file for each attempt that holds them.
//!
//! All the cores of an attempt append checksummed blocks to its file. When a unit ends, the index of its blocks is
//! appended too, and the unit's `Piece` says where that index lies.

mod packed;
mod read;
mod write;

use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use marla_common::{AttemptId, checksum};

pub use packed::{pack_results, unpack_results};
pub use read::{PieceBytes, Pieces};
pub use write::{AttemptFile, PieceWriter};

const _: () =
    assert!(cfg!(target_endian = "little"), "indexes and manifests are stored as they lie in memory");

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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use marla_common::unit_result::KeptResult;

    use super::*;
    use marla_common::{Epoch, ErrorKind, StageIndex};

    use crate::input::ReadAt;

    fn store(scratch: &Path, count: u64, bytes: &[u8], step: usize) -> Arc<Pieces> {
        let attempt = AttemptId::new(Epoch(1), count);
        let file = AttemptFile::new(scratch, attempt);
        let mut writer = PieceWriter::new(&file, false);
        bytes.chunks(step).for_each(|part| writer.write(part).unwrap());
        let kept = KeptResult { attempt, result: writer.finish().unwrap().into() };
        Arc::new(Pieces::new(StageIndex(0), scratch, Arc::new(vec![kept])))
    }

    #[test]
    fn a_piece_reads_back_from_any_offset_and_its_checksum_ignores_how_it_was_written() {
        let scratch = tempfile::tempdir().unwrap();
        let bytes: Vec<u8> = (0..700_000u32).map(|n| (n % 251) as u8).collect();
        let (small, large) =
            (store(scratch.path(), 1, &bytes, 999), store(scratch.path(), 2, &bytes, 600_000));
        assert_eq!(small.all()[0].checksum(), large.all()[0].checksum());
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
