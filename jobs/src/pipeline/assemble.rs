//! The last stage: workers join the winning pieces into the staged output, each in aligned blocks of its own.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossbeam::queue::SegQueue;
use marla_common::defaults::least_unit_bytes;
use marla_common::fs::{self, BLOCK, SharedFile};
use marla_common::input::ReadAt;
use marla_common::job::{Execute, PlanContext, Produced, Stage, StageContext, Step, UnitContext};
use marla_common::piece::{Piece, Pieces, digest};
use marla_common::spec::Output;
use marla_common::{Error, IoContext, Result, Unit, checksum};
use marla_splitter::Slice;
use serde::{Deserialize, Serialize};

use crate::staged_files::StagedFiles;

pub const ASSEMBLE: &str = "assemble";
const LARGEST_UNIT: u64 = 64 * BLOCK;
/// Copied at once: small enough to stay in cache between the read and the write.
const STEP: u64 = 8 * BLOCK;

#[derive(Serialize, Deserialize)]
struct Detail {
    is_folder: bool,
    /// The partition of each piece, where pieces are not already in output order.
    partitions: Option<Vec<u32>>,
}

struct Layout {
    is_folder: bool,
    /// The pieces in output order.
    order: Vec<Unit>,
    /// Where each of them ends in the one file; or in a folder, how many units the parts so far have.
    ends: Vec<u64>,
    unit_bytes: u64,
}

impl Layout {
    fn new(pieces: &[Piece], detail: &Detail) -> Self {
        let mut order: Vec<Unit> = (0..pieces.len() as Unit).collect();
        if let Some(partitions) = &detail.partitions {
            order.sort_by_key(|&unit| partitions[unit as usize]);
        }
        let total: u64 = pieces.iter().map(|piece| piece.size).sum();
        let unit_bytes =
            (total / 64).next_power_of_two().clamp(BLOCK, LARGEST_UNIT).max(least_unit_bytes(total));
        let mut end = 0;
        let ends = order.iter().map(|&unit| {
            let size = pieces[unit as usize].size;
            end += if detail.is_folder { size.div_ceil(unit_bytes) } else { size };
            end
        });
        Self { is_folder: detail.is_folder, ends: ends.collect(), order, unit_bytes }
    }

    fn start(&self, place: usize) -> u64 {
        place.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    fn units(&self) -> u64 {
        let end = self.start(self.ends.len());
        if self.is_folder { end } else { end.div_ceil(self.unit_bytes) }
    }

    /// The part that the unit writes to, if the output has parts, and its bytes there.
    fn target(&self, unit: Unit, pieces: &[Piece]) -> (Option<usize>, Range<u64>) {
        let part = self.is_folder.then(|| self.ends.partition_point(|&end| end <= unit));
        let (first, size) = part.map_or((0, self.start(self.ends.len())), |part| {
            (self.start(part), pieces[self.order[part] as usize].size)
        });
        (part, (unit - first) * self.unit_bytes..size.min((unit - first + 1) * self.unit_bytes))
    }

    /// The pieces that make up these bytes, and which of their own bytes they give.
    fn sources(&self, part: Option<usize>, bytes: Range<u64>) -> Vec<(Unit, Range<u64>)> {
        if let Some(part) = part {
            return vec![(self.order[part], bytes)];
        }
        let places = (self.ends.partition_point(|&end| end <= bytes.start)..self.ends.len())
            .take_while(|&place| self.start(place) < bytes.end);
        let within = |place: usize| {
            bytes.start.saturating_sub(self.start(place))..bytes.end.min(self.ends[place]) - self.start(place)
        };
        places
            .map(|place| (self.order[place], within(place)))
            .filter(|(_, range)| !range.is_empty())
            .collect()
    }
}

/// The reducers' pieces as the one stream that assembly would make of them. It reads nothing until asked.
pub struct Joined {
    pieces: Arc<Pieces>,
    following: std::vec::IntoIter<Unit>,
    current: Option<BufReader<Slice>>,
}

impl Joined {
    pub fn new(pieces: &Arc<Pieces>, partitions: &[u32]) -> Self {
        let layout =
            Layout::new(pieces.all(), &Detail { is_folder: false, partitions: Some(partitions.to_vec()) });
        Self { pieces: pieces.clone(), following: layout.order.into_iter(), current: None }
    }
}

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.as_mut().map_or(Ok(0), |piece| piece.read(buffer))?;
            let is_over = length == 0 && !buffer.is_empty();
            let Some(unit) = is_over.then(|| self.following.next()).flatten() else { return Ok(length) };
            let piece = Slice::whole(Arc::new(self.pieces.partition(unit, 0)?));
            self.current = Some(BufReader::with_capacity(STEP as usize, piece));
        }
    }
}

/// Named after its content, so a straggler of an earlier assembly writes elsewhere, or writes the same bytes.
fn staged_name(basis: u64) -> String {
    format!("output-{basis:016x}")
}

fn path(root: &Path, part: Option<usize>) -> PathBuf {
    part.map_or_else(|| root.to_owned(), |part| root.join(format!("part-{part:05}")))
}

