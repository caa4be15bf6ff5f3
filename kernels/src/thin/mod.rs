//! Products whose terms are summed in lanes: a matrix times a vector or a few, and dot products.
//!
//! These are bound by memory, so the matrix is read once and where it lies: by `dot` if its rows are contiguous,
//! and by `sweep` if its columns are. Both give the same bits.

mod dot;
mod sweep;

use crate::matrix::{Matrix, cut};
use crate::order::LANES_BLOCK;
use crate::pack::{pack, pack_expanded};
use crate::problem::Problem;
use crate::vector::{MOST_LANES, Vector};
use crate::workspace::Workspace;

/// Rows of `a` and columns of `b` that are taken at a time, so that any copies of them stay in cache.
const ROWS: usize = 16;
const COLUMNS: usize = 8;

/// # Safety
/// The CPU must have `V`'s instructions.
pub unsafe fn multiply<V: Vector>(mut problem: Problem<V::Real>, workspace: &mut Workspace) {
    // A sum in lanes has the same bits with its factors swapped, for complex numbers too.
    if problem.c.rows < problem.c.columns {
        problem = problem.transposed();
    }
    let Problem { a, b, .. } = &problem;
    let can_sweep = b.columns == 1 && a.has_contiguous_columns() && a.rows > 1;
    // SAFETY: the caller vouches for the CPU.
    unsafe {
        if can_sweep && !a.has_contiguous_rows() {
            sweep::multiply::<V>(problem, workspace);
        } else {
            multiply_by_dots::<V>(problem, workspace);
        }
    }
}

/// # Safety
/// The CPU must have `V`'s instructions.
unsafe fn multiply_by_dots<V: Vector>(problem: Problem<V::Real>, workspace: &mut Workspace) {
    let Problem { a, b, mut c, accumulate, .. } = problem;
    let (m, k, n, parts) = (a.rows, a.columns, b.columns, a.parts);
    let stride = (k * parts).min(LANES_BLOCK).next_multiple_of(MOST_LANES) + MOST_LANES;
    let [packed_a, packed_b, sums] =
        workspace.slices([ROWS * stride, 2 * COLUMNS * stride, 2 * ROWS * COLUMNS]);
    for columns in cut(n, COLUMNS) {
        for inner in cut(k, LANES_BLOCK / parts) {
            let (depth, accumulate) = (inner.len() * parts, accumulate || inner.start > 0);
            let b = b.block(inner.clone(), columns.clone()).transposed();
            // SAFETY: the caller vouches for the CPU.
            let right = unsafe {
                if parts == 1 {
                    rows_of::<V>(&b, packed_b, stride)
                } else {
                    pack_expanded::<V>(b, packed_b, stride);
                    dot::Rows { data: packed_b, stride, count: 2 * b.rows }
                }
            };
            for rows in cut(m, ROWS) {
                let a = a.block(rows.clone(), inner.clone());
                // SAFETY: the caller vouches for the CPU.
                unsafe {
                    dot::multiply::<V>(rows_of::<V>(&a, packed_a, stride), right, depth, parts == 2, sums)
                };
                for (row, sums) in rows.zip(sums.chunks_exact(right.count)) {
                    c.put_row(row, columns.start, sums, accumulate);
                }
            }
        }
    }
}

/// The rows of `matrix`: in place if they are contiguous, or else copied to `spare`.
///
/// # Safety
/// The CPU must have `V`'s instructions.
unsafe fn rows_of<'a, V: Vector>(
    matrix: &'a Matrix<&[V::Real]>,
    spare: &'a mut [V::Real],
    stride: usize,
) -> dot::Rows<'a, V::Real> {
    if matrix.has_contiguous_rows() {
        return dot::Rows { data: matrix.data(), stride: matrix.row_stride, count: matrix.rows };
    }
    // SAFETY: the caller vouches for the CPU.
    unsafe { pack::<V>(*matrix, spare, stride) };
    dot::Rows { data: spare, stride, count: matrix.rows }
}
