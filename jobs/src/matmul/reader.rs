//! Reads a part of some matrices as plain row-major numbers, whatever their order and type on disk.

use std::ops::Range;
use std::sync::Arc;

use marla_common::Result;
use marla_storage::input::ReadAt;
use memmap2::Mmap;

use super::gather::{Axis, Gather, SPAN};
use super::layout::length;
use super::number::{Dtype, Number};
use super::operand::Operand;
use super::source::{Source, paged_in};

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
