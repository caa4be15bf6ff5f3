//! Computes one tile, from as little of the inputs at a time as keeps them in cache.

use std::ops::Range;

use marla_common::Result;
use marla_job_traits::UnitContext;
use marla_kernels::{Kernel, Multiplier, Order, Shape, Strided, StridedMut};

use super::layout::{Product, Tile, length};
use super::number::Number;
use super::reader::{Patch, Reader};
use super::source::Source;

/// How much of each side is read at once for small matrices, and for a panel of a large one.
const BATCH_BYTES: u64 = 256 << 10;
const PANEL_BYTES: u64 = 8 << 20;
/// The library works through the inner dimension in steps of this.
const PANEL_DEPTH: u64 = 512;

/// A step of a tile: the same rows of `count` matrices, over one stretch of the inner dimension.
pub struct Batch<'a, T> {
    /// The row that `a` starts with, and the rows among `a`'s that lie in the tile. Both count through the stack.
    pub first_row: u64,
    pub rows: Range<u64>,
    /// Rows of each matrix in `a`, its columns, and `b`'s columns.
    pub shape: Shape,
    pub is_first_panel: bool,
    /// Each has one matrix if it is broadcast.
    pub a: &'a [T],
    pub b: &'a [T],
}

impl<T> Batch<'_, T> {
    /// The inputs of `rows`, which lie in one matrix or are whole ones.
    pub fn inputs(&self, rows: &Range<u64>) -> (&[T], &[T]) {
        let Shape { m, k, n } = self.shape;
        let (offset, count) = ((rows.start - self.first_row) as usize, length(rows));
        let a = if self.a.len() == m * k {
            &self.a[offset % m * k..][..count.min(m) * k]
        } else {
            &self.a[offset * k..][..count * k]
        };
        let b = if self.b.len() == k * n {
            self.b
        } else {
            &self.b[offset / m * k * n..][..count.div_ceil(m) * k * n]
        };
        (a, b)
    }

    /// The end of the matrix that `row` lies in, or of the batch.
    pub fn matrix_end(&self, row: u64) -> u64 {
        let m = self.shape.m as u64;
        (self.first_row + ((row - self.first_row) / m + 1) * m).min(self.rows.end)
    }
}

pub struct Workbench<'a> {
    pub product: &'a Product,
    pub sources: [&'a Source; 2],
    pub readers: &'a mut [Reader; 2],
    pub kernel: Kernel,
    pub unit: &'a UnitContext<'a>,
}

impl Workbench<'_> {
    pub fn for_each_batch<T: Number>(
        &mut self,
        tile: &Tile,
        mut visit: impl FnMut(Batch<'_, T>),
    ) -> Result<()> {
        let Product { a, b, stack, m, k, .. } = self.product;
        let (m, k, width, size) = (*m, *k, length(&tile.columns) as u64, size_of::<T>() as u64);
        let run = stack.last().copied().unwrap_or(1);
        let is_small = self.product.is_small();
        let rows_at_once = if is_small { (BATCH_BYTES / (k.max(1) * size)).max(1) } else { u64::MAX };
        let mut row = tile.rows.start;
        while row < tile.rows.end {
            let (matrix, within) = (row / m, row % m);
            let run_left = run - matrix % run;
            let (count, rows) = if is_small && m <= rows_at_once {
                let largest = [(a, m), (b, width)]
                    .map(|(side, length)| if side.step() == 0 { 1 } else { length * k * size });
                let fitting = (BATCH_BYTES / largest[0].max(largest[1]).max(1)).max(1);
                ((tile.rows.end.div_ceil(m) - matrix).min(run_left).min(fitting), 0..m)
            } else {
                (1, within..within + rows_at_once.min(m - within).min(tile.rows.end - row))
            };
            let (first_row, height) = (matrix * m + rows.start, length(&rows) as u64);
            let end = (first_row + count * height).min(tile.rows.end);
            let depth = if is_small {
                k.max(1)
            } else {
                (PANEL_BYTES / (height.max(width) * size) / PANEL_DEPTH).max(1) * PANEL_DEPTH
            };
            for start in (0..k.max(1)).step_by(depth as usize) {
                self.unit.ensure_wanted()?;
                let inner = start..(start + depth).min(k);
                let shape = Shape { m: height as usize, k: length(&inner), n: width as usize };
                let patch = |start, rows, columns| Patch { start, count, run_left, rows, columns };
                let [left, right] = &mut *self.readers;
                let a = left.read(
                    self.sources[0],
                    a,
                    &patch(a.start_of(stack, matrix), rows.clone(), inner.clone()),
                )?;
                let b = right.read(
                    self.sources[1],
                    b,
                    &patch(b.start_of(stack, matrix), inner, tile.columns.clone()),
                )?;
                visit(Batch { first_row, rows: row..end, shape, is_first_panel: start == 0, a, b });
            }
            row = end;
        }
        Ok(())
    }

    pub fn compute<T: Number>(&mut self, tile: &Tile, c: &mut [T]) -> Result<()> {
        let (kernel, is_small) = (self.kernel, self.product.is_small());
        self.for_each_batch(tile, |batch| multiply(kernel, is_small, tile, &batch, c))
    }
}

pub fn multiply<T: Number>(kernel: Kernel, is_small: bool, tile: &Tile, batch: &Batch<'_, T>, c: &mut [T]) {
    let Shape { m, k, n } = batch.shape;
    let mut row = batch.rows.start;
    // At most three rounds: the rest of a matrix, whole matrices, and the start of one.
    while row < batch.rows.end {
        let whole = (batch.rows.end - row) / m as u64 * m as u64;
        let is_aligned = (row - batch.first_row).is_multiple_of(m as u64);
        let rows = row..if is_aligned && whole > 0 { row + whole } else { batch.matrix_end(row) };
        let (a, b) = batch.inputs(&rows);
        let shape = Shape { m: m.min(length(&rows)), k, n };
        let c = &mut c[(row - tile.rows.start) as usize * n..][..length(&rows) * n];
        let (mut multiplier, order) = (Multiplier::new(kernel), Order::of::<T>(Shape { m: 9, k, n }));
        if is_small {
            multiplier.multiply_stack(order, shape, a, b, c);
        } else {
            let (a, b) = (
                Strided { data: a, row_stride: k, column_stride: 1 },
                Strided { data: b, row_stride: n, column_stride: 1 },
            );
            multiplier.multiply(order, shape, a, b, StridedMut::by_rows(c, n), !batch.is_first_panel);
        }
        row = rows.end;
    }
}