/// The stage that assembles `pieces`; or the commit, once `assembled` holds that stage.
pub fn next(
    context: &PlanContext,
    output: &Output,
    pieces: &Pieces,
    partitions: Option<Vec<u32>>,
    assembled: &[Arc<Pieces>],
) -> Result<Step> {
    let detail = Detail { is_folder: output.is_folder, partitions };
    let basis = checksum(
        digest(pieces.all()),
        bytemuck::cast_slice(detail.partitions.as_deref().unwrap_or_default()),
    );
    let name = staged_name(basis);
    if !assembled.is_empty() {
        return Ok(Step::Commit(name));
    }
    let outdated = std::fs::read_dir(&context.staging)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name() != *name);
    outdated.for_each(|entry| fs::discard(&entry.path()));
    let (root, layout) = (context.staging.join(name), Layout::new(pieces.all(), &detail));
    let total = pieces.size();
    if output.is_folder {
        std::fs::create_dir_all(&root).doing("create", &root)?;
        for (part, &unit) in layout.order.iter().enumerate() {
            SharedFile::create(&path(&root, Some(part)))?.reserve(pieces.all()[unit as usize].size)?;
        }
        SharedFile::create(&root.join("_SUCCESS"))?;
    } else {
        SharedFile::create(&root)?.reserve(total)?;
    }
    Ok(Step::Run(
        Stage { basis, ..Stage::new(ASSEMBLE, layout.units(), total).reading(pieces) }.with_detail(&detail),
    ))
}

/// For any stage of a job that ends with this one. A piece's blocks are checked by whoever reads them.
pub fn is_sound(context: &PlanContext, stage: &Stage, unit: Unit, journalled: &Pieces) -> bool {
    if stage.name != ASSEMBLE {
        return journalled.index(unit).is_ok();
    }
    // An assembled unit's piece says where it wrote.
    let Piece { index_offset: start, blocks: 0, size, checksum: expected, .. } =
        journalled.all()[unit as usize]
    else {
        return false;
    };
    let part = (stage.detail["is_folder"] == true).then_some((start >> PART_SHIFT) as usize);
    let Ok(file) = SharedFile::open(&path(&context.staging.join(staged_name(stage.basis)), part)) else {
        return false;
    };
    let start = (start & ((1 << PART_SHIFT) - 1)) * BLOCK;
    let mut buffer = Vec::new();
    let sum = steps(start..start + size).try_fold(0, |sum, step| {
        buffer.resize((step.end - step.start) as usize, 0);
        file.read_exact_at(&mut buffer, step.start).map(|()| checksum(sum, &buffer))
    });
    sum.is_ok_and(|sum| sum == expected)
}

/// An assembled piece's offset is its part, then its first block.
const PART_SHIFT: u32 = 36;

fn steps(bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    bytes.clone().step_by(STEP as usize).map(move |start| start..bytes.end.min(start + STEP))
}

pub fn describe(output: &Output, unit: Unit) -> String {
    format!("block {unit} of {}", output.path)
}

struct Assembler {
    stage: StageContext,
    pieces: Arc<Pieces>,
    layout: Layout,
    outputs: StagedFiles,
    spare_buffers: SegQueue<Vec<u8>>,
}

pub fn executor(stage: StageContext) -> Result<Box<dyn Execute>> {
    let pieces = stage.reads()?;
    let layout = Layout::new(pieces.all(), &stage.manifest.stage.detail()?);
    let (outputs, spare_buffers) = (StagedFiles::new(stage.flushes), SegQueue::new());
    Ok(Box::new(Assembler { stage, pieces, layout, outputs, spare_buffers }))
}

impl Execute for Assembler {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let (part, bytes) = self.layout.target(unit.unit, self.pieces.all());
        let root = self.stage.manifest.staging.join(staged_name(self.stage.manifest.stage.basis));
        let output = self.outputs.open(part.unwrap_or(0), || path(&root, part))?;
        let (mut buffer, mut sum) = (self.spare_buffers.pop().unwrap_or_default(), 0);
        let mut open = None;
        for step in steps(bytes.clone()) {
            buffer.resize((step.end - step.start) as usize, 0);
            let mut rest = &mut buffer[..];
            Error::collect_damage(self.layout.sources(part, step.clone()).into_iter().map(
                |(piece, range)| {
                    let target = rest.split_off_mut(..(range.end - range.start) as usize).unwrap_or_default();
                    let source = match &mut open {
                        Some((known, source)) if *known == piece => source,
                        other => &mut other.insert((piece, self.pieces.partition(piece, 0)?)).1,
                    };
                    source.read_exact_at(target, range.start)
                },
            ))?;
            sum = checksum(sum, &buffer);
            unit.control.await_lease()?;
            output.write_at(&buffer, step.start)?;
        }
        self.spare_buffers.push(buffer);
        self.outputs.written(part.unwrap_or(0), output);
        let (index_offset, size) =
            ((part.unwrap_or(0) as u64) << PART_SHIFT | (bytes.start / BLOCK), bytes.end - bytes.start);
        Ok(Produced::new(Piece { index_offset, size, ..Piece::in_place(sum) }, size))
    }

    fn flush(&self) -> Result<()> {
        self.outputs.flush()
    }
}
