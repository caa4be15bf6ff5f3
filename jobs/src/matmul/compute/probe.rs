//! A cheap look at a computed rectangle C: Freivalds' comparison of C·x with A·(B·x), for a random x.
//!
//! The probe only raises alarms, which computing again settles exactly. So its threshold need not hold for all inputs,
//! and can be what rounding usually amounts to, not the most that it could. Inputs that cancel, overflow or hold NaN
//! exceed it, and cost time, never a strike.

use std::ops::Range;

use marla_common::Result;
use marla_kernels::{Complex, Multiplier, Order, Shape, Strided, StridedMut};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::large::{PanelReader, Step};
use crate::matmul::formula::Factors;
use crate::matmul::number::Number;
use crate::matmul::view::Rectangle;

/// In roundings of a row's length, √Σ(cⱼxⱼ)². The signs of x make errors add up as independent ones do, and a sound
/// element is off by 4 to 8 roundings of a typical one. So this is eight standard deviations or more.
const THRESHOLD: f64 = 64.0;
/// With a shorter side than this, computing again costs little more than the probe.
const LEAST_SIDE: usize = 16;
/// A column of zeros says nothing of how small its right values may be, so it weighs this much more than any other.
const WEIGHT_OF_ZEROS: f64 = 1e9;

pub fn pays(factors: &Factors) -> bool {
    let Shape { m, k, n } = factors.shape();
    m.min(k).min(n) >= LEAST_SIDE
}

/// From the first row that raises an alarm to the last.
pub fn doubtful_rows<T: Number>(
    mut reader: PanelReader<'_>,
    multiplier: &mut Multiplier,
    (part, terms): (&Rectangle, &Range<u64>),
    c: &[T],
    seed: u64,
) -> Result<Range<u64>> {
    let (height, width) = (part.height(), part.width());
    let x = weights(c, width, seed);
    let mut times = |matrix: Strided<'_, T>, vector: &[T], result: &mut [T], accumulate| {
        let shape = Shape { m: result.len(), k: vector.len(), n: 1 };
        let (vector, result) = (Strided::by_rows(vector, 1), StridedMut::by_rows(result, 1));
        multiplier.multiply(Order::of::<T>(shape), shape, matrix, vector, result, accumulate);
    };
    let (mut found, mut expected, mut bx) =
        (vec![T::zeroed(); height], vec![T::zeroed(); height], Vec::new());
    times(Strided::by_rows(c, width), &x, &mut found, false);
    reader.for_each_step(part, terms, |Step { shape, a, b, row, column, .. }| {
        bx.resize(shape.k, T::zeroed());
        times(b, &x[column..][..shape.n], &mut bx, false);
        times(a, &bx, &mut expected[row..][..shape.m], true);
    })?;

    let sizes: Vec<f64> = x.iter().map(|weight| weight.magnitude()).collect();
    let is_alarming = |&row: &usize| {
        let error = (found[row].widen() - expected[row].widen()).magnitude();
        let threshold = THRESHOLD * T::ROUNDOFF * weighted_length(&c[row * width..][..width], &sizes);
        !(threshold.is_finite() && error <= threshold)
    };
    let Some(first) = (0..height).find(is_alarming) else { return Ok(0..0) };
    let last = (first..height).rfind(is_alarming).unwrap_or(first);
    Ok(part.rows.start + first as u64..part.rows.start + last as u64 + 1)
}

/// Random, and scaled so that every column counts about the same: a small one must not hide behind a large one.
fn weights<T: Number>(c: &[T], width: usize, seed: u64) -> Vec<T> {
    let mut largest = vec![0.0; width];
    for row in c.chunks_exact(width) {
        for (largest, value) in largest.iter_mut().zip(row) {
            // An infinity would give its column the weight 0, and hide every error in it.
            let size = value.magnitude();
            *largest = if size > *largest && size < f64::INFINITY { size } else { *largest };
        }
    }
    let smallest = largest.iter().copied().filter(|&size| size > 0.0).reduce(f64::min).unwrap_or(1.0);
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let weight = |size: f64| {
        // No weight is near 0, so no column goes unchecked; and no two are equal, so equal errors do not cancel.
        let chosen = random.random_range(0.5..1.0) * if random.random() { 1.0 } else { -1.0 };
        T::narrow(Complex::from(chosen / if size > 0.0 { size } else { smallest / WEIGHT_OF_ZEROS }))
    };
    largest.into_iter().map(weight).collect()
}

fn weighted_length<T: Number>(row: &[T], sizes: &[f64]) -> f64 {
    // Several sums at once, so that the compiler may use vectors.
    const LANES: usize = 8;
    let square = |value: T, size: f64| (value.magnitude() * size) * (value.magnitude() * size);
    let ((values, last_values), (sizes, last_sizes)) = (row.as_chunks::<LANES>(), sizes.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (values, sizes) in values.iter().zip(sizes) {
        (0..LANES).for_each(|lane| sums[lane] += square(values[lane], sizes[lane]));
    }
    let last = last_values.iter().zip(last_sizes).map(|(&value, &size)| square(value, size));
    sums.into_iter().chain(last).sum::<f64>().sqrt()
}
