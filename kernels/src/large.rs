//! Large products, through the `gemm` crate.

use crate::element::Element;
use crate::real::canonicalise_nans;
use crate::shape::Shape;

/// `gemm` cuts a longer inner index by the size of the CPU's cache, which would show in the rounding.
const PANEL_DEPTH: usize = 512;

/// A matrix whose element (i, j) is `data[i * row_stride + j * column_stride]`.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a, T> {
    pub data: &'a [T],
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<T> Strided<'_, T> {
    /// The row and column strides. Panics unless `data` holds such a matrix, which may not be empty.
    fn checked_strides(&self, name: &str, rows: usize, columns: usize) -> (isize, isize) {
        let down = (rows - 1).saturating_mul(self.row_stride);
        let across = (columns - 1).saturating_mul(self.column_stride);
        assert!(down.saturating_add(across) < self.data.len(), "{name} is too short for {rows}×{columns}");
        // The stride of a lone row or column escapes that check, so it is not passed on.
        let stride = |size, stride| if size == 1 { 1 } else { stride as isize };
        (stride(rows, self.row_stride), stride(columns, self.column_stride))
    }
}

/// Sets the contiguous m×n matrix `c` to `a·b`, or adds `a·b` to it, on this thread. The same call gives the
/// same bits on every CPU with the same instruction set.
///
/// # Panics
/// If a slice does not fit `shape`.
pub fn multiply_large<T: Element>(
    shape: Shape,
    a: Strided<'_, T>,
    b: Strided<'_, T>,
    c: &mut [T],
    accumulate: bool,
) {
    let Shape { m, k, n } = shape;
    assert!(m.checked_mul(n) == Some(c.len()), "c has {} elements, which does not fit {shape:?}", c.len());
    if c.is_empty() {
        return;
    }
    if k == 0 && !accumulate {
        c.fill(T::zeroed());
    }
    for start in (0..k).step_by(PANEL_DEPTH) {
        let (a_rows, a_columns) = a.checked_strides("a", m, k);
        let (b_rows, b_columns) = b.checked_strides("b", k, n);
        // SAFETY: all three matrices lie inside their slices, and `gemm` supports every `Element`.
        unsafe {
            gemm::gemm(
                m,
                n,
                PANEL_DEPTH.min(k - start),
                c.as_mut_ptr(),
                1,
                n as isize,
                accumulate || start > 0,
                a.data[start * a.column_stride..].as_ptr(),
                a_columns,
                a_rows,
                b.data[start * b.row_stride..].as_ptr(),
                b_columns,
                b_rows,
                T::ONE,
                T::ONE,
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        }
    }
    canonicalise_nans::<T::Part>(bytemuck::cast_slice_mut(c));
}
