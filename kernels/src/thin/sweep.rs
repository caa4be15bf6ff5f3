//! A matrix with contiguous columns times a vector. Here each lane of the sum is a whole column in the workspace,
//! to which columns of the matrix are added.

use bytemuck::Zeroable;

use crate::matrix::cut;
use crate::order::{LANES_BLOCK, LANES_BYTES};
use crate::problem::Problem;
use crate::vector::{Routine, Vector, prefetch};
use crate::workspace::Workspace;

/// How much of each column is taken at a time. All the lanes then fit the second-level cache.
const STRIP_BYTES: usize = 4096;

/// Terms that are added to a lane for each time that it is loaded and stored.
const TERMS_AT_ONCE: usize = 4;

/// Columns with fewer real numbers than this are fetched a whole round of the lanes ahead.
const SHORT_COLUMN: usize = 128;

/// # Safety
/// The CPU must have `V`'s instructions.
pub unsafe fn multiply<V: Vector>(problem: Problem<V::Real>, workspace: &mut Workspace) {
    let Problem { a, b, c, accumulate, .. } = problem;
    assert!(a.has_contiguous_columns() && b.rows == a.columns);
    let (mut c, parts) = (c.transposed(), a.parts);
    // A complex product has one set of lanes for the vector's real parts, and one for its imaginary parts.
    let lanes = LANES_BYTES / size_of::<V::Real>() / parts;
    let strip = (STRIP_BYTES / size_of::<V::Real>() / parts).min(a.rows);
    let stride = (strip * parts).next_multiple_of(V::LANES) + V::LANES;
    let [sums] = workspace.slices([parts * lanes * stride]);
    for inner in cut(a.columns, LANES_BLOCK / parts) {
        let b = b.block(inner.clone(), 0..1);
        for rows in cut(a.rows, strip) {
            let a = a.block(rows.clone(), inner.clone());
            let operands = Operands {
                a: a.data().as_ptr(),
                a_end: a.data().as_ptr_range().end,
                a_stride: a.column_stride,
                b: b.data().as_ptr(),
                b_stride: b.row_stride,
                depth: inner.len(),
                length: rows.len() * parts,
                parts,
                lanes,
                sums: sums.as_mut_ptr(),
                stride,
            };
            // SAFETY: the caller vouches for the CPU and `Matrix` for the blocks, and `sums` holds every lane.
            unsafe { V::run::<Sweep>(&operands) };
            let (by_real, by_imaginary) = sums.split_at_mut(lanes * stride);
            let totals = &mut by_real[..operands.length];
            if parts == 2 {
                for (total, &[re, im]) in totals.as_chunks_mut().0.iter_mut().zip(by_imaginary.as_chunks().0)
                {
                    *total = [total[0] + -im, total[1] + re];
                }
            }
            // Every zero is made +0, as in a dot product.
            totals.iter_mut().for_each(|total| *total = *total + Zeroable::zeroed());
            c.put_row(0, rows.start, totals, accumulate || inner.start > 0);
        }
    }
}

/// All distances count real numbers.
struct Operands<T> {
    /// `depth` columns of `length` numbers.
    a: *const T,
    /// The end of the slice that they lie in.
    a_end: *const T,
    a_stride: usize,
    /// `depth` elements of `parts` numbers.
    b: *const T,
    b_stride: usize,
    depth: usize,
    length: usize,
    parts: usize,
    lanes: usize,
    /// For each part, `lanes` columns that hold `length` numbers in whole vectors. The first one gets the total.
    sums: *mut T,
    stride: usize,
}

struct Sweep;

impl<V: Vector> Routine<V> for Sweep {
    type Operands = Operands<V::Real>;

    #[inline(always)]
    unsafe fn run(operands: &Self::Operands) -> bool {
        let Operands { depth, length, parts, lanes, sums, stride, .. } = *operands;
        // SAFETY: the caller vouches for the CPU and for the operands, and no term is past `depth`.
        unsafe {
            let mut first = 0;
            while first + TERMS_AT_ONCE * lanes <= depth {
                for term in first..first + lanes {
                    Self::add_terms::<V, TERMS_AT_ONCE>(operands, term);
                }
                first += TERMS_AT_ONCE * lanes;
            }
            for term in first..depth {
                Self::add_terms::<V, 1>(operands, term);
            }
            for part in 0..parts {
                let sums = sums.add(part * lanes * stride);
                // A lane that got no term is zero, and is left out.
                let mut used = lanes.min(depth);
                while used > 1 {
                    let half = used.next_power_of_two() / 2;
                    for lane in half..used {
                        let (upper, lower) = (sums.add(lane * stride), sums.add((lane - half) * stride));
                        for vector in 0..length.div_ceil(V::LANES) {
                            let at = vector * V::LANES;
                            V::load(lower.add(at)).add(V::load(upper.add(at))).store(lower.add(at));
                        }
                    }
                    used = half;
                }
            }
        }
        false
    }
}

impl Sweep {
    /// Adds the term `first` to its lane, and then the next ones of that lane.
    #[inline(always)]
    unsafe fn add_terms<V: Vector, const TERMS: usize>(operands: &Operands<V::Real>, first: usize) {
        let Operands { a, a_end, a_stride, b, b_stride, length, parts, lanes, sums, stride, .. } = *operands;
        // The processor looks ahead neither to the next long column, nor far enough among short ones.
        let ahead = a_stride * if length < SHORT_COLUMN { TERMS_AT_ONCE * lanes } else { 1 };
        // SAFETY: as for `run`.
        unsafe {
            for part in 0..parts {
                let sums = sums.add((part * lanes + (first & (lanes - 1))) * stride);
                let (mut columns, mut factors) = ([a; TERMS], [V::zero(); TERMS]);
                for t in 0..TERMS {
                    columns[t] = a.add((first + t * lanes) * a_stride);
                    factors[t] = V::splat(*b.add((first + t * lanes) * b_stride + part));
                }
                let mut at = 0;
                while at < length {
                    let mut sum = if first < lanes { V::zero() } else { V::load(sums.add(at)) };
                    for column in columns {
                        prefetch(column.wrapping_add(ahead + at));
                    }
                    if at + V::LANES <= length {
                        for t in 0..TERMS {
                            sum = V::load(columns[t].add(at)).mul_add(factors[t], sum);
                        }
                    } else {
                        for t in 0..TERMS {
                            sum = V::load_before(columns[t].add(at), a_end).mul_add(factors[t], sum);
                        }
                    }
                    sum.store(sums.add(at));
                    at += V::LANES;
                }
            }
        }
    }
}
