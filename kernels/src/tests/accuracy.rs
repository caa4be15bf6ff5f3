//! Long sums against exact ones.

use super::Random;
use crate::{Kernel, LONGEST_RUN, Multiplier, Order, PartialSums, Shape, Strided, StridedMut};

/// The first element of a product whose rows are all `terms` and whose columns are all ones, cut as jobs cut it.
fn sum(terms: &[f32], m: usize, n: usize) -> f64 {
    let order = Order::of::<f32>(Shape { m, k: terms.len(), n });
    let (mut multiplier, mut sums, mut c) = (Multiplier::new(Kernel::best()), PartialSums::new(1), [0.0]);
    for run in terms.chunks(LONGEST_RUN) {
        let (shape, ones) = (Shape { m: 1, k: run.len(), n: 1 }, Strided::by_rows(&[1.0], 0));
        multiplier.multiply(
            order,
            shape,
            Strided::by_rows(run, 0),
            ones,
            StridedMut::by_rows(&mut c, 1),
            false,
        );
        sums.add(&c);
    }
    sums.finish(&mut c);
    c[0].into()
}

#[test]
fn sixteen_thousand_tenths_make_sixteen_hundred() {
    // One chain gives 1599.76.
    for [m, n] in [[1, 1], [100, 1], [1, 100], [4, 4], [100, 100]] {
        let total = sum(&[0.1; 16_000], m, n);
        assert!((total - 1600.0).abs() < 0.01, "{total} for {m} rows and {n} columns");
    }
}

#[test]
fn the_error_does_not_grow_with_the_length() {
    let terms: Vec<f32> = Random(5).elements(3_000_000, Random::fraction);
    for k in [100, 3000, 100_000, terms.len()] {
        let exact: f64 = terms[..k].iter().copied().map(f64::from).sum();
        for (size, most_error) in [(1, 2.0), (100, 8.0)] {
            let error = (sum(&terms[..k], size, size) / exact - 1.0).abs() / f64::from(f32::EPSILON);
            assert!(error < most_error, "{error} times epsilon for {k} terms, with {size} rows and columns");
        }
    }
}

#[test]
fn partial_sums_keep_what_rounding_drops_and_pass_infinities_on() {
    let (inf, odd_nan) = (f32::INFINITY, f32::from_bits(0xffc0_0001));
    let (mut sums, mut result) = (PartialSums::new(5), [0.0; 5]);
    sums.add(&[1.0, inf, inf, 3e38, odd_nan]);
    sums.add(&[1e10, 1.0, -inf, 3e38, 1.0]);
    sums.add(&[-1e10, 1.0, 1.0, 1.0, 1.0]);
    sums.finish(&mut result);
    assert_eq!(
        result.map(f32::to_bits),
        [1f32.to_bits(), inf.to_bits(), 0x7fc0_0000, inf.to_bits(), 0x7fc0_0000]
    );
}
