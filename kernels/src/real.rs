//! The two real types, which are all that the inner loops know.

use std::ops::{Add, Neg, Sub};

use bytemuck::Pod;

pub trait Real: Pod + Add<Output = Self> + Sub<Output = Self> + Neg<Output = Self> {
    /// Spelled out in bits, because Rust promises none for `NAN`. These are numpy's.
    const CANONICAL_NAN: Self;
    fn is_nan(self) -> bool;
    fn mul_add(self, factor: Self, sum: Self) -> Self;
    fn is_finite(self) -> bool;

    /// CPUs disagree on the sign and payload of the NaNs that they produce, so all are written as one.
    #[inline(always)]
    fn canonical(self) -> Self {
        if self.is_nan() { Self::CANONICAL_NAN } else { self }
    }
}

macro_rules! real {
    ($real:ident, $nan:literal) => {
        impl Real for $real {
            const CANONICAL_NAN: Self = $real::from_bits($nan);

            #[inline(always)]
            fn is_nan(self) -> bool {
                $real::is_nan(self)
            }

            #[inline(always)]
            fn is_finite(self) -> bool {
                $real::is_finite(self)
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, sum: Self) -> Self {
                $real::mul_add(self, factor, sum)
            }
        }
    };
}

real!(f32, 0x7fc0_0000);
real!(f64, 0x7ff8_0000_0000_0000);

pub fn canonicalise_nans<T: Real>(values: &mut [T]) {
    // Looking first vectorises, and leaves clean cache lines clean.
    if values.iter().fold(false, |found, value| found | value.is_nan()) {
        values.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = T::CANONICAL_NAN);
    }
}
