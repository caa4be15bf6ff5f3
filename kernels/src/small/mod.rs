//! Stacks of tiny matrices. Copying them would cost as much as multiplying them, so each batch gets a plan that
//! covers the result with tiles of just the right sizes, and the operands are mostly read where they lie.

mod batch;
mod column;
mod complex;
mod execute;
mod odd_tile;
mod pack;
mod plan;
mod routine;
mod tile;

pub use self::batch::Batch;
use crate::vector::Vector;

/// The most elements in `b`, so that it stays in the second-level cache.
const LARGEST_B: usize = 128 * 128;

/// Whether products with this inner size and this many columns are best multiplied whole, many at a time. No
/// result depends on it.
pub fn is_small(k: usize, n: usize) -> bool {
    k.saturating_mul(n) <= LARGEST_B
}

/// Sums each element as one chain.
///
/// # Safety
/// The CPU must have `V`'s instructions.
pub unsafe fn multiply<V: Vector>(batch: Batch<V::Real>) {
    // SAFETY: the caller vouches for the CPU.
    let real = |batch: Batch<V::Real>| unsafe { execute::multiply_in_bands::<V>(batch) };
    if batch.parts() == 1 { real(batch) } else { complex::multiply(real, batch) }
}
