//! Copies a panel of `b` to contiguous, aligned rows.
//!
//! In place, the rows of a large `b` straddle cache lines, and at sizes such as 128 they evict each other.

use super::routine::{Compiled, Operands};
use crate::vector::{Routine, Vector};

/// Copies `k` rows of up to `WIDTH` vectors from `b` to `c`, where they are `n` apart.
struct Pack<const WIDTH: usize>;

impl<V: Vector, const WIDTH: usize> Routine<V> for Pack<WIDTH> {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    unsafe fn run(operands: &Operands<V::Real>) -> bool {
        let Operands { b, c, k, n, b_stride, last, .. } = *operands;
        for p in 0..k {
            for w in 0..WIDTH {
                let column = last.min(w * V::LANES);
                // SAFETY: the caller vouches for the CPU, and for `k` rows that hold a vector at `last`.
                unsafe { V::load(b.add(p * b_stride + column)).store(c.add(p * n + column)) };
            }
        }
        false
    }
}

pub fn routine<V: Vector>(width: usize) -> Compiled<V::Real> {
    match width {
        ..=3 => V::run::<Pack<3>>,
        4 | 5 => V::run::<Pack<5>>,
        _ => unreachable!("no panel has {width} vectors"),
    }
}
