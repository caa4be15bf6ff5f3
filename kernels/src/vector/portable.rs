//! Vectors as plain arrays, for any CPU. Tests also model AVX-512 with them.

use std::marker::PhantomData;

use super::{DEPTH, MicroTile, PLAIN_MICRO_TILE, Routine, Transpose, Vector};
use crate::real::Real;

/// Everything about an array vector but its arithmetic.
pub trait Layout<T: Real>: Copy {
    type Narrower: Vector<Real = T>;
    type Column: Transpose<Real = T>;
    const TILE_ROWS: &[usize];
    const ODD_TILE_ROWS: &[usize] = &[];
    const MICRO_TILE: MicroTile = PLAIN_MICRO_TILE;
}

#[derive(Clone, Copy)]
pub struct Array<T, const LANES: usize, L>([T; LANES], PhantomData<L>);

pub type Scalar<T> = Array<T, 1, Single>;

/// The vectors of `Kernel::Portable`. Every aarch64 has NEON, and the compiler fails to find it in the arrays.
#[cfg(target_arch = "aarch64")]
pub use super::neon::{F32x4 as F32, F64x2 as F64};
#[cfg(not(target_arch = "aarch64"))]
pub type F32 = Scalar<f32>;
#[cfg(not(target_arch = "aarch64"))]
pub type F64 = Scalar<f64>;

#[derive(Clone, Copy)]
pub struct Single;

impl<T: Real> Layout<T> for Single {
    type Narrower = Scalar<T>;
    type Column = Scalar<T>;
    // On an x86 without FMA each multiply-add is a call, so larger tiles would only add code.
    const TILE_ROWS: &[usize] = if cfg!(target_arch = "x86_64") { &[2, 2] } else { &[8, 4, 4] };
}

impl<T: Real, const LANES: usize, L: Layout<T>> Vector for Array<T, LANES, L> {
    type Real = T;
    type Narrower = L::Narrower;
    type Column = L::Column;
    const LANES: usize = LANES;
    const TILE_ROWS: &[usize] = L::TILE_ROWS;
    const ODD_TILE_ROWS: &[usize] = L::ODD_TILE_ROWS;
    const MOST_ODD_COLUMNS: usize = LANES / 2;
    const MICRO_TILE: MicroTile = L::MICRO_TILE;

    unsafe fn run<R: Routine<Self>>(operands: &R::Operands) -> bool {
        // SAFETY: the caller vouches for the operands.
        unsafe { R::run(operands) }
    }

    #[inline(always)]
    unsafe fn splat(value: T) -> Self {
        Array([value; LANES], PhantomData)
    }

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller vouches for `LANES` elements, and an array is aligned as they are.
        Array(unsafe { *from.cast() }, PhantomData)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: as for `load`.
        unsafe { *to.cast() = self.0 }
    }

    #[inline(always)]
    unsafe fn add(mut self, other: Self) -> Self {
        for lane in 0..LANES {
            self.0[lane] = self.0[lane] + other.0[lane];
        }
        self
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, mut sum: Self) -> Self {
        for lane in 0..LANES {
            sum.0[lane] = self.0[lane].mul_add(factor.0[lane], sum.0[lane]);
        }
        sum
    }

    #[inline(always)]
    unsafe fn has_nan(self) -> bool {
        self.0.iter().fold(false, |found, lane| found | lane.is_nan())
    }
}

impl<T: Real, const LANES: usize, L: Layout<T>> Transpose for Array<T, LANES, L> {
    #[inline(always)]
    unsafe fn load_columns(from: *const T, stride: usize) -> [Self; DEPTH] {
        // SAFETY: the caller vouches for `DEPTH` elements in each of `LANES` rows.
        let element = |row: usize, column: usize| unsafe { *from.add(row * stride + column) };
        std::array::from_fn(|column| Array(std::array::from_fn(|row| element(row, column)), PhantomData))
    }
}
