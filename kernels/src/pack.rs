//! Copies a block of an operand, whatever its strides, to the contiguous rows that an inner loop reads.

use bytemuck::Zeroable;

use crate::matrix::{Layout, Matrix, cut};
use crate::real::Real;
use crate::vector::{DEPTH, Routine, Transpose, Vector, prefetch};

/// The rows of a block lie far apart, where the processor does not look ahead by itself.
const ROWS_AHEAD: usize = 8;
/// Short rows are fetched at least this many numbers ahead.
const LEAST_AHEAD: usize = 512;

/// Copies `from` to panels of `width` real numbers, a whole number of vectors. The panels follow each other in
/// `to`, and so do the rows of each. The rest of a row's last vector is overwritten, and means nothing.
///
/// ```text
///   a b c d e                  a b    c d    e .
///   f g h i j   ─ width 2 ─▶   f g    h i    j .
/// ```
///
/// # Safety
/// The CPU must have `V`'s instructions.
pub unsafe fn pack<V: Vector>(from: Matrix<&[V::Real]>, to: &mut [V::Real], width: usize) {
    let columns = from.columns * from.parts;
    const { assert!(V::LANES.is_multiple_of(V::Column::LANES)) };
    assert!(width.is_multiple_of(V::LANES) && to.len() >= columns.next_multiple_of(width) * from.rows);
    let operands = Operands::new(from, to, width);
    if from.has_contiguous_rows() {
        // SAFETY: the caller vouches for the CPU, `Matrix` for `from`, and the assertion for `to`.
        unsafe { V::run::<CopyRows<1>>(&operands) };
        return;
    }
    let can_transpose = from.parts == 1 && from.has_contiguous_columns() && from.rows >= DEPTH;
    let transposed = if can_transpose { columns - columns % V::Column::LANES } else { 0 };
    if transposed > 0 {
        // SAFETY: as above. The column's vector is no wider than `V`, so its lanes divide `width`.
        unsafe { V::Column::run::<CopyColumns>(&operands) };
    }
    for column in transposed..columns {
        let source = &from.data()[column / from.parts * from.column_stride + column % from.parts..];
        let target = &mut to[column / width * width * from.rows + column % width..];
        for row in 0..from.rows {
            target[row * width] = source[row * from.row_stride];
        }
    }
    pad::<V>(to, from.rows, columns, width);
}

/// Like [`pack`] for a complex right-hand operand, each row of which is followed by that row times i. A real
/// product with this matrix is the complex one.
///
/// # Safety
/// The CPU must have `V`'s instructions.
pub unsafe fn pack_expanded<V: Vector>(from: Matrix<&[V::Real]>, to: &mut [V::Real], width: usize) {
    assert!(from.parts == 2 && width.is_multiple_of(V::LANES));
    assert!(to.len() >= (2 * from.columns).next_multiple_of(width) * 2 * from.rows);
    if from.has_contiguous_rows() && V::LANES > 1 {
        let operands = Operands::new(from, to, width);
        // SAFETY: the caller vouches for the CPU, `Matrix` for `from`, and the assertions for `to`.
        unsafe { V::run::<CopyRows<2>>(&operands) };
        return;
    }
    let panels = to.chunks_mut(2 * from.rows * width);
    for (columns, panel) in cut(from.columns, width / 2).zip(panels) {
        for (row, pair) in panel.chunks_exact_mut(2 * width).enumerate() {
            let source = &from.data()[from.offset(row, columns.start)..];
            let starts = (0..columns.len()).map(|column| column * from.column_stride);
            let (same, turned) = pair.split_at_mut(width);
            expand_row(starts.map(|at| [source[at], source[at + 1]]), same, turned);
        }
    }
    pad::<V>(to, 2 * from.rows, 2 * from.columns, width);
}

