//! Assembly on a worker.

use std::ops::Range;
use std::sync::Arc;

use crossbeam::queue::SegQueue;
use marla_common::piece::Piece;
use marla_common::{Error, Result, Unit, checksum};
use marla_job_traits::{Execute, Produced, StageContext, UnitContext};
use marla_storage::fs::{BLOCK, OpenFiles, SharedFile};
use marla_storage::input::ReadAt;
use marla_storage::piece::Pieces;

use super::layout::{Detail, Layout};
use super::moved::Moved;
use super::{PART_SHIFT, digits, path, staged_name, steps};
use crate::staged_files::StagedFiles;

struct Assembler {
    stage: StageContext,
    pieces: Arc<Pieces>,
    layout: Layout,
    moves: bool,
    /// Set if another output than this one holds bytes that were moved, with its files by part.
    earlier: Option<(Moved, OpenFiles<usize, SharedFile>)>,
    outputs: StagedFiles,
    spare_buffers: SegQueue<Vec<u8>>,
}

pub fn executor(stage: StageContext) -> Result<Box<dyn Execute>> {
    let pieces = stage.reads()?;
    let detail: Detail = stage.manifest.stage.detail()?;
    // Where writes need a flush, a piece is the only sure copy until then.
    let (layout, moves) = (Layout::new(pieces.all(), &detail), detail.moves && !stage.flushes);
    let (outputs, spare_buffers) = (StagedFiles::new(&stage), SegQueue::new());
    let earlier = Moved::read(&stage.manifest.staging)?
        .filter(|moved| moved.inputs_hash != stage.manifest.stage.inputs_hash);
    let earlier = earlier.map(|moved| (moved, OpenFiles::default()));
    Ok(Box::new(Assembler { stage, pieces, layout, moves, earlier, outputs, spare_buffers }))
}

impl Assembler {
    /// The file of an earlier output that the piece was moved to, and its origin there.
    fn earlier_copy(&self, piece: Unit, part: Option<usize>) -> Option<(Arc<SharedFile>, u64)> {
        let (moved, files) = self.earlier.as_ref()?;
        let root = self.stage.manifest.staging.join(staged_name(moved.inputs_hash));
        let open = || SharedFile::open(&path(&root, part, digits(self.layout.order.len())));
        files.get(part.unwrap_or(0), open).ok().zip(moved.origin(piece))
    }

    /// Small pieces share their pages with others, and are left.
    fn release(&self, part: Option<usize>, written: Range<u64>) {
        for (piece, copied) in self.layout.sources(part, written) {
            if copied.end - copied.start >= BLOCK
                && let Ok(source) = self.pieces.partition(piece, 0)
            {
                source.release(copied);
            }
        }
    }
}

impl Execute for Assembler {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let (part, bytes) = self.layout.target(unit.unit);
        let root = self.stage.manifest.staging.join(staged_name(self.stage.manifest.stage.inputs_hash));
        let output =
            self.outputs.open(part.unwrap_or(0), || path(&root, part, digits(self.layout.order.len())))?;
        let (mut buffer, mut sum) = (self.spare_buffers.pop().unwrap_or_default(), 0);
        let mut open = None;
        for step in steps(bytes.clone()) {
            buffer.resize((step.end - step.start) as usize, 0);
            let prefix = self.layout.prefix.get(step.start as usize..).unwrap_or_default();
            let length = prefix.len().min(buffer.len());
            let (first, mut rest) = buffer.split_at_mut(length);
            first.copy_from_slice(&prefix[..length]);
            Error::collect_damage(self.layout.sources(part, step.clone()).into_iter().map(
                |(piece, range)| {
                    let start = (step.end - rest.len() as u64).wrapping_sub(range.start);
                    let target = rest.split_off_mut(..(range.end - range.start) as usize).unwrap_or_default();
                    let bytes_of = |piece| {
                        let (copy, start) = self.earlier_copy(piece, part).unwrap_or((output.clone(), start));
                        self.pieces.partition(piece, 0).map(|it| it.being_copied_to(copy, start))
                    };
                    let source = match &mut open {
                        Some((known, source)) if *known == piece => source,
                        other => &mut other.insert((piece, bytes_of(piece)?)).1,
                    };
                    source.read_exact_at(target, range.start)
                },
            ))?;
            sum = checksum(sum, &buffer);
            unit.control.await_lease()?;
            output.write_at(&buffer, step.start)?;
        }
        if self.moves {
            self.release(part, bytes.clone());
        }
        self.spare_buffers.push(buffer);
        self.outputs.written(part.unwrap_or(0), output, bytes.end - bytes.start);
        let (index_offset, size) =
            ((part.unwrap_or(0) as u64) << PART_SHIFT | (bytes.start / BLOCK), bytes.end - bytes.start);
        Ok(Produced::new(Piece { index_offset, size, ..Piece::in_place(sum) }, size))
    }

    fn needs_flushing(&self) -> bool {
        self.outputs.need_flushing()
    }

    fn flush(&self) -> Result<()> {
        self.outputs.flush()
    }
}
