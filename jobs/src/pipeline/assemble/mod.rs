//! The last stage: workers join the winning pieces into the staged output, each in aligned blocks of its own.

mod execute;
mod joined;
mod layout;
mod moved;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use marla_common::piece::{Piece, digest};
use marla_common::stage::{ASSEMBLE, Stage};
use marla_common::{IoContext, Result, Unit, checksum};
use marla_job_traits::{PlanContext, Step};
use marla_storage::fs::{self, BLOCK, SharedFile};
use marla_storage::piece::Pieces;
use marla_storage::spec::Output;

pub use execute::executor;
pub use joined::Joined;
use layout::{Detail, Layout};
use moved::Moved;

use super::{Trim, may_drop_pieces};

/// Copied at once: small enough to stay in cache between the read and the write.
const STEP: u64 = 8 * BLOCK;
/// An assembled piece's offset is its part, then its first block.
const PART_SHIFT: u32 = 36;

/// Named after its content, so a straggler of an earlier assembly writes elsewhere, or writes the same bytes.
fn staged_name(inputs_hash: u64) -> String {
    format!("output-{inputs_hash:016x}")
}

/// Hadoop's five, or as many as make the names of this many parts sort in their order.
fn digits(parts: usize) -> usize {
    parts.saturating_sub(1).to_string().len().max(5)
}

fn path(root: &Path, part: Option<usize>, digits: usize) -> PathBuf {
    part.map_or_else(|| root.to_owned(), |part| root.join(format!("part-{part:0digits$}")))
}

/// How a stage's pieces make the output, if not whole and in the order of their units.
#[derive(Default)]
pub struct Arrangement {
    pub partitions: Option<Vec<u32>>,
    pub trim: Option<Trim>,
    pub omits_empty_parts: bool,
}

fn untrimmed_hash(pieces: &Pieces, partitions: Option<&[u32]>) -> u64 {
    checksum(digest(pieces.all()), bytemuck::cast_slice(partitions.unwrap_or_default()))
}

pub fn has_begun_untrimmed(context: &PlanContext, pieces: &Pieces, partitions: Option<&[u32]>) -> bool {
    context.staging.join(staged_name(untrimmed_hash(pieces, partitions))).exists()
}

/// Moving halves the page cache that a large output needs, and spares the disk its pieces. Only a job's first assembly
/// moves them, so that there is one place to look for them.
fn may_move(context: &PlanContext) -> bool {
    let is_first = std::fs::read_dir(&context.staging).is_ok_and(|mut entries| entries.next().is_none());
    is_first && may_drop_pieces(context) && fs::punches_holes_cheaply(&context.scratch)
}

/// The stage that assembles `pieces`; or the commit, once `assembled` holds that stage.
pub fn next(
    context: &PlanContext,
    output: &Output,
    pieces: &Pieces,
    Arrangement { partitions, trim, omits_empty_parts }: Arrangement,
    assembled: &[Arc<Pieces>],
) -> Result<Step> {
    // The master may read reducers' pieces again, and their job has its shuffle's memory to give back.
    let moves = partitions.is_none() && may_move(context);
    let (mut inputs_hash, digits) =
        (untrimmed_hash(pieces, partitions.as_deref()), digits(pieces.all().len()));
    if trim.is_some() || output.is_folder && digits > 5 {
        inputs_hash = checksum(inputs_hash, &fs::to_json(&trim));
    }
    let detail = Detail { is_folder: output.is_folder, partitions, moves, trim };
    let name = staged_name(inputs_hash);
    if !assembled.is_empty() {
        return Ok(Step::Commit(name));
    }
    let mut kept = vec![context.staging.join(&name)];
    if let Some(moved) = Moved::read(&context.staging)? {
        kept.extend([
            context.staging.join(staged_name(moved.inputs_hash)),
            moved::note_path(&context.staging),
        ]);
    }
    let outdated = std::fs::read_dir(&context.staging)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| !kept.contains(&entry.path()));
    outdated.for_each(|entry| fs::discard(&entry.path()));
    let (root, layout) = (context.staging.join(name), Layout::new(pieces.all(), &detail));
    if moves {
        Moved::note(&context.staging, inputs_hash, &layout)?;
    }
    let total = layout.size();
    if output.is_folder {
        std::fs::create_dir_all(&root).doing("create", &root)?;
        for part in (0..layout.order.len()).filter(|&part| !omits_empty_parts || layout.part_size(part) > 0) {
            SharedFile::create(&path(&root, Some(part), digits))?.reserve(layout.part_size(part))?;
        }
        SharedFile::create(&root.join("_SUCCESS"))?;
    } else {
        SharedFile::create(&root)?.reserve(total)?;
    }
    Ok(Step::Run(
        Stage { inputs_hash, reads: Some(pieces.stage()), ..Stage::new(ASSEMBLE, layout.units(), total) }
            .with_detail(&detail),
    ))
}

/// For any stage of a job that ends with this one. A piece's blocks are checked by whoever reads them.
pub fn is_sound(
    context: &PlanContext,
    output: &Output,
    stage: &Stage,
    unit: Unit,
    journalled: &Pieces,
) -> bool {
    if stage.name != ASSEMBLE {
        return journalled.index(unit).is_ok();
    }
    is_in(&context.staging.join(staged_name(stage.inputs_hash)), output, journalled.all()[unit as usize])
}

/// Whether the output at `root` has the bytes of an assembled unit, whose piece says where it wrote.
pub fn is_in(root: &Path, output: &Output, piece: Piece) -> bool {
    let Piece { index_offset: start, blocks: 0, size, checksum: expected, .. } = piece else { return false };
    let part = output.is_folder.then_some((start >> PART_SHIFT) as usize);
    let name = (5..=8).map(|digits| path(root, part, digits)).find(|name| name.exists());
    let Some(Ok(file)) = name.as_deref().map(SharedFile::open) else { return false };
    let start = (start & ((1 << PART_SHIFT) - 1)) * BLOCK;
    let mut buffer = Vec::new();
    let sum = steps(start..start + size).try_fold(0, |sum, step| {
        buffer.resize((step.end - step.start) as usize, 0);
        file.read_exact_at(&mut buffer, step.start).map(|()| checksum(sum, &buffer))
    });
    sum.is_ok_and(|sum| sum == expected)
}

fn steps(bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    bytes.clone().step_by(STEP as usize).map(move |start| start..bytes.end.min(start + STEP))
}

pub fn describe(output: &Output, unit: Unit) -> String {
    format!("block {unit} of {}", output.path)
}
