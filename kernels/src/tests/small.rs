//! Stacks on every kernel against the reference, bit for bit.

use std::io::Write;
use std::panic::catch_unwind;

use bytemuck::{cast_slice, cast_slice_mut};

use super::fenced::Fenced;
use super::model::Modelled;
use super::{Random, for_every_type, ordinary, reference, sometimes_special};
use crate::dispatch::{self, Work};
use crate::small::Batch;
use crate::workspace::Workspace;
use crate::{Complex, Element, Kernel, Multiplier, Order, Shape, is_small};

fn multiply_stack<T: Element>(kernel: Kernel, shape: Shape, a: &[T], b: &[T], c: &mut [T]) {
    Multiplier::new(kernel).multiply_stack(Order::of::<T>(shape), shape, a, b, c);
}

/// With odd tiles as on AMD's processors, and without as on Intel's.
fn multiply_by_model<T: Element<Part: Modelled>>(
    odd_tiles: bool,
    shape: Shape,
    a: &[T],
    b: &[T],
    c: &mut [T],
) {
    let Some(batch) = Batch::new(shape, T::PARTS, cast_slice(a), cast_slice(b), cast_slice_mut(c)) else {
        return c.fill(T::default());
    };
    let run = match odd_tiles {
        true => dispatch::run::<<T::Part as Modelled>::Avx512<true>>,
        false => dispatch::run::<<T::Part as Modelled>::Avx512<false>>,
    };
    // SAFETY: plain arrays need no special instructions.
    unsafe { run(Work::Stack(Order::of::<T>(shape), batch), &mut Workspace::default()) };
}

/// Multiplies `counts` matrices with each kernel and the model, against either fence.
fn check<T: Element<Part: Modelled>>(shape: Shape, counts: [usize; 2], values: fn(&mut Random) -> f64) {
    let Shape { m, k, n } = shape;
    let count = counts[0].max(counts[1]);
    let mut random = Random((m << 32 | k << 16 | n) as u64);
    let a: Vec<T> = random.elements(counts[0] * m * k, values);
    let b: Vec<T> = random.elements(counts[1] * k * n, values);
    let stale: Vec<T> = random.elements(count * m * n, |_| 77.0);
    let product = |at| reference::product(shape, &a[at % counts[0] * m * k..], &b[at % counts[1] * k * n..]);
    let expected: Vec<T::Part> = (0..count).flat_map(product).collect();
    let [mut for_a, mut for_b, mut for_c] = [&a, &b, &stale].map(|all| Fenced::new(size_of_val(&all[..])));
    let real = Kernel::available().into_iter().map(|kernel| (Some(kernel), false));
    for (kernel, odd_tiles) in real.chain([(None, false), (None, true)]) {
        for at_end in [false, true] {
            let (a, b, c) = (for_a.place(&a, at_end), for_b.place(&b, at_end), for_c.place(&stale, at_end));
            match kernel {
                Some(kernel) => multiply_stack(kernel, shape, a, b, c),
                None => multiply_by_model(odd_tiles, shape, a, b, c),
            }
            let (name, element) = (kernel.map_or("the model", Kernel::name), std::any::type_name::<T>());
            let same = cast_slice::<_, u8>(c) == cast_slice::<_, u8>(&expected);
            assert!(same, "{name} differs for {element}, {shape:?}, {counts:?} matrices");
        }
    }
}

#[test]
fn a_kernel_that_this_cpu_lacks_panics() {
    for kernel in Kernel::FASTEST_FIRST.into_iter().filter(|kernel| !Kernel::available().contains(kernel)) {
        // Straight to stderr, which the test harness does not capture.
        writeln!(std::io::stderr(), "\nWARNING: THE {} KERNEL WAS NOT RUN: this CPU lacks it", kernel.name())
            .unwrap();
        let shape = Shape { m: 1, k: 1, n: 1 };
        assert!(catch_unwind(|| multiply_stack(kernel, shape, &[1.0f32], &[1.0], &mut [0.0])).is_err());
    }
    assert_eq!(Kernel::best(), Kernel::available()[0]);
}

