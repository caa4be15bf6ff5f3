//! The inner loop for one column of `c` that would waste nearly a whole vector, and that no odd tile carries.
//!
//! Here a lane is a row. Transposing `a` in registers, rather than taking dot products, keeps the order of
//! each element's operations the same as in a tile.

use super::routine::{Compiled, Operands};
use crate::vector::{DEPTH, MOST_LANES, Routine, Transpose};

/// The most vectors of rows in one tile. Their sums are independent, which hides the latency of each.
pub const MOST_CHAINS: usize = 5;

/// One tile: `CHAINS` vectors of rows in one column. Needs `k >= DEPTH`.
struct Column<const CHAINS: usize>;

impl<V: Transpose, const CHAINS: usize> Routine<V> for Column<CHAINS> {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn run(operands: &Operands<V::Real>) -> bool {
        let Operands { a, b, c, k, n, b_stride, last, count, steps, .. } = *operands;
        let mut rows = [last; CHAINS];
        for chain in 0..CHAINS - 1 {
            rows[chain] = chain * V::LANES;
        }
        // SAFETY: the caller vouches for the CPU, for the tile and for `k >= DEPTH`.
        unsafe {
            let mut suspect = false;
            for product in 0..count {
                let (a, b, c) =
                    (a.add(product * steps[0]), b.add(product * steps[1]), c.add(product * steps[2]));
                let mut sums = [V::zero(); CHAINS];
                for block in 0..k / DEPTH {
                    let p = block * DEPTH;
                    Self::step(&mut sums, a.add(p), rows, k, b.add(p * b_stride), b_stride, 0);
                }
                if k % DEPTH != 0 {
                    // Steps back, so as not to read past the row, and skips what is already summed.
                    let p = k - DEPTH;
                    Self::step(
                        &mut sums,
                        a.add(p),
                        rows,
                        k,
                        b.add(p * b_stride),
                        b_stride,
                        DEPTH - k % DEPTH,
                    );
                }
                for chain in 0..CHAINS {
                    let mut lanes: [V::Real; MOST_LANES] = bytemuck::Zeroable::zeroed();
                    sums[chain].store(lanes.as_mut_ptr());
                    let mut to = c.add(rows[chain] * n);
                    for lane in 0..V::LANES {
                        *to = lanes[lane];
                        to = opaque(to.wrapping_add(n)).cast_mut();
                    }
                    suspect |= sums[chain].has_nan();
                }
            }
            suspect
        }
    }
}

impl<const CHAINS: usize> Column<CHAINS> {
    /// Adds the terms `skip..DEPTH`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn step<V: Transpose>(
        sums: &mut [V; CHAINS],
        a: *const V::Real,
        rows: [usize; CHAINS],
        k: usize,
        b: *const V::Real,
        b_stride: usize,
        skip: usize,
    ) {
        // SAFETY: as for `run`, which leaves `DEPTH` terms after `a` and `b`.
        unsafe {
            for chain in 0..CHAINS {
                let columns = V::load_columns(opaque(a.add(rows[chain] * k)), k);
                for p in 0..DEPTH {
                    if p >= skip {
                        sums[chain] =
                            columns[p].mul_add(V::splat(*b.add(p * b_stride)), sums[chain]).in_order();
                    }
                }
            }
        }
    }
}

/// Hides where a pointer came from. Otherwise the compiler keeps a pointer for every row of the tile, far more
/// than there are registers, where one for each chain and a few shared offsets will do.
#[inline(always)]
fn opaque<T>(pointer: *const T) -> *const T {
    #[cfg(target_arch = "x86_64")]
    let pointer = {
        let mut address = pointer.expose_provenance();
        // SAFETY: there is no instruction.
        unsafe { std::arch::asm!("/* {0} */", inout(reg) address, options(nomem, nostack, preserves_flags)) };
        std::ptr::with_exposed_provenance(address)
    };
    pointer
}

pub fn routine<V: Transpose>(chains: usize) -> Compiled<V::Real> {
    match chains {
        1 => V::run::<Column<1>>,
        2 => V::run::<Column<2>>,
        3 => V::run::<Column<3>>,
        4 => V::run::<Column<4>>,
        5 => V::run::<Column<5>>,
        _ => unreachable!("no column has {chains} chains"),
    }
}
