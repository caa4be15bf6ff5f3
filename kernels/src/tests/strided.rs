//! Large and thin products on every kernel, in every layout and however they are cut, against the reference.

use std::panic::catch_unwind;

use bytemuck::cast_slice;

use super::fenced::Fenced;
use super::model::Modelled;
use super::{Random, for_every_type, ordinary, reference, sometimes_special};
use crate::dispatch::{self, Work};
use crate::multiplier::checked;
use crate::workspace::Workspace;
use crate::{Element, Kernel, Multiplier, Order, Shape, Strided, StridedMut, transpose};

/// How a matrix is stored.
#[derive(Clone, Copy, Debug)]
enum Storage {
    Rows,
    Columns,
    /// With gaps between all its elements.
    Scattered,
}
use Storage::{Columns, Rows, Scattered};

/// Marks the places that no call may write to.
const GAP: f64 = 77.0;

/// The elements of a dense matrix where `storage` puts them, and their strides.
fn stored<T: Element<Part: Modelled>>(
    dense: &[T],
    [rows, columns]: [usize; 2],
    storage: Storage,
) -> (Vec<T>, [usize; 2]) {
    let strides = match storage {
        Rows => [columns, 1],
        Columns => [1, rows],
        Scattered => [2 * columns + 3, 2],
    };
    let len = if dense.is_empty() { 0 } else { (rows - 1) * strides[0] + (columns - 1) * strides[1] + 1 };
    let mut data = Random(0).elements(len, |_| GAP);
    for (at, &element) in dense.iter().enumerate() {
        data[at / columns * strides[0] + at % columns * strides[1]] = element;
    }
    (data, strides)
}

fn view<T>(data: &[T], strides: [usize; 2], row: usize, column: usize) -> Strided<'_, T> {
    let data = data.get(row * strides[0] + column * strides[1]..).unwrap_or(&[]);
    Strided { data, row_stride: strides[0], column_stride: strides[1] }
}

/// Multiplies in tiles and panels of the size `cut`, whose `k` counts blocks, with each kernel and the model.
fn check<T: Element<Part: Modelled>>(
    shape: Shape,
    layouts: &[[Storage; 3]],
    cut: Shape,
    values: fn(&mut Random) -> f64,
) {
    let Shape { m, k, n } = shape;
    let mut random = Random((m << 40 | k << 20 | n) as u64);
    let (a, b): (Vec<T>, Vec<T>) = (random.elements(m * k, values), random.elements(k * n, values));
    let expected = reference::product(shape, &a, &b);
    let (order, stale) = (Order::of::<T>(shape), random.elements::<T>(m * n, |_| f64::NAN));
    let panel = cut.k * order.depth();
    let mut multipliers: Vec<_> = Kernel::available()
        .into_iter()
        .map(|kernel| (kernel.name(), Some(Multiplier::new(kernel))))
        .collect();
    multipliers.push(("the model", None));
    for &layout in layouts {
        let (a, a_strides) = stored(&a, [m, k], layout[0]);
        let (b, b_strides) = stored(&b, [k, n], layout[1]);
        let (stale, [row_stride, column_stride]) = stored(&stale, [m, n], layout[2]);
        let (expected, _) = stored::<T>(cast_slice(&expected), [m, n], layout[2]);
        let [mut for_a, mut for_b, mut for_c] =
            [&a, &b, &stale].map(|all| Fenced::new(size_of_val(&all[..])));
        // Most strays would be past the end.
        let at_end = random.below(4) > 0;
        let (a, b) = (for_a.place(&a, at_end), for_b.place(&b, at_end));
        for (name, multiplier) in &mut multipliers {
            let c = for_c.place(&stale, at_end);
            for (i, j) in (0..m).step_by(cut.m).flat_map(|i| (0..n).step_by(cut.n).map(move |j| (i, j))) {
                for p in (0..k.max(1)).step_by(panel) {
                    let part = Shape { m: cut.m.min(m - i), k: panel.min(k - p), n: cut.n.min(n - j) };
                    let (a, b) = (view(a, a_strides, i, p), view(b, b_strides, p, j));
                    let c = StridedMut {
                        data: &mut c[i * row_stride + j * column_stride..],
                        row_stride,
                        column_stride,
                    };
                    if let Some(multiplier) = multiplier {
                        multiplier.multiply(order, part, a, b, c, p > 0);
                    } else if let Some(problem) = checked(part, a, b, c, p > 0) {
                        let run = dispatch::run::<<T::Part as Modelled>::Avx512<false>>;
                        // SAFETY: plain arrays need no special instructions.
                        unsafe { run(Work::One(order, problem), &mut Workspace::default()) };
                    }
                }
            }
            let same = cast_slice::<_, u8>(c) == cast_slice::<_, u8>(&expected);
            assert!(
                same,
                "{name} differs for {}, {shape:?}, {layout:?}, cut {cut:?}",
                std::any::type_name::<T>()
            );
        }
    }
}

const WHOLE: Shape = Shape { m: 1 << 20, k: 1 << 20, n: 1 << 20 };
const SOME_LAYOUTS: &[[Storage; 3]] =
    &[[Rows; 3], [Columns, Columns, Rows], [Rows, Columns, Columns], [Scattered; 3]];

fn every_layout() -> Vec<[Storage; 3]> {
    let all = [Rows, Columns, Scattered];
    (0..27).map(|at| [all[at / 9], all[at / 3 % 3], all[at % 3]]).collect()
}

#[test]
fn every_layout_gives_the_same_bits() {
    for [m, k, n] in [[19, 300, 53], [37, 4200, 1], [1, 4200, 37], [1, 9000, 1], [19, 150, 3], [5, 7, 6]] {
        for_every_type!(check(Shape { m, k, n }, &every_layout(), WHOLE, ordinary));
    }
}

