//! A tile of whole vectors and a few odd columns, such as the 33rd of 33.
//!
//! A tile has each row's factor in a register anyway. Blended into one vector, a row to a group of lanes, they give
//! the odd columns of several rows for a single multiply-add per step. That pays only where blends have ports of
//! their own.

use super::routine::{Compiled, Operands};
use crate::vector::{MOST_LANES, Routine, Vector};

/// A tile of one vector is bound by its loads.
const LEAST_WIDTH: usize = 2;
/// With more rows and several odd columns, the compiler leaves the sums in memory.
const MOST_GROUPED_ROWS: usize = 6;
/// The most vectors that a tile's odd columns fill: each holds at least two rows.
const MOST_ODD_SUMS: usize = MOST_GROUPED_ROWS / 2;

/// `ROWS` rows of `WIDTH` vectors and `ODD` columns, which end where a vector at `last` would.
struct OddTile<const ROWS: usize, const WIDTH: usize, const ODD: usize>;

impl<V: Vector, const ROWS: usize, const WIDTH: usize, const ODD: usize> Routine<V>
    for OddTile<ROWS, WIDTH, ODD>
{
    type Operands = Operands<V::Real>;

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn run(operands: &Operands<V::Real>) -> bool {
        let Operands { a, b, c, k, n, b_stride, last, tiles, count, steps, .. } = *operands;
        // Three odd columns are done as four, and five as eight: some are computed twice.
        let first_odd = if ODD < 4 { WIDTH * V::LANES } else { last + V::LANES - ODD };
        let rows_per_sum = V::LANES / ODD;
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
                    let (mut sums, mut odd) = ([[V::zero(); WIDTH]; ROWS], [V::zero(); MOST_ODD_SUMS]);
                    for p in 0..k {
                        let b = b.add(p * b_stride);
                        let (mut row, mut odd_row, mut factors) = ([V::zero(); WIDTH], V::zero(), V::zero());
                        for w in 0..WIDTH {
                            row[w] = V::load(b.add(w * V::LANES));
                        }
                        for r in 0..ROWS {
                            let factor = V::splat(*a.add(r * k + p)).in_order();
                            for w in 0..WIDTH {
                                sums[r][w] = factor.mul_add(row[w], sums[r][w]).in_order();
                            }
                            let (sum, group) = (r / rows_per_sum, r % rows_per_sum);
                            factors = if group == 0 {
                                factor
                            } else {
                                factors.with_group::<ODD>(group, factor.in_order()).in_order()
                            };
                            if group + 1 == rows_per_sum || r + 1 == ROWS {
                                if sum == 0 {
                                    odd_row = V::repeat::<ODD>(b.add(first_odd));
                                }
                                odd[sum] = factors.mul_add(odd_row, odd[sum]).in_order();
                            }
                        }
                    }
                    let mut total = odd[0];
                    for sum in 0..ROWS.div_ceil(rows_per_sum) {
                        let mut lanes: [V::Real; MOST_LANES] = bytemuck::Zeroable::zeroed();
                        odd[sum].in_order().store(lanes.as_mut_ptr());
                        for group in 0..rows_per_sum.min(ROWS - sum * rows_per_sum) {
                            let to = c.add((sum * rows_per_sum + group) * n + first_odd);
                            to.copy_from_nonoverlapping(lanes.as_ptr().add(group * ODD), ODD);
                        }
                        if sum > 0 {
                            total = total.add(odd[sum]);
                        }
                    }
                    for r in 0..ROWS {
                        let mut row_total = sums[r][0];
                        for w in 0..WIDTH {
                            sums[r][w].store(c.add(r * n + w * V::LANES));
                            if w > 0 {
                                row_total = row_total.add(sums[r][w]);
                            }
                        }
                        total = total.add(row_total);
                    }
                    suspect |= total.has_nan();
                }
            }
            suspect
        }
    }
}

/// The most rows in a tile of this many vectors and odd columns; 0 where there is no such tile.
pub const fn most_rows<V: Vector>(width: usize, odd: usize) -> usize {
    let is_known = LEAST_WIDTH <= width && width < LEAST_WIDTH + V::ODD_TILE_ROWS.len();
    if !is_known || odd == 0 || odd > V::MOST_ODD_COLUMNS {
        return 0;
    }
    let rows = V::ODD_TILE_ROWS[width - LEAST_WIDTH];
    if odd > 1 && rows > MOST_GROUPED_ROWS { MOST_GROUPED_ROWS } else { rows }
}

/// The loop for tiles of this size, which must be within `most_rows`.
pub fn routine<V: Vector>(rows: usize, width: usize, odd: usize) -> Compiled<V::Real> {
    macro_rules! tiles {
        ($($width:literal)*) => {$(
            tiles!($width, 1: 1 2 3 4 5 6 7 8);
            tiles!($width, 2: 1 2 3 4 5 6);
            tiles!($width, 4: 1 2 3 4 5 6);
            tiles!($width, 8: 1 2 3 4 5 6);
        )*};
        ($width:literal, $odd:literal: $($rows:literal)*) => {$(
            if const { $rows <= most_rows::<V>($width, $odd) } {
                if (rows, width, odd.next_power_of_two()) == ($rows, $width, $odd) {
                    return V::run::<OddTile<$rows, $width, $odd>>;
                }
            }
        )*};
    }
    tiles!(2 3 4);
    unreachable!("no tile has {rows} rows of {width} vectors and {odd} columns")
}
