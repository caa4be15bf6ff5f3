//! What the plan hands to an inner loop.

use crate::vector::{CACHE_LINE, prefetch};

/// Where a routine reads and writes: `tiles` tiles, one below the other, in each of `count` products.
/// All distances are in elements. Every tile must lie inside the matrices, and `k` may not be 0.
#[derive(Clone, Copy)]
pub struct Operands<T> {
    /// The first row, whose length is `k`.
    pub a: *const T,
    /// The top of the first column.
    pub b: *const T,
    /// The top left corner. Rows are `n` apart.
    pub c: *mut T,
    pub k: usize,
    pub n: usize,
    /// From row to row of `b`: `n`, unless it has been packed.
    pub b_stride: usize,
    /// Where a tile's last vector starts, which may overlap the one before it: in columns, or in rows for a
    /// column of `c`.
    pub last: usize,
    pub tiles: usize,
    pub count: usize,
    /// From product to product, in `a`, `b` and `c`.
    pub steps: [usize; 3],
    /// Where in the next product's `a` and `b` to fetch ahead, as much for each tile as it reads of `a`.
    pub ahead: Option<[*const T; 2]>,
}

impl<T> Operands<T> {
    /// Spread over the tiles, the wait for memory hides behind their arithmetic.
    #[inline(always)]
    pub fn fetch_ahead(&self, tile: usize, rows: usize) {
        let Some([a, b]) = self.ahead else { return };
        let bytes = rows * self.k * size_of::<T>();
        let mut offset = tile * bytes;
        while offset < (tile + 1) * bytes {
            prefetch(a.wrapping_byte_add(offset));
            prefetch(b.wrapping_byte_add(offset));
            offset += CACHE_LINE;
        }
    }
}

/// A routine compiled for its vector's instruction set.
pub type Compiled<T> = unsafe fn(&Operands<T>) -> bool;
