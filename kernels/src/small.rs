//! The entry to the small kernels: checks the call, and turns complex products into real ones.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::batch::Batch;
use crate::complex;
use crate::dispatch::Dispatch;
use crate::element::Element;
use crate::kernel::Kernel;
use crate::shape::Shape;

/// The most elements in `b`, so that it stays in the second-level cache.
const LARGEST_B: usize = 128 * 128;

/// Whether products with this inner size and this many columns belong to [`multiply_small`].
pub fn is_small(k: usize, n: usize) -> bool {
    k.saturating_mul(n) <= LARGEST_B
}

/// Overwrites `c` with `c.len() / (m * n)` products. `a` holds that many m×k matrices, or exactly one, which
/// is then used for all; the same goes for `b`.
///
/// # Panics
/// If this CPU lacks `kernel`, or a slice does not fit `shape`.
pub fn multiply_small<T: Element>(kernel: Kernel, shape: Shape, a: &[T], b: &[T], c: &mut [T]) {
    assert!(kernel.is_available(), "this CPU cannot run the {} kernel", kernel.name());
    // SAFETY: the CPU has the kernel.
    multiply_by(|batch| unsafe { T::Part::dispatch(kernel, batch) }, shape, a, b, c);
}

/// Turns products of any element type into batches of real ones, for `real`.
pub fn multiply_by<T: Element>(real: impl Fn(Batch<T::Part>), shape: Shape, a: &[T], b: &[T], c: &mut [T]) {
    let Some(batch) = Batch::new(shape, a, b, c) else {
        return c.fill(T::zeroed());
    };
    if T::IS_COMPLEX {
        complex::multiply(real, batch);
    } else if let Some(batch) = Batch::new(shape, cast_slice(a), cast_slice(b), cast_slice_mut(c)) {
        real(batch);
    }
}
