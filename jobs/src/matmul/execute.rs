//! matmul on a worker: computing units, and verifying them.

use std::sync::Arc;

use crossbeam::queue::SegQueue;
use marla_common::options::Policy;
use marla_common::unit_result::UnitResult;
use marla_common::{Error, ErrorKind, IoContext, Result, Unit};
use marla_job_traits::{Execute, JobKind, Produced, StageContext, Supports, UnitContext};
use marla_kernels::{Complex, Kernel};
use marla_storage::fs::{OpenFiles, SharedFile};
use marla_storage::piece::Pieces;
use marla_storage::spec::JobOptions;
use serde::{Deserialize, Serialize};

use super::compute::Workbench;
use super::layout::{Product, Products, Tile, length};
use super::number::Number;
use super::reader::Reader;
use super::source::Source;
use super::staged::{self, Checksum};
use super::{STAGED, freivalds};
use crate::staged_files::StagedFiles;

struct Executor {
    context: StageContext,
    products: Products,
    kernel: Kernel,
    sources: OpenFiles<usize, Source>,
    outputs: StagedFiles,
    spare_buffers: SegQueue<Buffers>,
}

#[derive(Default)]
struct Buffers {
    readers: [Reader; 2],
    /// Words, so that it is aligned for every type.
    tile: Vec<u64>,
}

pub struct Matmul;

#[derive(Serialize, Deserialize)]
pub enum MatmulStage {
    Multiply(Products),
    Verify(Products),
}

impl JobKind for Matmul {
    type Options = JobOptions;
    type Stage = MatmulStage;

    fn name(&self) -> &'static str {
        "matmul"
    }

    fn supports(&self) -> Supports {
        Supports { verify: true, ..Supports::default() }
    }

    fn executor(&self, _: JobOptions, stage: MatmulStage, context: StageContext) -> Result<Box<dyn Execute>> {
        let (MatmulStage::Multiply(products) | MatmulStage::Verify(products), kernel) =
            (stage, super::kernel()?);
        let (outputs, (sources, spare_buffers)) = (StagedFiles::new(&context), Default::default());
        Ok(Box::new(Executor { context, products, kernel, sources, outputs, spare_buffers }))
    }
}

fn numbers_for<'a, T: Number>(words: &'a mut Vec<u64>, tile: &Tile) -> &'a mut [T] {
    let count = length(&tile.rows) * length(&tile.columns);
    words.resize(((count * size_of::<T>()).div_ceil(16) * 2).max(words.len()), 0);
    &mut bytemuck::cast_slice_mut(words)[..count]
}

/// The `corrupt` fault: a high bit of an exponent flips here and there, before any checksum is taken.
fn corrupt<T: Number>(bytes: &mut [u8]) {
    bytes.chunks_exact_mut(size_of::<T>()).step_by(7).for_each(|number| number[size_of::<T>() - 1] ^= 0x40);
}

impl Execute for Executor {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let (product, place, own) = self.products.locate(unit.unit);
        let (a, b) = (self.source(product.a.input)?, self.source(product.b.input)?);
        let mut buffers = self.spare_buffers.pop().unwrap_or_default();
        let Buffers { readers, tile } = &mut buffers;
        let mut bench = Workbench { product, sources: [&a, &b], readers, kernel: self.kernel, unit };
        let result = match (product.dtype.is_complex, product.dtype.is_double) {
            (false, false) => self.run_as::<f32>(&mut bench, place, own, tile),
            (false, true) => self.run_as::<f64>(&mut bench, place, own, tile),
            (true, false) => self.run_as::<Complex<f32>>(&mut bench, place, own, tile),
            (true, true) => self.run_as::<Complex<f64>>(&mut bench, place, own, tile),
        };
        self.spare_buffers.push(buffers);
        Ok(Produced::new(result?, length(&product.bytes(own)) as u64))
    }

    fn needs_flushing(&self) -> bool {
        self.outputs.need_flushing()
    }

    fn flush(&self) -> Result<()> {
        self.outputs.flush()
    }
}