#[test]
fn every_edge_of_a_tile_is_right() {
    for n in 1..=70 {
        for_every_type!(check(Shape { m: 9 + n % 16, k: 3 + n % 7, n }, SOME_LAYOUTS, WHOLE, ordinary));
    }
}

#[test]
fn products_of_several_bands_and_blocks_are_right() {
    for [m, k, n] in
        [[1100, 5, 50], [10, 258, 1001], [1100, 257, 9], [3, 70, 1100], [1100, 300, 1], [1, 70, 2100]]
    {
        for_every_type!(check(Shape { m, k, n }, &SOME_LAYOUTS[..2], WHOLE, ordinary));
    }
}

#[test]
fn thin_products_are_right_at_every_length() {
    for k in (1..=140).chain([255, 256, 257, 2047, 2049, 4095, 4096, 4097]) {
        for [m, n] in [[1, 1], [2 + k % 50, 1], [2 + k % 7, 9]] {
            for_every_type!(check(Shape { m, k, n }, &SOME_LAYOUTS[..2], WHOLE, ordinary));
        }
    }
}

#[test]
fn tiles_and_panels_do_not_show_in_the_bits() {
    let cuts = [[1, 9, 1], [1, 1, 99], [99, 2, 1], [5, 1, 7]];
    for [m, k, n] in [[11, 800, 18], [20, 9000, 1], [1, 9000, 20], [4, 9000, 11], [12, 40, 20]] {
        for cut in cuts.map(|[m, k, n]| Shape { m, k, n }) {
            for_every_type!(check(Shape { m, k, n }, &SOME_LAYOUTS[..2], cut, ordinary));
        }
    }
}

#[test]
fn special_values_give_the_same_bits() {
    // The products of these underflow, to zeros of either sign.
    let tiny = |random: &mut Random| ordinary(random) * if random.below(2) == 0 { 1e-30 } else { 1e-200 };
    let negative_zeros = |random: &mut Random| if random.below(2) == 0 { -1e-200 } else { 1e-200 };
    for [m, k, n] in [[24, 260, 64], [17, 20, 49], [90, 100, 1], [1, 67, 90], [5, 131, 20]] {
        for values in [sometimes_special, tiny, negative_zeros] {
            for_every_type!(check(Shape { m, k, n }, SOME_LAYOUTS, WHOLE, values));
        }
    }
}

#[test]
fn empty_sizes_give_zeros_or_nothing() {
    for [m, k, n] in [[3, 0, 5], [0, 3, 5], [3, 5, 0]] {
        for_every_type!(check(Shape { m, k, n }, SOME_LAYOUTS, WHOLE, ordinary));
    }
}

fn check_gram<T: Element<Part: Modelled>>(size: usize, k: usize) {
    let (shape, dense) = (Shape { m: size, k, n: size }, Random(7).elements::<T>(size * k, ordinary));
    let expected = reference::product(shape, &dense, &stored(&dense, [size, k], Columns).0);
    let order = Order::of::<T>(shape);
    for (kernel, storage) in
        Kernel::available().into_iter().flat_map(|kernel| [(kernel, Rows), (kernel, Columns)])
    {
        let (a, strides) = stored(&dense, [size, k], storage);
        let (mut multiplier, mut c) =
            (Multiplier::new(kernel), Random(0).elements::<T>(size * size, |_| GAP));
        for p in (0..k).step_by(order.depth()) {
            let part = Shape { k: order.depth().min(k - p), ..shape };
            multiplier.multiply_gram(
                order,
                part,
                view(&a, strides, 0, p),
                StridedMut::by_rows(&mut c, size),
                p > 0,
            );
        }
        assert!(
            cast_slice::<_, u8>(&c) == cast_slice::<_, u8>(&expected),
            "{kernel:?}, {shape:?}, {storage:?}"
        );
    }
}

#[test]
fn a_gram_matrix_has_the_bits_of_the_whole_product() {
    for (size, k) in [(1, 50), (5, 5000), (33, 33), (70, 600)] {
        for_every_type!(check_gram(size, k));
    }
    check_gram::<f64>(1100, 3);
}

fn check_transpose<T: Element<Part: Modelled>>(rows: usize, columns: usize) {
    let dense = Random(3).elements::<T>(rows * columns, sometimes_special);
    let (expected, stale) = (stored(&dense, [rows, columns], Columns).0, vec![T::default(); dense.len()]);
    let [mut for_from, mut for_to] = [(); 2].map(|()| Fenced::new(size_of_val(&dense[..])));
    for kernel in Kernel::available() {
        let to = for_to.place(&stale, true);
        transpose(kernel, rows, columns, for_from.place(&dense, true), columns, to, rows);
        assert!(cast_slice::<_, u8>(to) == cast_slice::<_, u8>(&expected), "{kernel:?}, {rows}×{columns}");
    }
}

#[test]
fn transposing_moves_every_bit() {
    for at in 0..20 * 11 {
        for_every_type!(check_transpose(at / 11, at % 11));
    }
}

#[test]
fn strides_that_leave_the_slice_panic() {
    let shape = Shape { m: 2, k: 2, n: 2 };
    for wrong in [3, usize::MAX] {
        for [a, b, c] in [[wrong, 2, 2], [2, wrong, 2], [2, 2, wrong]] {
            let call = || {
                let (a, b) = (Strided::by_rows(&[0f32; 4], a), Strided::by_rows(&[0f32; 4], b));
                let mut multiplier = Multiplier::new(Kernel::best());
                multiplier.multiply(
                    Order::of::<f32>(shape),
                    shape,
                    a,
                    b,
                    StridedMut::by_rows(&mut [0.0; 4], c),
                    false,
                );
            };
            assert!(catch_unwind(call).is_err());
        }
    }
}
