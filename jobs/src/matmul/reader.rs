//! Reads a part of some matrices as plain row-major numbers, whatever their order and type on disk.
//!
//! This is the one place that maps files. A mapped file that shrinks or goes away kills the process
//! with SIGBUS, so only local files are mapped, a bounded window at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use marla_common::input::{Input, ReadAt};
use marla_common::{Result, fs, lock, timing};
use memmap2::{Mmap, MmapOptions};

use super::layout::length;
use super::number::{Dtype, Number};
use super::operand::Operand;

/// Windows start at multiples of this, and reach `OVERLAP` into the next.
const WINDOW: u64 = 4 << 20;
const OVERLAP: u64 = 256 << 10;
/// Reading through a gap of this many bytes is cheaper than another system call.
const GAP: u64 = 4096;
/// The most that one read for scattered elements takes in, and the most that is read ahead of need.
const SPAN: u64 = 2 << 20;

type Window = (u64, Arc<Mmap>);

pub struct Source {
    pub input: Input,
    /// The latest windows by their number, if the file is mapped at all.
    windows: Option<Mutex<Vec<Window>>>,
}

impl Source {
    /// Mapping pays when all cores read near one another, so that a window is mapped once.
    pub fn new(input: Input, may_map: bool) -> Self {
        let maps = may_map && !input.is_placed() && !fs::is_networked(input.file().path());
        Self { input, windows: maps.then(Mutex::default) }
    }

    fn window(&self, bytes: &Range<u64>) -> Option<(Arc<Mmap>, usize)> {
        let number = bytes.start / WINDOW;
        let start = number * WINDOW;
        let end = (start + WINDOW + OVERLAP).min(self.input.size());
        let mut windows = lock(self.windows.as_ref().filter(|_| bytes.end <= end)?);
        if let Some((_, window)) = windows.iter().find(|(other, _)| *other == number) {
            return Some((window.clone(), (bytes.start - start) as usize));
        }
        // SAFETY: the bytes are only read as plain numbers, so a writer elsewhere can cause nothing worse
        // than a wrong result, and that is discarded because the file's stamp is checked before any write.
        let window = unsafe {
            MmapOptions::new().offset(start).len((end - start) as usize).map(&*self.input.file().handle())
        };
        let window = Arc::new(window.ok()?);
        let oldest = (windows.len() >= 2).then(|| windows.remove(0));
        windows.push((number, window.clone()));
        drop((windows, oldest));
        Some((window, (bytes.start - start) as usize))
    }
}

/// Takes the page faults of mapped bytes now, so that they are timed as reading. Each fault maps 64 KiB.
fn paged_in(bytes: &[u8]) -> &[u8] {
    let touched = bytes.iter().step_by(64 << 10).chain(bytes.last());
    timing::reading(bytes.len(), || std::hint::black_box(touched.fold(0, |sum, byte| sum ^ byte)));
    bytes
}

/// The same rectangle of `count` matrices in a row, the first of which starts at element `start`.
pub struct Patch {
    pub start: u64,
    pub count: u64,
    /// How many matrices of the same run follow the first, itself included.
    pub run_left: u64,
    pub rows: Range<u64>,
    pub columns: Range<u64>,
}

/// What a reader's numbers are: the input, the first element, and the size and stride of each axis.
type Held = (usize, u64, [(u64, u64); 3]);

/// One core's buffer for one side of the product. It is kept from unit to unit.
#[derive(Default)]
pub struct Reader {
    /// Words, so that it is aligned for every type.
    numbers: Vec<u64>,
    held: Option<(Held, Dtype)>,
    raw: Vec<u8>,
    window: Option<Arc<Mmap>>,
}

impl Reader {
    /// A side that is broadcast along the run gives one matrix, whatever the count.
    pub fn read<T: Number>(&mut self, source: &Source, operand: &Operand, patch: &Patch) -> Result<&[T]> {
        let count = if operand.step() == 0 { 1 } else { patch.count };
        let (rows, columns) = (length(&patch.rows) as u64, length(&patch.columns) as u64);
        let first =
            patch.start + patch.rows.start * operand.row_stride + patch.columns.start * operand.column_stride;
        let mut axes =
            [(count, operand.step()), (rows, operand.row_stride), (columns, operand.column_stride)];
        let (each, size) = (rows * columns, size_of::<T>() as u64);
        let wanted = (count * each) as usize;
        if wanted == 0 {
            return Ok(&[]);
        }
        let dense = [each, columns, 1];
        let is_plain = operand.dtype == T::DTYPE
            && axes.iter().zip(dense).all(|(&(n, stride), dense)| n == 1 || stride == dense);
        let bytes = operand.data_offset + first * size..operand.data_offset + (first + wanted as u64) * size;
        if let Some((window, at)) =
            (is_plain && bytes.start % size == 0).then(|| source.window(&bytes)).flatten()
        {
            return Ok(bytemuck::cast_slice(paged_in(&self.window.insert(window)[at..at + length(&bytes)])));
        }
        let skip = match self.matrices_before::<T>((operand.input, first, axes)) {
            Some(skip) => skip,
            None => {
                // In Fortran order the matrices of a stack are interleaved, and many cost no more reads than few.
                if operand.step() != 0 && operand.step() < operand.column_stride {
                    axes[0].0 = (SPAN / (each * size)).min(patch.run_left).max(count);
                }
                self.held = None;
                self.fill::<T>(source, operand, first, axes, is_plain && axes[0].0 == count)?;
                self.held = Some(((operand.input, first, axes), T::DTYPE));
                0
            }
        };
        Ok(&bytemuck::cast_slice(&self.numbers)[(skip * each) as usize..][..wanted])
    }

