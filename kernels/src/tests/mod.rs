//! Inside the crate, because the models of x86's vectors implement its private traits.

mod accuracy;
mod fenced;
mod model;
mod reference;
mod small;
mod strided;

use bytemuck::{Zeroable, cast_slice_mut};

use crate::Element;
use crate::real::Real;

/// Runs a generic function for each of the four element types.
macro_rules! for_every_type {
    ($function:ident($($argument:expr),*)) => {
        $function::<f32>($($argument),*);
        $function::<f64>($($argument),*);
        $function::<crate::Complex<f32>>($($argument),*);
        $function::<crate::Complex<f64>>($($argument),*);
    };
}
use for_every_type;

trait Float: Real + Into<f64> {
    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    fn nearest(value: f64) -> Self {
        value
    }
}

/// A linear congruential generator, from its seed.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        (self.fraction() * limit as f64) as usize
    }

    fn fraction(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    fn elements<T: Element<Part: Float>>(&mut self, len: usize, part: impl Fn(&mut Self) -> f64) -> Vec<T> {
        let mut elements = vec![Zeroable::zeroed(); len];
        cast_slice_mut(&mut elements).fill_with(|| T::Part::nearest(part(self)));
        elements
    }
}

fn ordinary(random: &mut Random) -> f64 {
    random.fraction() * 2.0 - 1.0
}

/// Rare enough that many tiles have only one, or none.
fn sometimes_special(random: &mut Random) -> f64 {
    let odd_nan = f64::from_bits(0xfffc_1234_0000_0001);
    let special = [odd_nan, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1e-42, 1e-310, 3e38, 1e308];
    special.get(random.below(1500)).copied().unwrap_or_else(|| ordinary(random))
}
