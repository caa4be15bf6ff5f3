//! The innermost loop of a large product: one tile of `c`, held in registers for one block of terms.

use crate::order::CHAIN_BLOCK;
use crate::vector::{MOST_LANES, Routine, Vector, prefetch};

/// From row to row of packed `a`. With a power of two, the rows would evict each other from the cache.
pub const A_STRIDE: usize = CHAIN_BLOCK + MOST_LANES;

/// All distances count real numbers.
pub struct Operands<T> {
    /// A whole tile's rows, `A_STRIDE` apart, with `depth` terms in each.
    pub a: *const T,
    /// `depth` rows, each as long as the widest tile.
    pub b: *const T,
    /// At least 1.
    pub depth: usize,
    pub c: *mut T,
    pub c_stride: usize,
    pub accumulate: bool,
}

/// `ROWS` rows of `WIDTH` vectors.
struct MicroKernel<const ROWS: usize, const WIDTH: usize>;

impl<V: Vector, const ROWS: usize, const WIDTH: usize> Routine<V> for MicroKernel<ROWS, WIDTH> {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn run(operands: &Self::Operands) -> bool {
        let Operands { a, b, depth, c, c_stride, accumulate } = *operands;
        let b_stride = V::MICRO_TILE.vectors * V::LANES;
        // SAFETY: the caller vouches for the CPU and for the three tiles, and no pointer leaves them.
        unsafe {
            std::hint::assert_unchecked(depth > 0);
            // The tile of `c` arrives from memory while its terms are summed.
            for r in 0..ROWS {
                for w in 0..WIDTH {
                    prefetch(c.add(r * c_stride + w * V::LANES));
                }
                prefetch(c.add(r * c_stride + WIDTH * V::LANES - 1));
            }
            let mut sums = [[V::zero(); WIDTH]; ROWS];
            for p in 0..depth {
                let mut row = [V::zero(); WIDTH];
                for w in 0..WIDTH {
                    row[w] = V::load(b.add(p * b_stride + w * V::LANES));
                }
                for r in 0..ROWS {
                    let factor = V::splat(*a.add(r * A_STRIDE + p));
                    for w in 0..WIDTH {
                        sums[r][w] = factor.mul_add(row[w], sums[r][w]).in_order();
                    }
                }
            }
            // A NaN survives addition, so one test serves the whole tile.
            let mut total = V::zero();
            for r in 0..ROWS {
                for w in 0..WIDTH {
                    let place = c.add(r * c_stride + w * V::LANES);
                    if accumulate {
                        sums[r][w] = V::load(place).add(sums[r][w]);
                    }
                    sums[r][w].store(place);
                }
                for w in 1..WIDTH {
                    sums[r][0] = sums[r][0].add(sums[r][w]);
                }
                total = total.add(sums[r][0]);
            }
            total.has_nan()
        }
    }
}

/// The loop for a tile of this many vectors, which must be within `V::MICRO_TILE`.
pub fn routine<V: Vector>(width: usize) -> unsafe fn(&Operands<V::Real>) -> bool {
    // The constant condition keeps other vectors' tiles from being compiled.
    macro_rules! tiles {
        ($rows:literal: $($width:literal)*) => {$(
            if const { $rows == V::MICRO_TILE.rows && $width <= V::MICRO_TILE.vectors } {
                if width == $width {
                    return V::run::<MicroKernel<$rows, $width>>;
                }
            }
        )*};
    }
    tiles!(4: 1 2);
    tiles!(6: 1 2 3 4);
    tiles!(8: 1 2 3);
    tiles!(12: 1 2);
    unreachable!("no tile has {width} vectors")
}