    /// If the buffer already holds what is wanted, how many matrices lie before it.
    fn matrices_before<T: Number>(&self, (input, first, axes): Held) -> Option<u64> {
        let ((held_input, held_first, held_axes), kind) = self.held?;
        let is_alike = (held_input, &held_axes[1..], held_axes[0].1) == (input, &axes[1..], axes[0].1);
        let (distance, step) = (first.checked_sub(held_first)?, axes[0].1.max(1));
        let is_inside = distance % step == 0 && distance / step + axes[0].0 <= held_axes[0].0;
        (is_alike && is_inside && kind == T::DTYPE).then_some(distance / step)
    }

    fn fill<T: Number>(
        &mut self,
        source: &Source,
        operand: &Operand,
        first: u64,
        axes: [(u64, u64); 3],
        is_plain: bool,
    ) -> Result<()> {
        let count = axes.iter().map(|(size, _)| size).product::<u64>() as usize;
        let words = (count * size_of::<T>()).div_ceil(16) * 2;
        self.numbers.resize(words.max(self.numbers.len()), 0);
        let numbers = &mut bytemuck::cast_slice_mut::<_, T>(&mut self.numbers)[..count];
        if is_plain {
            let offset = operand.data_offset + first * size_of::<T>() as u64;
            return source.input.read_exact_at(bytemuck::cast_slice_mut(numbers), offset);
        }
        let targets = [axes[1].0 * axes[2].0, axes[2].0, 1];
        let mut axes: [Axis; 3] =
            std::array::from_fn(|i| Axis { size: axes[i].0, stride: axes[i].1, target: targets[i] });
        axes.sort_by_key(|axis| if axis.size == 1 { 0 } else { axis.stride });
        Gather { source, operand, raw: &mut self.raw, numbers }.run(first, 0, axes)
    }
}

#[derive(Clone, Copy)]
struct Axis {
    size: u64,
    /// In the file, and in the buffer.
    stride: u64,
    target: u64,
}

struct Gather<'a, T> {
    source: &'a Source,
    operand: &'a Operand,
    raw: &'a mut Vec<u8>,
    numbers: &'a mut [T],
}

impl<T: Number> Gather<'_, T> {
    /// Halves the box along its widest axis until one read covers it without much waste. The narrowest axis is first.
    fn run(&mut self, first: u64, target: u64, mut axes: [Axis; 3]) -> Result<()> {
        let (dtype, size) = (self.operand.dtype, self.operand.dtype.size() as u64);
        let span = (axes.iter().map(|axis| (axis.size - 1) * axis.stride).sum::<u64>() + 1) * size;
        if let Some(widest) = axes.iter().rposition(|axis| axis.size > 1) {
            let inner: u64 = axes[..widest].iter().map(|axis| (axis.size - 1) * axis.stride).sum();
            if span > SPAN || axes[widest].stride.saturating_sub(inner) * size > GAP {
                let Axis { size: whole, stride, target: step } = axes[widest];
                axes[widest].size = whole / 2;
                self.run(first, target, axes)?;
                axes[widest].size = whole - whole / 2;
                return self.run(first + whole / 2 * stride, target + whole / 2 * step, axes);
            }
        }
        self.raw.resize(span as usize, 0);
        self.source.input.read_exact_at(self.raw, self.operand.data_offset + first * size)?;
        axes.sort_by_key(|axis| axis.size == 1);
        let [inner, middle, outer] = axes;
        for (i, j) in (0..outer.size).flat_map(|i| (0..middle.size).map(move |j| (i, j))) {
            let from = &self.raw[((i * outer.stride + j * middle.stride) * size) as usize..];
            let to = &mut self.numbers[(target + i * outer.target + j * middle.target) as usize..];
            if dtype == T::DTYPE && (inner.stride, inner.target) == (1, 1) {
                let to: &mut [u8] = bytemuck::cast_slice_mut(&mut to[..inner.size as usize]);
                to.copy_from_slice(&from[..to.len()]);
                continue;
            }
            for place in 0..inner.size {
                to[(place * inner.target) as usize] =
                    T::narrow(dtype.decode(&from[(place * inner.stride * size) as usize..]));
            }
        }
        Ok(())
    }
}
