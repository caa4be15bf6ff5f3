//! Picks the vectors that go with a kernel and a real type.

use crate::batch::Batch;
use crate::execute::multiply_in_bands;
use crate::kernel::Kernel;
use crate::real::Real;
use crate::vector::portable;
#[cfg(target_arch = "x86_64")]
use crate::vector::x86;

/// Not generic, so that the kernels are compiled once, here, and not in each crate that calls them.
pub trait Dispatch: Real {
    /// # Safety
    /// The CPU must have `kernel`.
    unsafe fn dispatch(kernel: Kernel, batch: Batch<Self>);
}

macro_rules! dispatch {
    ($real:ty, $avx512:ty, $avx2:ty, $portable:ty) => {
        impl Dispatch for $real {
            #[inline(never)]
            unsafe fn dispatch(kernel: Kernel, batch: Batch<Self>) {
                // SAFETY: each arm's vectors need only its kernel, which the caller vouches for.
                unsafe {
                    match kernel {
                        #[cfg(target_arch = "x86_64")]
                        Kernel::Avx512 => multiply_in_bands::<$avx512>(batch),
                        #[cfg(target_arch = "x86_64")]
                        Kernel::Avx2 => multiply_in_bands::<$avx2>(batch),
                        _ => multiply_in_bands::<$portable>(batch),
                    }
                }
            }
        }
    };
}

dispatch!(f32, x86::F32x16, x86::F32x8, portable::F32);
dispatch!(f64, x86::F64x8, x86::F64x4, portable::F64);
