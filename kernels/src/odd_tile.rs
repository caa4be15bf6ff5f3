//! A tile of two vectors and one odd column, such as the 33rd of 33.
//!
//! A tile has each row's factor in a register anyway. Blended into one vector, a row to a lane, they give the
//! odd column for a single multiply-add per step. That pays only where blends have ports of their own.

use crate::routine::{Compiled, Operands, Routine};
use crate::vector::{MOST_LANES, Vector};

/// Whole vectors in a row of the tile.
pub const WIDTH: usize = 2;

/// On Intel's processors, 512-bit blends share their two ports with the multiply-adds.
pub fn pays<V: Vector>() -> bool {
    #[cfg(target_arch = "x86_64")]
    if size_of::<V>() == 64 {
        // Only AMD's have it.
        return V::ODD_TILE_ROWS > 0 && is_x86_feature_detected!("sse4a");
    }
    V::ODD_TILE_ROWS > 0
}

struct OddTile<const ROWS: usize>;

impl<V: Vector, const ROWS: usize> Routine<V> for OddTile<ROWS> {
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn run(operands: &Operands<V::Real>) -> bool {
        let Operands { a, b, c, k, n, b_stride, tiles, count, steps, .. } = *operands;
        // SAFETY: the caller vouches for the CPU and for the tiles, and no pointer leaves them.
        unsafe {
            std::hint::assert_unchecked(k > 0);
            let mut suspect = false;
            for product in 0..count {
                let b = b.add(product * steps[1]);
                for tile in 0..tiles {
                    operands.fetch_ahead(tile, ROWS);
                    let a = a.add(product * steps[0] + tile * ROWS * k);
                    let c = c.add(product * steps[2] + tile * ROWS * n);
                    let (mut sums, mut odd) = ([[V::zero(); WIDTH]; ROWS], V::zero());
                    for p in 0..k {
                        let b = b.add(p * b_stride);
                        let row = [V::load(b), V::load(b.add(V::LANES))];
                        let mut factors = V::zero();
                        for r in 0..ROWS {
                            let factor = V::splat(*a.add(r * k + p)).in_order();
                            for w in 0..WIDTH {
                                sums[r][w] = factor.mul_add(row[w], sums[r][w]).in_order();
                            }
                            factors = if r == 0 { factor } else { factors.with_lane(r, factor).in_order() };
                        }
                        odd = factors.mul_add(V::splat(*b.add(WIDTH * V::LANES)), odd).in_order();
                    }
                    let mut lanes: [V::Real; MOST_LANES] = bytemuck::Zeroable::zeroed();
                    odd.store(lanes.as_mut_ptr());
                    let mut total = odd;
                    for r in 0..ROWS {
                        for w in 0..WIDTH {
                            sums[r][w].store(c.add(r * n + w * V::LANES));
                        }
                        *c.add(r * n + WIDTH * V::LANES) = lanes[r];
                        total = total.add(sums[r][0].add(sums[r][1]));
                    }
                    suspect |= total.has_nan();
                }
            }
            suspect
        }
    }
}

/// The loop for tiles of this height, which must be within `V::ODD_TILE_ROWS`.
pub fn routine<V: Vector>(rows: usize) -> Compiled<V::Real> {
    macro_rules! tiles {
        ($($rows:literal)*) => {$(
            if const { $rows <= V::ODD_TILE_ROWS } {
                if rows == $rows {
                    return V::run::<OddTile<$rows>>;
                }
            }
        )*};
    }
    tiles!(1 2 3 4 5 6 7 8);
    unreachable!("no odd tile has {rows} rows")
}
