//! Runs a plan over every product of a real batch.

use bytemuck::Zeroable;

use super::batch::Batch;
use super::plan::{self, Source, Stack};
use super::routine::Operands;
use crate::real::canonicalise_nans;
use crate::shape::Shape;
use crate::vector::{CACHE_LINE, Vector};

/// Tiny products go through each routine in groups of this size, which stay in the first-level cache.
const GROUP_BYTES: usize = 8 * 1024;

/// A batch larger than this is taken to come from memory, and not from cache.
const COLD_BYTES: usize = 320 * 1024;

/// Rows of a tall matrix that are multiplied at a time, so that they stay in cache for every panel.
const BAND: usize = 192;

/// # Safety
/// The CPU must have `V`'s instructions.
pub unsafe fn multiply_in_bands<V: Vector>(batch: Batch<V::Real>) {
    let batch = batch.joined();
    let (Shape { m, k, n }, [a_step, b_step, _]) = (batch.shape(), batch.steps());
    let run = |m, a: &[V::Real], b: &[V::Real], c: &mut [V::Real]| {
        if let Some(batch) = Batch::new(Shape { m, k, n }, 1, a, b, c) {
            // SAFETY: the caller vouches for the CPU.
            unsafe { multiply::<V>(batch) }
        }
    };
    let (a, b, c) = batch.into_slices();
    if m <= BAND {
        return run(m, a, b, c);
    }
    let banded = m - m % BAND;
    for (index, c) in c.chunks_exact_mut(m * n).enumerate() {
        let (a, a_rest) = a[index * a_step..][..m * k].split_at(banded * k);
        let (c, c_rest) = c.split_at_mut(banded * n);
        let b = &b[index * b_step..][..k * n];
        run(BAND, a, b, c);
        run(m - banded, a_rest, b, c_rest);
    }
}

/// # Safety
/// The CPU must have `V`'s instructions.
unsafe fn multiply<V: Vector>(batch: Batch<V::Real>) {
    let (Shape { m, k, n }, count, steps) = (batch.shape(), batch.count(), batch.steps());
    let stacks = plan::cover::<V>(batch.shape());

    let packed_strides = stacks.iter().filter_map(|stack| match stack.source {
        Source::Packed { stride, .. } => Some(stride),
        Source::InPlace => None,
    });
    let (mut buffer, group) = match packed_strides.max() {
        // The copy holds one product's panel.
        Some(stride) => (vec![V::Real::zeroed(); k * stride + CACHE_LINE], 1),
        None => (Vec::new(), (GROUP_BYTES / ((m * k + k * n + m * n) * size_of::<V::Real>())).max(1)),
    };
    let copy = buffer.as_mut_ptr().wrapping_add(buffer.as_ptr().align_offset(CACHE_LINE).min(CACHE_LINE));

    let is_cold = group == 1 && count * steps.iter().sum::<usize>() * size_of::<V::Real>() > COLD_BYTES;
    let (a, b, c) = batch.into_slices();
    for first in (0..count).step_by(group) {
        let count = group.min(count - first);
        let (a, b) = (&a[first * steps[0]..], &b[first * steps[1]..]);
        let c = &mut c[first * steps[2]..][..count * steps[2]];
        let mut suspect = false;
        for &Stack { routine, row, tiles, column, last, source } in &stacks {
            let (a, b, c) = (a[row * k..].as_ptr(), b[column..].as_ptr(), c[row * n + column..].as_mut_ptr());
            let next = [a.wrapping_add(steps[0]), b.wrapping_add(steps[1] + row * k)];
            let ahead = (is_cold && column == 0).then_some(next);
            let mut operands = Operands { a, b, c, k, n, b_stride: n, last, tiles, count, steps, ahead };
            if let Source::Packed { stride, pack } = source {
                if let Some(pack) = pack {
                    // SAFETY: as below, and the buffer has room for `k` rows of `stride` after `copy`.
                    unsafe { pack(&Operands { c: copy, n: stride, ..operands }) };
                }
                (operands.b, operands.b_stride) = (copy, stride);
            }
            // SAFETY: the caller vouches for the CPU, `Batch` for the slices and the plan for the tiles.
            suspect |= unsafe { routine(&operands) };
        }
        if suspect {
            canonicalise_nans(c);
        }
    }
}
