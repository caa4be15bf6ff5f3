//! The kernels behind a C interface, so that `bench/kernel/run.py` can time them and their peers on the very
//! same arrays.

use std::cell::RefCell;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use marla_kernels::{Complex, Element, Kernel, Multiplier, Order, Shape, Strided, StridedMut};

/// Three stacks of `count` square matrices. `run.py` and `peers.c` declare the same fields.
#[repr(C)]
pub struct Stacks {
    /// numpy's character for the element type.
    element: u8,
    size: usize,
    count: usize,
    a: *const u8,
    b: *const u8,
    c: *mut u8,
}

/// One product of dense matrices, each stored by rows unless its flag says otherwise. `run.py` declares the same
/// fields.
#[repr(C)]
pub struct Product {
    element: u8,
    a_by_columns: bool,
    b_by_columns: bool,
    /// Whether `b` is the transpose of `a`.
    is_gram: bool,
    m: usize,
    k: usize,
    n: usize,
    a: *const u8,
    b: *const u8,
    c: *mut u8,
}

thread_local! {
    static MULTIPLIER: RefCell<Multiplier> = RefCell::new(Multiplier::new(kernel()));
}

/// The best kernel, unless `MARLA_KERNEL` names another.
fn kernel() -> Kernel {
    let Ok(name) = std::env::var("MARLA_KERNEL") else { return Kernel::best() };
    Kernel::available().into_iter().find(|kernel| kernel.name() == name).expect("this CPU lacks that kernel")
}

macro_rules! with_element {
    ($function:ident($arrays:ident)) => {
        match $arrays.element {
            b'f' => $function::<f32>($arrays),
            b'd' => $function::<f64>($arrays),
            b'F' => $function::<Complex<f32>>($arrays),
            b'D' => $function::<Complex<f64>>($arrays),
            other => panic!("no element type {other}"),
        }
    };
}

unsafe fn multiply_stacks<T: Element>(&Stacks { size, count, a, b, c, .. }: &Stacks) {
    let (shape, len) = (Shape { m: size, k: size, n: size }, count * size * size);
    // SAFETY: the caller vouches for the arrays.
    let (a, b, c) = unsafe {
        (from_raw_parts(a.cast(), len), from_raw_parts(b.cast(), len), from_raw_parts_mut(c.cast(), len))
    };
    MULTIPLIER
        .with_borrow_mut(|multiplier| multiplier.multiply_stack::<T>(Order::of::<T>(shape), shape, a, b, c));
}

unsafe fn multiply<T: Element>(
    &Product { a_by_columns, b_by_columns, is_gram, m, k, n, a, b, c, .. }: &Product,
) {
    // SAFETY: the caller vouches for the arrays.
    let (a, b, c): (&[T], &[T], _) = unsafe {
        (
            from_raw_parts(a.cast(), m * k),
            from_raw_parts(b.cast(), k * n),
            from_raw_parts_mut(c.cast(), m * n),
        )
    };
    let a = if a_by_columns { Strided::by_rows(a, m).transposed() } else { Strided::by_rows(a, k) };
    let b = if b_by_columns { Strided::by_rows(b, k).transposed() } else { Strided::by_rows(b, n) };
    let (shape, c) = (Shape { m, k, n }, StridedMut::by_rows(c, n));
    let order = Order::of::<T>(shape);
    MULTIPLIER.with_borrow_mut(|multiplier| match is_gram {
        true => multiplier.multiply_gram(order, shape, a, c, false),
        false => multiplier.multiply(order, shape, a, b, c, false),
    });
}

/// # Safety
/// `stacks` must describe three separate arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn marla_small(stacks: &Stacks) {
    // SAFETY: the caller vouches for the arrays.
    unsafe { with_element!(multiply_stacks(stacks)) }
}

/// # Safety
/// `product` must describe three arrays, of which `c` overlaps no other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn marla_product(product: &Product) {
    // SAFETY: the caller vouches for the arrays.
    unsafe { with_element!(multiply(product)) }
}