impl Executor {
    fn source(&self, input: usize) -> Result<Arc<Source>> {
        let StageContext { manifest, copies, slots, .. } = &self.context;
        // Windows are shared by cores that follow one cursor; apart, each would need its own.
        let may_map = *slots == 1 || manifest.options.rules.policy == Policy::Adaptive && *slots <= 16;
        self.sources
            .get(input, || Ok(Source::new(manifest.job.inputs[input].open(copies.as_ref())?, may_map)))
    }

    fn staged_path(&self, product: &Product) -> std::path::PathBuf {
        staged::path(&self.context.manifest.staging.join(STAGED), product)
    }

    fn run_as<T: Number>(
        &self,
        bench: &mut Workbench<'_>,
        place: usize,
        own: Unit,
        words: &mut Vec<u64>,
    ) -> Result<UnitResult> {
        match self.context.reads.first() {
            Some(pieces) => {
                self.verify::<T>(bench, pieces, own, words).map(|checksum| UnitResult::Checked { checksum })
            }
            None => self.multiply::<T>(bench, place, own, words).map(UnitResult::in_place),
        }
    }

    fn multiply<T: Number>(
        &self,
        bench: &mut Workbench<'_>,
        place: usize,
        own: Unit,
        words: &mut Vec<u64>,
    ) -> Result<u64> {
        let (product, unit) = (bench.product, bench.unit);
        let output = self.outputs.open(place, || self.staged_path(product))?;
        let mut checksum = Checksum::default();
        // Only final bytes are ever written, and only while no other node can have been given this unit.
        let mut write = |offset, bytes: &[u8]| {
            checksum.add(offset, bytes);
            unit.control.await_lease()?;
            output.write_at(bytes, offset)
        };
        if own == 0 {
            write(0, &product.header())?;
        }
        for tile in product.tiles(own) {
            let c = numbers_for::<T>(words, &tile);
            bench.compute(&tile, c)?;
            bench.sources.iter().try_for_each(|source| source.input.ensure_unchanged())?;
            let bytes = bytemuck::cast_slice_mut(c);
            for (offset, within) in product.segments(own, &tile) {
                if unit.corrupts {
                    corrupt::<T>(&mut bytes[within.clone()]);
                }
                write(offset, &bytes[within])?;
            }
        }
        self.outputs.written(place, output, length(&product.bytes(own)) as u64);
        Ok(checksum.0)
    }

    fn verify<T: Number>(
        &self,
        bench: &mut Workbench<'_>,
        pieces: &Pieces,
        own: Unit,
        words: &mut Vec<u64>,
    ) -> Result<u64> {
        let (product, unit) = (bench.product, bench.unit.unit);
        // Opened anew each time: only then does an NFS client show what others have written since.
        let path = self.staged_path(product);
        let output = SharedFile::open(&path).doing("read", &path)?;
        let (mut checksum, mut is_right) = (Checksum::default(), true);
        if own == 0 {
            let mut header = product.header();
            checksum.read(&output, 0, &mut header)?;
            is_right = header == product.header();
        }
        for tile in product.tiles(own) {
            let c = numbers_for::<T>(words, &tile);
            checksum.read_tile(&output, product, own, &tile, bytemuck::cast_slice_mut(c))?;
            is_right = is_right && freivalds::is_right(bench, own, &tile, c)?;
        }
        bench.sources.iter().try_for_each(|source| source.input.ensure_unchanged())?;
        match (checksum.0 == pieces.all()[unit as usize].checksum(), is_right) {
            (true, true) => Ok(checksum.0),
            (true, false) => Err(Error::new(ErrorKind::Wrong, "it failed Freivalds' check")),
            (false, _) => Err(Error::damaged(pieces.stage(), vec![unit])),
        }
    }
}
