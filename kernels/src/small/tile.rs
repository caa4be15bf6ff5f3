//! The main inner loop: a tile of `c` that stays in registers for the whole of the inner index.

use super::routine::{Compiled, Operands};
use crate::vector::{Routine, Vector};

/// `ROWS` rows of `WIDTH` vectors.
struct Tile<const ROWS: usize, const WIDTH: usize>;

impl<V: Vector, const ROWS: usize, const WIDTH: usize> Routine<V> for Tile<ROWS, WIDTH> {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn run(operands: &Operands<V::Real>) -> bool {
        let Operands { a, b, c, k, n, b_stride, last, tiles, count, steps, .. } = *operands;
        let mut columns = [last; WIDTH];
        for w in 0..WIDTH - 1 {
            columns[w] = w * V::LANES;
        }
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
                    let mut sums = [[V::zero(); WIDTH]; ROWS];
                    for p in 0..k {
                        Self::step(&mut sums, a.add(p), k, b.add(p * b_stride), columns);
                    }
                    // A NaN survives addition, so one test serves the whole tile.
                    let mut total = sums[0];
                    for r in 0..ROWS {
                        for w in 0..WIDTH {
                            sums[r][w].store(c.add(r * n + columns[w]));
                            if r > 0 {
                                total[w] = total[w].add(sums[r][w]);
                            }
                        }
                    }
                    for w in 1..WIDTH {
                        total[0] = total[0].add(total[w]);
                    }
                    suspect |= total[0].has_nan();
                }
            }
            suspect
        }
    }
}

impl<const ROWS: usize, const WIDTH: usize> Tile<ROWS, WIDTH> {
    /// Adds a column of `a` times a row of `b`. Only the shorter of the two is held in registers.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn step<V: Vector>(
        sums: &mut [[V; WIDTH]; ROWS],
        a: *const V::Real,
        k: usize,
        b: *const V::Real,
        columns: [usize; WIDTH],
    ) {
        // SAFETY: as for `run`, which points `a` and `b` into its tile.
        unsafe {
            if const { WIDTH <= ROWS } {
                let mut row = [V::zero(); WIDTH];
                for w in 0..WIDTH {
                    row[w] = V::load(b.add(columns[w]));
                }
                for r in 0..ROWS {
                    let factor = V::splat(*a.add(r * k));
                    for w in 0..WIDTH {
                        sums[r][w] = factor.mul_add(row[w], sums[r][w]).in_order();
                    }
                }
            } else {
                let mut factors = [V::zero(); ROWS];
                for r in 0..ROWS {
                    factors[r] = V::splat(*a.add(r * k));
                }
                for w in 0..WIDTH {
                    let part = V::load(b.add(columns[w]));
                    for r in 0..ROWS {
                        sums[r][w] = factors[r].mul_add(part, sums[r][w]).in_order();
                    }
                }
            }
        }
    }
}

/// The loop for tiles of this size, which must be within `V::TILE_ROWS`.
pub fn routine<V: Vector>(rows: usize, width: usize) -> Compiled<V::Real> {
    // The constant condition keeps tiles that do not fit `V`'s registers from being compiled.
    macro_rules! tiles {
        ($width:literal: $($rows:literal)*) => {$(
            if const { $width <= V::TILE_ROWS.len() && $rows <= V::TILE_ROWS[$width - 1] } {
                if (rows, width) == ($rows, $width) {
                    return V::run::<Tile<$rows, $width>>;
                }
            }
        )*};
    }
    tiles!(1: 1 2 3 4 5 6 7 8);
    tiles!(2: 1 2 3 4 5 6 7 8);
    tiles!(3: 1 2 3 4 5 6 7 8);
    tiles!(4: 1 2 3 4 5 6);
    unreachable!("no tile has {rows} rows of {width} vectors")
}
