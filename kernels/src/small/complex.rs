//! Complex products as real ones.
//!
//! A complex m×k matrix already is a real m×2k one. Follow each row of `b` with that row times i, and the real
//! product with this 2k×2n matrix is the complex one, with no operation wasted.

use super::batch::Batch;
use crate::pack::expand_row;
use crate::real::Real;
use crate::shape::Shape;

/// Tiny matrices are expanded several at a time, to share the cost of planning.
const GROUP_BYTES: usize = 32 * 1024;

pub fn multiply<T: Real>(real: impl Fn(Batch<T>), batch: Batch<T>) {
    let Shape { m, k, n } = batch.shape();
    let [a_step, b_step, c_step] = batch.steps();
    let count = batch.count();
    let group =
        if b_step == 0 { count } else { (GROUP_BYTES / (2 * b_step * size_of::<T>())).clamp(1, count) };
    let (a, b, c) = batch.into_slices();
    let mut expanded = vec![T::zeroed(); 2 * (2 * k * n + (group - 1) * b_step)];
    for (first, c) in (0..).step_by(group).zip(c.chunks_mut(group * c_step)) {
        let last = first + c.len() / c_step - 1;
        let a = &a[first * a_step..last * a_step + 2 * m * k];
        let b = &b[first * b_step..last * b_step + 2 * k * n];
        let expanded = &mut expanded[..2 * b.len()];
        for (row, pair) in b.chunks_exact(2 * n).zip(expanded.chunks_exact_mut(4 * n)) {
            let (same, turned) = pair.split_at_mut(2 * n);
            expand_row(row.as_chunks().0.iter().copied(), same, turned);
        }
        if let Some(batch) = Batch::new(Shape { m, k: 2 * k, n: 2 * n }, 1, a, expanded, c) {
            real(batch);
        }
    }
}
