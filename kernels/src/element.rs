//! The four element types.

use std::fmt::Debug;

use bytemuck::Pod;
use num_complex::Complex;

use crate::dispatch::Dispatch;

/// What a matrix may hold: `f32`, `f64`, `Complex<f32>` or `Complex<f64>`.
pub trait Element: Pod + Send + Sync + Debug + Default + PartialEq + Sealed {}

impl Element for f32 {}
impl Element for f64 {}
impl Element for Complex<f32> {}
impl Element for Complex<f64> {}

pub trait Sealed {
    type Part: Dispatch;
    const IS_COMPLEX: bool;
    const ONE: Self;
}

macro_rules! made_of {
    ($real:ident) => {
        impl Sealed for $real {
            type Part = $real;
            const IS_COMPLEX: bool = false;
            const ONE: Self = 1.0;
        }

        impl Sealed for Complex<$real> {
            type Part = $real;
            const IS_COMPLEX: bool = true;
            const ONE: Self = Complex::new(1.0, 0.0);
        }
    };
}

made_of!(f32);
made_of!(f64);
