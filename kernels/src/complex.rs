//! Complex products as real ones.
//!
//! A complex m×k matrix already is a real m×2k one. Follow each row of `b` with that row times i, and the real
//! product with this 2k×2n matrix is the complex one, with no operation wasted.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use crate::batch::Batch;
use crate::element::Element;
use crate::real::Real;
use crate::shape::Shape;

/// Tiny matrices are expanded several at a time, to share the cost of planning.
const GROUP_BYTES: usize = 32 * 1024;

pub fn multiply<T: Element>(real: impl Fn(Batch<T::Part>), batch: Batch<T>) {
    let Shape { m, k, n } = batch.shape();
    let [a_step, b_step, c_step] = batch.steps();
    let count = batch.count();
    let group =
        if b_step == 0 { count } else { (GROUP_BYTES / (2 * b_step * size_of::<T>())).clamp(1, count) };
    let (a, b, c) = batch.into_slices();
    let mut expanded = vec![T::Part::zeroed(); 4 * (k * n + (group - 1) * b_step)];
    for (first, c) in (0..).step_by(group).zip(c.chunks_mut(group * c_step)) {
        let last = first + c.len() / c_step - 1;
        let a = &a[first * a_step..last * a_step + m * k];
        let b = &b[first * b_step..last * b_step + k * n];
        let expanded = &mut expanded[..4 * b.len()];
        expand(cast_slice(b), 2 * n, expanded);
        let shape = Shape { m, k: 2 * k, n: 2 * n };
        if let Some(batch) = Batch::new(shape, cast_slice(a), expanded, cast_slice_mut(c)) {
            real(batch);
        }
    }
}

fn expand<T: Real>(b: &[T], row_len: usize, expanded: &mut [T]) {
    for (row, pair) in b.chunks_exact(row_len).zip(expanded.chunks_exact_mut(2 * row_len)) {
        let (same, turned) = pair.split_at_mut(row_len);
        let targets = same.as_chunks_mut().0.iter_mut().zip(turned.as_chunks_mut().0);
        for (&[re, im], (same, turned)) in row.as_chunks().0.iter().zip(targets) {
            *same = [re, im];
            *turned = [-im, re];
        }
    }
}
