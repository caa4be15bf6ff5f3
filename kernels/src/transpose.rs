//! Transposes a small matrix, for callers whose stacks are stored by columns.

use crate::matrix::Matrix;
use crate::vector::{DEPTH, Routine, Transpose, Vector};

/// Copies `from`, whose columns are contiguous, to `to`, whose rows are.
///
/// # Safety
/// The CPU must have `V`'s instructions.
pub unsafe fn copy<V: Vector>(from: Matrix<&[V::Real]>, mut to: Matrix<&mut [V::Real]>) {
    let (rows, columns, parts) = (from.rows, from.columns, from.parts);
    assert!(
        from.has_contiguous_columns() && to.has_contiguous_rows() && (to.rows, to.columns) == (rows, columns)
    );
    let (from_stride, to_stride) = (from.column_stride, to.row_stride);
    let (from, to) = (from.data(), to.data_mut());
    if parts == 1 && rows >= DEPTH && columns >= V::Column::LANES {
        let operands =
            Operands { from: from.as_ptr(), from_stride, to: to.as_mut_ptr(), to_stride, rows, columns };
        // SAFETY: the caller vouches for the CPU, and `Matrix` for both sides.
        unsafe { V::Column::run::<InRegisters>(&operands) };
        return;
    }
    for row in 0..rows {
        for column in 0..columns {
            let (source, target) = (column * from_stride + row * parts, row * to_stride + column * parts);
            to[target] = from[source];
            to[target + parts - 1] = from[source + parts - 1];
        }
    }
}

/// Two real matrices of at least `DEPTH` rows and a vector's worth of columns.
struct Operands<T> {
    from: *const T,
    from_stride: usize,
    to: *mut T,
    to_stride: usize,
    rows: usize,
    columns: usize,
}

struct InRegisters;

impl<V: Transpose> Routine<V> for InRegisters {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn run(&Operands { from, from_stride, to, to_stride, rows, columns }: &Self::Operands) -> bool {
        // The last step in either direction goes back, and copies some elements twice.
        for group in 0..columns.div_ceil(V::LANES) {
            let column = (group * V::LANES).min(columns - V::LANES);
            for step in 0..rows.div_ceil(DEPTH) {
                let row = (step * DEPTH).min(rows - DEPTH);
                // SAFETY: the caller vouches for the CPU and for both matrices.
                unsafe {
                    let vectors = V::load_columns(from.add(column * from_stride + row), from_stride);
                    for r in 0..DEPTH {
                        vectors[r].store(to.add((row + r) * to_stride + column));
                    }
                }
            }
        }
        false
    }
}
