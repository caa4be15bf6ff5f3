//! Dot products of contiguous rows. Here the lanes of the sum are the lanes of a few vectors.

use bytemuck::Zeroable;

use crate::order::LANES_BYTES;
use crate::vector::{MOST_LANES, Routine, Vector};

/// `count` contiguous rows of real numbers, which start `stride` apart.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub data: &'a [T],
    pub stride: usize,
    pub count: usize,
}

/// Fills `sums` with the dot product of the first `depth` terms of each left row and each right one.
///
/// With `is_complex`, the right rows come in pairs: a complex row, and that row times i. A pair gives the real and
/// the imaginary part of one complex dot product.
///
/// # Safety
/// The CPU must have `V`'s instructions.
pub unsafe fn multiply<V: Vector>(
    left: Rows<V::Real>,
    right: Rows<V::Real>,
    depth: usize,
    is_complex: bool,
    sums: &mut [V::Real],
) {
    let checked = |rows: Rows<V::Real>| {
        (rows.data[..(rows.count - 1) * rows.stride + depth].as_ptr(), rows.stride, rows.count)
    };
    let sums = sums[..left.count * right.count].as_mut_ptr();
    let operands = Operands { left: checked(left), right: checked(right), depth, is_complex, sums };
    macro_rules! with_vectors {
        ($($vectors:literal)*) => {$(
            if const { $vectors * V::LANES * size_of::<V::Real>() == LANES_BYTES } {
                // SAFETY: the caller vouches for the CPU, and the slices were just checked.
                unsafe { V::run::<Dot<$vectors>>(&operands) };
                return;
            }
        )*};
    }
    with_vectors!(4 8 16 32 64);
    unreachable!("no vector has {} lanes", V::LANES)
}

/// Each side is the start, stride and count of rows that hold `depth` terms. `sums` has room for every pair.
struct Operands<T> {
    left: (*const T, usize, usize),
    right: (*const T, usize, usize),
    depth: usize,
    is_complex: bool,
    sums: *mut T,
}

/// The lanes of the sum fill `VECTORS` vectors.
struct Dot<const VECTORS: usize>;

impl<V: Vector, const VECTORS: usize> Routine<V> for Dot<VECTORS> {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    unsafe fn run(operands: &Self::Operands) -> bool {
        let Operands { left: (a, a_stride, rows), right: (b, b_stride, columns), depth, is_complex, sums } =
            *operands;
        for row in 0..rows {
            for column in 0..columns {
                // SAFETY: the caller vouches for the CPU and for the operands.
                unsafe {
                    let lanes = Self::lanes::<V>(a.add(row * a_stride), b.add(column * b_stride), depth);
                    let [even, odd] = Self::halve(lanes);
                    // For x + iy times u + iv, the two lanes hold xu and yv, or with the second row −xv and yu.
                    let total = match (is_complex, column % 2) {
                        (false, _) => even + odd,
                        (true, 0) => even - odd,
                        (true, _) => odd - even,
                    };
                    // The zeros that pad the last vector can turn −0 into +0, so every zero is made +0.
                    *sums.add(row * columns + column) = total + Zeroable::zeroed();
                }
            }
        }
        false
    }
}

#[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
impl<const VECTORS: usize> Dot<VECTORS> {
    #[inline(always)]
    unsafe fn lanes<V: Vector>(a: *const V::Real, b: *const V::Real, depth: usize) -> [V; VECTORS] {
        let round = VECTORS * V::LANES;
        // SAFETY: as for `run`, which points `a` and `b` at `depth` terms.
        unsafe {
            let mut sums = [V::zero(); VECTORS];
            for turn in 0..depth / round {
                for v in 0..VECTORS {
                    let at = turn * round + v * V::LANES;
                    sums[v] = V::load(a.add(at)).mul_add(V::load(b.add(at)), sums[v]);
                }
            }
            for v in 0..VECTORS {
                let at = depth - depth % round + v * V::LANES;
                if at + V::LANES <= depth {
                    sums[v] = V::load(a.add(at)).mul_add(V::load(b.add(at)), sums[v]);
                } else if at < depth {
                    let count = depth - at;
                    sums[v] =
                        V::load_first(a.add(at), count).mul_add(V::load_first(b.add(at), count), sums[v]);
                }
            }
            sums
        }
    }

    /// Adds the upper half of the lanes to the lower, until two are left.
    #[inline(always)]
    unsafe fn halve<V: Vector>(mut sums: [V; VECTORS]) -> [V::Real; 2] {
        let mut lanes: [V::Real; MOST_LANES] = Zeroable::zeroed();
        let vectors_left = 2usize.div_ceil(V::LANES);
        // SAFETY: the caller vouches for the CPU, and the array holds any vector, or two of one lane.
        unsafe {
            for halving in 1..(VECTORS / vectors_left).ilog2() + 1 {
                for v in 0..VECTORS / 2 {
                    if v < VECTORS >> halving {
                        sums[v] = sums[v].add(sums[v + (VECTORS >> halving)]);
                    }
                }
            }
            for v in 0..vectors_left {
                sums[v].store(lanes.as_mut_ptr().add(v));
            }
        }
        for half in [8, 4, 2] {
            if half < V::LANES {
                for lane in 0..half {
                    lanes[lane] = lanes[lane] + lanes[lane + half];
                }
            }
        }
        [lanes[0], lanes[1]]
    }
}