/// Writes a complex row as it is, and times i.
#[inline]
pub fn expand_row<T: Real>(row: impl Iterator<Item = [T; 2]>, same: &mut [T], turned: &mut [T]) {
    let targets = same.as_chunks_mut().0.iter_mut().zip(turned.as_chunks_mut().0);
    for ([re, im], (same, turned)) in row.zip(targets) {
        *same = [re, im];
        *turned = [-im, re];
    }
}

/// The spare lanes reach no result, but stale subnormal numbers in them would slow some processors.
fn pad<V: Vector>(to: &mut [V::Real], rows: usize, columns: usize, width: usize) {
    let used = columns % width;
    if !used.is_multiple_of(V::LANES) {
        for row in to[(columns - used) * rows..].chunks_exact_mut(width).take(rows) {
            row[used..used.next_multiple_of(V::LANES)].fill(Zeroable::zeroed());
        }
    }
}

/// `from` holds a matrix with this layout, and `to` has room for its panels.
struct Operands<T> {
    from: *const T,
    /// The end of the slice that the matrix lies in.
    end: *const T,
    layout: Layout,
    to: *mut T,
    width: usize,
}

impl<T> Operands<T> {
    fn new(from: Matrix<&[T]>, to: &mut [T], width: usize) -> Self {
        let slice = from.data().as_ptr_range();
        Self { from: slice.start, end: slice.end, layout: *from, to: to.as_mut_ptr(), width }
    }
}

/// For a block whose rows are contiguous. With two `COPIES`, each row is followed by itself times i.
struct CopyRows<const COPIES: usize>;

impl<V: Vector, const COPIES: usize> Routine<V> for CopyRows<COPIES> {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    unsafe fn run(&Operands { from, end, layout, to, width }: &Self::Operands) -> bool {
        let columns = layout.columns * layout.parts;
        let ahead = (ROWS_AHEAD * layout.row_stride).max(LEAST_AHEAD);
        // SAFETY: the caller vouches for the CPU and for both matrices.
        unsafe {
            for row in 0..layout.rows {
                let (from, mut to) = (from.add(row * layout.row_stride), to.add(COPIES * row * width));
                let (mut column, mut within) = (0, 0);
                while column < columns {
                    prefetch(from.wrapping_add(ahead + column));
                    let vector = V::load_before(from.add(column), end);
                    vector.store(to.add(within));
                    if COPIES == 2 {
                        vector.times_i().store(to.add(width + within));
                    }
                    (column, within) = (column + V::LANES, within + V::LANES);
                    if within == width {
                        (to, within) = (to.wrapping_add(COPIES * layout.rows * width), 0);
                    }
                }
            }
        }
        false
    }
}

/// For a real block whose columns are contiguous, and at least `DEPTH` long. Leaves out the last columns, if they
/// do not fill a vector.
struct CopyColumns;

impl<V: Transpose> Routine<V> for CopyColumns {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn run(&Operands { from, layout, to, width, .. }: &Self::Operands) -> bool {
        let Layout { rows, columns, column_stride, .. } = layout;
        // SAFETY: the caller vouches for the CPU and for both matrices.
        unsafe {
            for group in 0..columns / V::LANES {
                let column = group * V::LANES;
                let from = from.add(column * column_stride);
                let to = to.add(column / width * width * rows + column % width);
                for step in 0..rows.div_ceil(DEPTH) {
                    // The last step goes back, so as not to read past the column.
                    let row = (step * DEPTH).min(rows - DEPTH);
                    // In the steps that use up a cache line, one line of each of the next columns is fetched.
                    for ahead in 0..2 {
                        let lane = (2 * step + ahead) % V::LANES;
                        prefetch(from.wrapping_add((V::LANES + lane) * column_stride + row));
                    }
                    let vectors = V::load_columns(from.add(row), column_stride);
                    for r in 0..DEPTH {
                        vectors[r].store(to.add((row + r) * width));
                    }
                }
            }
        }
        false
    }
}