#[test]
fn every_tile_matches_the_reference() {
    for m in (1..=17).chain([24, 33, 41]) {
        for n in 1..=90 {
            for_every_type!(check(Shape { m, k: 1 + (m + n + n / 8) % 9, n }, [2, 2], ordinary));
        }
    }
}

#[test]
fn large_packed_thin_and_tall_shapes_match_the_reference() {
    let squares = [33, 50, 64, 65, 66, 67, 71, 85, 97, 100, 128].map(|size| [size; 3]);
    let others = [
        [33, 127, 113],
        [35, 1000, 1],
        [1, 1000, 1],
        [32, 1000, 3],
        [32, 300, 35],
        [37, 300, 54],
        [32, 300, 26],
        [40, 700, 9],
        [32, 500, 17],
        [3, 1, 5000],
        [37, 256, 54],
        [32, 256, 26],
        [32, 250, 17],
    ];
    let tall = [[192, 5, 9], [193, 5, 9], [384, 4, 1], [1001, 7, 17]];
    for [m, k, n] in squares.into_iter().chain(others).chain(tall) {
        assert!(is_small(k, n));
        for_every_type!(check(Shape { m, k, n }, [2, 2], ordinary));
    }
    assert!(!is_small(129, 129) && !is_small(usize::MAX, 2));
}

#[test]
fn either_side_may_be_broadcast() {
    for [m, k, n, count] in
        [[1, 1, 1, 3000], [2, 2, 2, 1001], [5, 7, 3, 200], [33, 33, 33, 7], [200, 4, 9, 3]]
    {
        for counts in [[count, count], [1, count], [count, 1]] {
            for_every_type!(check(Shape { m, k, n }, counts, ordinary));
        }
    }
}

#[test]
fn special_values_match_the_reference() {
    let mut random = Random(1);
    for _ in 0..150 {
        let [m, k, n] = [40, 20, 70].map(|limit| 1 + random.below(limit));
        for_every_type!(check(Shape { m, k, n }, [3, 3], sometimes_special));
    }
    for_every_type!(check(Shape { m: 16, k: 5, n: 1 }, [100, 100], sometimes_special));
}

#[test]
fn empty_sizes_give_zeros_or_nothing() {
    for [m, k, n] in [[3, 0, 5], [0, 3, 5], [3, 5, 0]] {
        for_every_type!(check(Shape { m, k, n }, [2, 2], ordinary));
    }
}

#[test]
fn nan_infinity_and_negative_zero_come_out_as_in_numpy() {
    let (shape, inf) = (Shape { m: 1, k: 1, n: 1 }, f32::INFINITY);
    for kernel in Kernel::available() {
        let mut c = [1.0; 4];
        multiply_stack(kernel, shape, &[inf, inf, -0.0, -f32::NAN], &[0.0, -2.0, 1.0, 0.0], &mut c);
        assert_eq!(c.map(f32::to_bits), [0x7fc0_0000, (-inf).to_bits(), 0, 0x7fc0_0000]);
        let mut c = [Complex::default()];
        multiply_stack(kernel, shape, &[Complex::new(inf, 0.0)], &[Complex::new(1.0, 0.0)], &mut c);
        assert!(c[0].re == inf && c[0].im.is_nan());
    }
}

#[test]
fn slices_that_do_not_fit_panic() {
    let shape = Shape { m: 2, k: 2, n: 2 };
    let huge = Shape { m: 1, k: usize::MAX / 2 + 1, n: 2 };
    for (shape, [a, b, c]) in [(shape, [3, 4, 4]), (shape, [4, 8, 12]), (shape, [4, 4, 5]), (huge, [0, 0, 4])]
    {
        let call = || multiply_stack(Kernel::best(), shape, &vec![0f32; a], &vec![0.0; b], &mut vec![0.0; c]);
        assert!(catch_unwind(call).is_err());
    }
}
